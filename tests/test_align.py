"""`align`: verdicts, exit codes, specs and reports."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from skillspec_otel import export_runs, import_runs
from tests.support import gating
from tests.support.command import cli
from tests.support.peers import ROOT, peer, shared
from tests.support.runs import append_rows, contents, decide
from tests.support.servers import get
from tests.support.spans import exported, imported, write_spans

FULFILLED = {"event": "route_fulfilled", "id": "read_repository"}
MARKUP = "<img src=x onerror=document.title='PWNED'></script> [x](http://e) | \x1b[31m ]]> {{ 7*7 }}"


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "skills").mkdir()
    return tmp_path / shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path / "skills")


@pytest.fixture
def run_with(tmp_path, spec):
    def make(*rows, task="review this"):
        run = decide(spec, task, tmp_path / "runs")
        if rows:
            append_rows(run, *rows)
        return run

    return make


def judged(*arguments, code):
    return cli("align", *arguments, "--json", code=code).json["runs"]


def test_every_corpus_verdict_from_directories_and_from_jaeger(tmp_path, corpus_specs, jaeger):
    peer("skillspec")
    expected = {run: known["status"] for run, known in json.loads(shared("corpus/verdicts.json").read_text()).items()}
    runs = shutil.copytree(shared("corpus/runs"), tmp_path / "runs")
    files = {path: path.stat().st_mtime_ns for path in runs.rglob("*")}
    export_runs(runs, endpoint=jaeger.endpoint)
    for source in [runs], ["--from", jaeger.url, "--since=2026-12-01", "--until=2027-02-01"]:
        found = judged(*source, "--spec", corpus_specs, "--reports", tmp_path / "reports", code=1)
        assert {run["run_id"]: run["verdict"] for run in found} == expected
        assert sum(run["verdict"] == "pass" and bool(run["findings"]) for run in found) == 3
        assert sum(run["decision_only"] for run in found) == 7
    assert files == {path: path.stat().st_mtime_ns for path in runs.rglob("*")}
    assert {
        path.parent.name: json.loads(path.read_text())["status"] for path in tmp_path.glob("reports/*/alignment.json")
    } == expected
    assert len(list(tmp_path.glob("reports/*/proof-digest.json"))) == 56


@pytest.mark.parametrize(
    ("rows", "strict", "lenient", "findings"),
    [
        ([FULFILLED], 0, 0, []),
        ([{"event": "other"}], 3, 0, []),
        ([], 3, 0, []),
        ([FULFILLED, {"event": "native_search"}], 1, 1, ["violation"]),
        ([FULFILLED, {"event": "forbid_violated"}], 1, 1, ["violation"]),
        (
            [FULFILLED, {"event": "requirement_failed", "phase": "judge", "requirement": "run_tests"}],
            1,
            1,
            ["failed_requirement"],
        ),
        ([{"event": "phase_started", "phase": phase} for phase in ("judge", "gather")], 1, 1, ["phase_order"]),
    ],
)
def test_exit_codes(spec, run_with, rows, strict, lenient, findings):
    run = run_with(*rows)
    assert [finding["kind"] for finding in judged(run, "--spec", spec, code=strict)[0]["findings"]] == findings
    cli("align", run, "--spec", spec, "--allow-unproven", code=lenient)


@pytest.mark.parametrize("forgiving", [[], ["--allow-unproven"]])
def test_no_lost_span_lets_a_failing_run_through(tmp_path, spec, run_with, forgiving):
    good = exported(run_with(FULFILLED))
    spans = exported(
        run_with(FULFILLED, *[{"event": "phase_started", "phase": "gather"}] * 130, {"event": "native_search"})
    )
    codes = set()
    for index in range(len(spans)):
        lossy = write_spans(tmp_path / "lossy.json", good + spans[:index] + spans[index + 1 :])
        codes.add(cli("align", lossy, "--spec", spec, *forgiving, code=None).returncode)
    assert codes == {1, 3}


def without_content(tmp_path, run, spec):
    export_runs(run, to=tmp_path / "masked.json", content="none")
    return tmp_path / "masked.json"


def edited_after_import(tmp_path, run, spec):
    imported(exported(run), tmp_path / "out")
    (tmp_path / "out" / run.name / "execution.jsonl").write_text(json.dumps(FULFILLED))
    return tmp_path / "out"


def only_its_root(tmp_path, run, spec):
    imported(exported(run)[:1], tmp_path / "out", partial=True)
    return tmp_path / "out"


def of_another_skill(tmp_path, run, spec):
    spec.write_text(spec.read_text().replace("demo.review", "another.skill"))
    return run


def half_written(tmp_path, run, spec):
    (run / "execution.jsonl").write_text(json.dumps(FULFILLED) + '\n{"event":"native_se')
    return run


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (without_content, "masked"),
        (edited_after_import, "changed_since_import"),
        (only_its_root, "incomplete"),
        (of_another_skill, "unknown_spec"),
        (half_written, "open"),
    ],
)
def test_what_allow_unproven_never_forgives(tmp_path, spec, run_with, make, reason):
    path = make(tmp_path, run_with(FULFILLED, {"event": "native_search"}), spec)
    assert [run["reason"] for run in judged(path, "--spec", spec, "--allow-unproven", code=3)] == [reason]


@pytest.mark.parametrize("folder", ["docs", "examples/conformance"], ids=["no runs", "only RSI items"])
def test_nothing_to_judge_does_not_pass(spec, folder):
    peer("skillspec")
    assert judged(ROOT / folder, "--spec", spec, "--allow-unproven", code=3) == []


def test_an_aligner_error_is_no_verdict(spec, run_with):
    run = run_with()
    (run / "execution.jsonl").write_text("\ufeff" + json.dumps(FULFILLED))
    (errored,) = judged(run, "--spec", spec, "--allow-unproven", code=2)
    assert (errored["verdict"], errored["reason"]) == (None, "aligner_error")


def commit_spec(spec, text):
    spec.write_text(text)
    gating.commit(spec.parent)


def test_the_history_of_an_imported_skill_with_code_and_a_version_that_will_not_load(tmp_path):
    (tmp_path / "prose").mkdir()
    prose = (
        "---\nname: rev\ndescription: Review\n---\n# Review\n\nRun this.\n\n```python\nimport os\nprint(os.name)\n```\n"
    )
    (tmp_path / "prose/SKILL.md").write_text(prose)
    spec = tmp_path / "skill/skill.spec.yml"
    subprocess.run(
        [peer("skillspec"), "import-skill", tmp_path / "prose", "--out", spec], check=True, capture_output=True
    )
    commit_spec(spec, original := spec.read_text())
    assert "deps.toml" in original
    assert "imported-code" in original
    run = decide(spec, "review it", tmp_path / "runs")
    commit_spec(spec, original.replace("deps.toml", "gone/deps.toml"))
    commit_spec(spec, original.replace("\ntitle: ", "\ntitle: New "))
    gate = cli("align", run, "--spec", spec, "--spec-history", "--allow-unproven", "--json").json
    assert (gate["runs"][0]["reason"], "@" in gate["runs"][0]["spec"]) == (None, True)
    assert "1 older version of specs that would not load" in gate["notes"][0]
    assert "gone/deps.toml missing" in gate["notes"][0]


def test_a_changed_spec_and_its_history(tmp_path, spec, run_with):
    def commit(text):
        commit_spec(spec, text)

    (spec.parent / "guide.md").write_text("first")
    imports = "imports:\n  guide: {path: guide.md, role: reference, load: always}\n"
    commit(original := spec.read_text() + imports)
    review, news = run_with(FULFILLED), run_with({"event": "other"}, task="any news?")
    (spec.parent / "guide.md").write_text("second")
    commit(original)
    later = run_with(FULFILLED)
    commit(original.replace("prefer: web_search", "prefer: read_repository\n    forbid: [guessing]"))

    found = {run["run_id"]: run for run in judged(tmp_path / "runs", "--spec", spec.parent, "--allow-unproven", code=3)}
    assert {(run["verdict"], run["reason"]) for run in found.values()} == {("unproven", "spec_changed")}
    assert found[review.name]["decides_differently"] is False
    assert found[news.name]["differences"] == [
        "route: the run has web_search; the spec gives read_repository",
        "forbids: the run has none; the spec gives guessing",
    ]
    found = judged(tmp_path / "runs", "--spec", spec, "--spec-history", "--allow-unproven", code=0)
    assert {run["run_id"]: run["verdict"] for run in found} == {
        review.name: "pass",
        news.name: "unproven",
        later.name: "pass",
    }


def test_publishing_is_searchable_and_twice_changes_nothing(tmp_path, spec, run_with, jaeger):
    run = run_with({"event": "native_search"})
    export_runs(run, endpoint=jaeger.endpoint, final=True)
    replies = []
    for source in [run], ["--from", jaeger.url, "--run", run.name]:
        cli("align", *source, "--spec", spec, "--publish", "--endpoint", jaeger.endpoint, code=1)
        replies.append(json.loads(get(f"{jaeger.url}/api/traces?service=skillspec&tag=skillspec.verdict:fail"))["data"])
    assert len(replies[0]) == 1
    assert sorted(s["spanID"] for s in replies[0][0]["spans"]) == sorted(s["spanID"] for s in replies[1][0]["spans"])
    import_runs(from_url=jaeger.url, run=run.name, out=tmp_path / "out")
    assert json.loads((tmp_path / "out" / run.name / "rsi.late.jsonl").read_text())["verdict"] == "fail"
    assert contents(tmp_path / "out" / run.name) == contents(run)


def test_the_terminal_lists_what_needs_attention_and_ends_with_what_to_do(spec, run_with):
    runs = [run_with(FULFILLED), run_with({"event": "other"}), run_with(), run_with({"event": "native_search"})]
    arguments = ["align", runs[0].parent, "--spec", spec]
    for options, listed in ([], runs[1:]), (["--allow-unproven"], runs[3:]), (["--all"], runs):
        *lines, tally, last = cli(*arguments, *options, code=1).stdout.splitlines()
        assert [run for run in runs if run.name in "".join(lines)] == listed
        assert tally == "4 runs: 1 failed, 1 unproven, 1 decision only, 1 passed."
        assert "1 run passed with no row for a requirement" in "".join(lines)
        assert last.startswith(f'The gate fails: 1 run failed. Look at one with "skillspec-otel show {runs[3].name}"')


def test_markdown_and_junit_name_the_skill_and_the_task(tmp_path, spec, run_with):
    for _ in range(2):
        run = run_with({"event": "native_search"}, task="review the parser")
    shown = cli("align", run.parent, "--spec", spec, "--markdown=-", "--junit", tmp_path / "junit", code=1).stdout
    assert "| failed | demo.review | review the parser |" in shown
    cases = ElementTree.parse(tmp_path / "junit").findall(".//testcase")
    assert [(case.get("classname"), case.get("name")) for case in cases] == [
        ("demo.review", "review the parser"),
        ("demo.review", "review the parser (2)"),
    ]


def test_markup_stays_text_in_every_output(tmp_path, spec, run_with, browser_page):
    run = run_with({"event": "phase_started", "phase": MARKUP}, task=f"review {MARKUP} password=hunter2")
    item = {
        "trace_id": run.name,
        "item_id": "1",
        "kind": "tool.call",
        "subject": {"id": "in-the-tree"},
        "parent_id": MARKUP,
    }
    (run / "rsi.jsonl").write_text(json.dumps(item))
    run_with(FULFILLED)
    files = {form: tmp_path / f"report.{form}" for form in ("html", "junit", "markdown")}
    result = cli("align", run.parent, "--spec", spec, *(f"--{form}={path}" for form, path in files.items()), code=1)
    outputs = [result.stdout, cli("show", run).stdout, *(path.read_text() for path in files.values())]
    assert not any("\x1b" in text or "hunter2" in text for text in outputs)

    assert "<img" not in outputs[-1]
    assert "\\[x\\](http\\://e) \\|" in outputs[-1]
    suites = ElementTree.parse(files["junit"]).getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("2", "1")
    assert "<img src=x" in suites.find(".//failure").get("message")

    browser_page.goto(f"{files['html'].as_uri()}#run={run.name}")
    assert (browser_page.title(), browser_page.locator("img").count()) == ("SkillSpec alignment", 0)
    shown = browser_page.inner_text("#list")
    assert all(text in shown for text in ("<img src=x", "{{ 7*7 }}", "in-the-tree", "reviews_read_the_code"))


def test_reports_say_so_when_nothing_could_be_judged(tmp_path, spec, run_with, monkeypatch):
    run = run_with(FULFILLED)
    monkeypatch.setenv("SKILLSPEC_BIN", "/nowhere")
    assert "cargo install" in cli("align", run, "--spec", spec, "--junit", tmp_path / "junit", code=2).stderr
    assert ElementTree.parse(tmp_path / "junit").getroot().get("errors") == "1"
