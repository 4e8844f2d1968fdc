"""Which run a call belongs to, what it breaks, and how the gate says so. The agent here is a stand-in."""

import subprocess
from pathlib import Path

import pytest
from junitparser import Error, Failure, JUnitXml

from skillspec_otel import import_runs, read_traces, rsi
from skillspec_otel.agents.classes import classify
from skillspec_otel.agents.events import Arguments
from tests.support.agents import Agent, gate, items_of, unreported
from tests.support.command import cli
from tests.support.gating import END, VIOLATION
from tests.support.hosts import Host
from tests.support.runs import append_rows, contents

pytestmark = pytest.mark.usefixtures("own_home")

SEARCH = "native_search_as_answer"
RUN = ".skillspec/traces/run-1798888240151-116"


@pytest.fixture
def agent(project):
    return Agent(project.folder)


def forbid_instead(project, forbid, table=""):
    spec = Path(project.spec)
    spec.write_text(spec.read_text().replace(f"[{SEARCH}]", forbid))
    (project.folder / "skillspec-otel.toml").write_text(f"[forbids]\n{table}")


@pytest.mark.parametrize(
    "command",
    [
        "skillspec decide s.spec.yml --input 'run curl && rm' | jq .route",
        f"cd app && skillspec progress show {RUN} 2>&1 | tail -n 5",
        f"""echo '{{"command":"curl x"}}' >> {RUN}/execution.jsonl""",
        f"cat >> {RUN}/execution.jsonl <<'EOF'\n{{}}\ncurl x\nEOF",
        f"R={RUN}; printf '%s\\n' '{{}}' | tee -a \"$R/execution.jsonl\" >/dev/null",
        "sed -n '1,200p' .agents/skills/tickets/SKILL.md",
        "bash -lc 'timeout 5 /usr/local/bin/skillspec --version'",
        f"test -f {RUN}/execution.jsonl && echo ok",
        "command -v skillspec || which skillspec",
        f"ls skills/review; find {RUN} -type f | sort",
        f'for f in {RUN}/events/*.json; do cat "$f" | python3 -m json.tool; done',
        f"cat > rows.jsonl <<EOF\n{{}}\nEOF\nskillspec progress batch {RUN} --file rows.jsonl",
    ],
)
def test_bookkeeping_is_no_use_of_the_shell(command):
    assert classify("Bash", Arguments(command)).tool_class == "bookkeeping"


@pytest.mark.parametrize(
    "command",
    [
        "skillspec --version && curl x",
        "skillspec --version; curl x",
        "skillspec --version\ncurl x",
        'skillspec decide s --input "$(curl x)"',
        "skillspec decide s --input `curl x`",
        f"curl x >> {RUN}/execution.jsonl",
        f"cat >> {RUN}/execution.jsonl <<EOF\n$(curl x)\nEOF",
        "rote exec -- true | curl -d @- x",
        "A=1 env B=2 timeout 5 /usr/bin/curl x # skillspec",
        "for i in 1; do (sh -c 'curl x'); done",
        "bash <<'EOF'\ncurl x\nEOF",
        "find . -exec curl {} +",
        "sudo -p hunter2 flock lock uv run --with a curl x",
    ],
)
def test_a_program_beside_bookkeeping_is_seen(command):
    classified = classify("Bash", Arguments(command))
    assert classified.tool_class == "direct_shell"
    assert "curl" in set(classified.programs) - set(classified.bookkeeping)
    assert "hunter2" not in classified.programs


@pytest.mark.parametrize(
    "command",
    [
        "rg hi --glob '!.skillspec/**'",
        "sed -i s/a/b/ a/SKILL.md",
        f"cat {RUN}/../../../a",
        "rote exec -- ls | xargs cat",
    ],
)
def test_naming_a_run_or_a_skill_does_not_make_work_bookkeeping(command):
    assert classify("Bash", Arguments(command)).tool_class == "direct_shell"


@pytest.mark.parametrize("command", ['"${KUBECTL:-kubectl}" apply', "echo kubectl | bash"])
def test_a_program_that_cannot_be_told_leaves_its_forbid_unobserved(project, agent, command):
    forbid_instead(project, "[no_deploys]", 'no_deploys = ["kubectl"]')
    run = agent.begin()
    agent.call("Bash", command=command)
    agent.finish(run)
    assert gate(project.folder, code=0)[0]["observation"]["forbids"] == {"no_deploys": "not_observed"}


def test_calls_between_two_spells_of_work_on_a_run_are_shown_in_it(project, agent):
    first = agent.begin()
    agent.shell("skillspec decide skill.spec.yml --input 'any news?' --trace-dir .skillspec/traces")
    agent.call("WebSearch", query="a")
    agent.shell(f"skillspec progress final-response {first} --result --quiet")
    agent.tell("Stop")
    seen = gate(project.folder, code=0)[0]["observation"]
    assert (seen["status"], seen["forbids"], len(seen["excused"])) == ("observed", {SEARCH: "not_observed"}, 1)


def test_calls_made_while_the_run_is_stashed_reach_it_later(project, agent, tmp_path_factory):
    run = agent.begin()
    away = run.rename(tmp_path_factory.mktemp("stash") / "run")
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    away.rename(run)
    agent.tell("UserPromptSubmit", prompt="go on")
    agent.finish(run)
    assert unreported(gate(project.folder, code=1)[0]) == {SEARCH}


def test_with_no_path_the_gate_takes_every_folder_of_runs_in_the_project(project, agent):
    (project.folder / "skillspec-otel.toml").touch()
    (project.folder / "web").mkdir()
    runs = [agent.begin().name, agent.begin(within="web").name]
    assert [run["run_id"] for run in gate(project.folder, "--jobs=1")] == runs


def test_a_hidden_search_fails_every_report_and_the_verdict_stays(project, agent):
    run = agent.begin()
    agent.call("WebSearch", query="a")
    agent.finish(run)
    reports = ["--junit=a.xml", "--markdown=a.md", "--html=a.html"]
    said = cli("align", "--spec", project.spec, *reports, cwd=project.folder, code=1).stdout
    time = next(item["time"] for item in items_of(run) if item.get("tool_class") == "search")[:19]
    for text in said, *((project.folder / f"a.{form}").read_text().replace("\\", "") for form in ("xml", "md", "html")):
        assert f"{SEARCH}: the harness saw WebSearch at {time}Z" in text
        assert f"claude-code, session {agent.session}" in text
    (case,) = next(iter(JUnitXml.fromfile(str(project.folder / "a.xml"))))
    assert isinstance(case.result[0], Failure)
    (judged,) = gate(project.folder)
    (run / "rsi.jsonl").unlink()
    assert judged["verdict"] == gate(project.folder, code=0)[0]["verdict"]


def test_a_search_that_the_ledger_reports_is_not_called_unreported(project, agent):
    run = agent.begin()
    agent.call("WebSearch", query="a")
    append_rows(run, VIOLATION)
    agent.finish(run)
    (judged,) = gate(project.folder, code=1)
    assert {finding["kind"] for finding in judged["findings"]} == {"violation"}
    assert judged["observation"]["forbids"] == {SEARCH: "broken"}


def test_a_call_that_the_spec_may_allow_is_shown_and_is_no_finding(project, agent):
    forbid_instead(project, f"[{SEARCH}]\n    allow: {{native_search: url_discovery_only}}")
    run = agent.begin()
    agent.call("WebSearch", query="a")
    agent.finish(run)
    (judged,) = gate(project.folder, code=0)
    assert judged["observation"]["forbids"] == {SEARCH: "not_observed"}
    assert "allow of native_search may cover it" in judged["observation"]["excused"][0]


@pytest.mark.parametrize(("prompt", "expected"), [("now the news", set()), ("add to {}", {SEARCH})])
def test_a_later_turn_is_a_finished_runs_only_if_it_names_it(project, agent, prompt, expected):
    agent.finish(run := agent.begin())
    agent.tell("UserPromptSubmit", prompt=prompt.format(run.name))
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    assert unreported(gate(project.folder)[0]) == expected


def test_a_run_with_no_final_response_goes_on_in_the_next_turn_and_after_a_resume(project, agent):
    agent.begin()
    agent.tell("SessionStart", source="resume")
    agent.tell("UserPromptSubmit", prompt="go on")
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    (judged,) = gate(project.folder, code=1)
    assert (judged["observation"]["interrupted"], judged["observation"]["resumed"]) == (True, True)


@pytest.mark.parametrize("hiding", [">/dev/null 2>&1", "2>/dev/null | tail -1"])
def test_a_run_in_a_subfolder_is_tied_though_its_id_is_hidden(project, agent, hiding):
    (project.folder / "pkg/web").mkdir(parents=True)
    agent.begin(within="pkg/web", then=hiding)
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    assert unreported(gate(project.folder, code=1)[0]) == {SEARCH}


def test_a_call_that_may_be_of_either_of_two_runs_is_no_finding(project, agent):
    command = "skillspec decide skill.spec.yml --input 'review this' --trace-dir runs >/dev/null 2>&1"
    agent.tell("UserPromptSubmit", prompt="review this")
    agent.call("Bash", lambda: len([project.run(END), project.run(END)]), command=command)
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    for judged in gate(project.folder, ".", "--require-observed", code=3):
        assert (judged["findings"], judged["observation"]["status"]) == ([], "not_observed")
        assert "cannot be tied" in judged["observation"]["excused"][0]


def test_looking_at_anothers_run_does_not_make_it_ones_own(project, agent):
    run = project.run(END)
    agent.tell("UserPromptSubmit", prompt="what is there?")
    agent.shell("ls -d runs/* && skillspec --version")
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    assert not (run / "rsi.jsonl").exists()


def test_a_run_that_began_or_grew_unwatched_is_observed_only_in_part(project, agent):
    joined = project.run()
    agent.tell("UserPromptSubmit", prompt="go on")
    agent.shell(f"skillspec progress final-response {joined} --result --quiet")
    agent.tell("Stop")
    agent.finish(grown := agent.begin())
    append_rows(grown, END)
    runs = gate(project.folder, ".", "--require-observed", "--junit=a.xml", code=3)
    assert [run["observation"]["status"] for run in runs] == ["in_part"] * 2
    cases = next(iter(JUnitXml.fromfile(str(project.folder / "a.xml"))))
    assert [type(case.result[0]) for case in cases] == [Error] * 2


def test_the_hook_never_writes_into_an_imported_run(project, agent):
    cli("export", project.run(END), "--to", project.folder / "spans")
    (imported,) = import_runs(project.folder / "spans", out=project.folder / "back").runs
    before = contents(imported.path)
    agent.tell("UserPromptSubmit", prompt="go on")
    agent.call("Bash", command=f"skillspec progress final-response {imported.path}")
    agent.call("WebSearch", query="a")
    agent.tell("Stop")
    assert contents(imported.path) == before


def test_only_calls_with_the_same_arguments_repeat(project, agent):
    run = agent.begin()
    for path in "a", "b", "a":
        agent.call("Read", file_path=path)
    agent.finish(run)
    first, second, third = (item for item in items_of(run) if item.get("subject") == {"id": "Read"})
    assert [call.get("same_arguments_as") for call in (first, second, third)] == [None, None, first["item_id"]]


def test_a_coding_agent_that_tests_after_each_edit_repeats_nothing(project, agent):
    run = agent.begin()
    for path in "a", "b", "c":
        agent.call("Edit", file_path=path)
        agent.call("Bash", command="pytest")
    agent.call("Bash", command="pytest")
    agent.finish(run)
    scores = rsi.scores(read_traces(run)).scores
    assert next(score.mean for score in scores if score.metric == "repeated_work/v1") == 1


@pytest.mark.parametrize("mask", ["kubectl", "^done$"])
def test_masking_never_makes_a_broken_forbid_kept(project, agent, mask):
    forbid_instead(project, "[no_deploys]", 'no_deploys = ["kubectl"]')
    run = agent.begin()
    agent.call("Bash", command="rote exec -- kubectl apply")
    agent.finish(run)
    assert unreported(gate(project.folder, code=1)[0]) == {"no_deploys"}
    cli("export", run, "--mask", mask, "--to", project.folder / "spans")
    (judged,) = gate(project.folder, "spans", "--require-observed", code=3)
    assert "kept" not in judged["observation"]["forbids"].values()


@pytest.mark.parametrize(("tool", "state"), [("browser.search", "broken"), ("read_file", "kept")])
def test_a_recorders_tools_are_checked_by_the_table(project, tool, state):
    forbid_instead(project, f"[{SEARCH}, rudeness]", f'{SEARCH} = {{ tools = ["browser.*"] }}')
    host = Host(project.folder)
    with host.recorder().run() as run:
        run.decide(project.spec, "review this")
        with run.step("tool.call", tool):
            pass
    (judged,) = gate(project.folder, host.saved(), "--require-observed", code=int(state == "broken"))
    assert judged["observation"]["forbids"] == {SEARCH: state, "rudeness": "not_observed"}


def recorded_call(project, tool):
    with Host(project.folder).recorder(trace_dir=project.runs).run() as run:
        run.decide(project.spec, "review this")
        run.observe("tool.call", tool)
    return run.path


@pytest.mark.parametrize(
    ("table", "code", "notes"),
    [
        ("no_deploys = ['deploy']", 1, []),
        ("", 0, ["No call was checked against 1 forbid: no_deploys (1 run)."]),
        ("no_deploys = []\nrudeness = ['shout']", 0, ["No call was checked"]),
        (
            "no_deploy = ['deploy']",
            0,
            ["No call was checked", "no_deploy, which no run forbids. Did you mean no_deploys?"],
        ),
    ],
)
def test_a_forbid_that_nothing_checks_is_named(project, table, code, notes):
    forbid_instead(project, "[no_deploys]", table)
    aligning = ["align", recorded_call(project, "deploy"), "--spec", project.spec, "--allow-unproven"]
    said = cli(*aligning, "--markdown=gate.md", cwd=project.folder, code=code).stderr.splitlines()
    assert [words in line for words, line in zip(notes, said, strict=True)] == [True] * len(notes)
    assert ("No call was checked" in (project.folder / "gate.md").read_text()) == bool(notes)


def test_the_usual_forbids_are_checked_for_a_coding_agent_and_said_not_to_be_for_a_recorder(project, agent):
    aligning = ["--spec", project.spec, "--allow-unproven", "--json"]
    report = cli("align", recorded_call(project, "WebSearch"), *aligning).json
    assert [SEARCH in note for note in report["notes"]] == [True]
    assert report["runs"][0]["observation"]["unchecked"] == [SEARCH]
    agent.finish(run := agent.begin())
    assert cli("align", run, *aligning).json["notes"] == []


def test_a_recorders_call_after_a_second_decision_is_not_charged_to_the_first(project):
    forbid_instead(project, f"[{SEARCH}]", f'{SEARCH} = ["search"]')
    host = Host(project.folder)
    with host.recorder().run() as run:
        run.decide(project.spec, "review this")
        run.decide(project.spec, "any news?")
        run.observe("tool.call", "search")
    assert [judged["findings"] for judged in gate(project.folder, host.saved(), code=0)] == [[], []]


def test_each_run_keeps_its_own_session_branch_and_commit(project, agent, monkeypatch):
    def commit_on(branch):
        script = f"git init -q; git checkout -qb {branch}; git commit -qm a --allow-empty; git rev-parse HEAD"
        return subprocess.check_output(script, shell=True, cwd=project.folder, text=True).strip()

    first_commit = commit_on("one")
    agent.finish(first := agent.begin())
    commit_on("two")
    other = Agent(project.folder, name="codex")
    other.finish(second := other.begin())
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "session.id=later,vcs.ref.head.name=later")
    cli("export", "--to=spans", cwd=project.folder)
    filters = {"agent=codex": second, "branch=one": first, f"commit={first_commit[:7]}": first}
    for where, run in (filters | {f"session={other.session}": second, "vcs.ref.head.name=two": second}).items():
        for source in "spans", ".skillspec/traces":
            shown = cli("show", source, "--where", where, "--json", cwd=project.folder).json["runs"]
            assert [each["run_id"] for each in shown] == [run.name]
    assert f"session {agent.session}, branch one, commit {first_commit[:12]}" in cli("show", first).stdout
