"""`--baseline`, `--max-fail-rate` and `--allow`, and troubles that leave the other verdicts standing."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from skillspec_otel import InputError, align_runs, export_runs
from tests.support.command import cli
from tests.support.gating import END, HARMLESS, VIOLATION, edit, without_runs
from tests.support.runs import append_rows, decide
from tests.support.servers import free_port
from tests.support.spans import exported, read_spans, write_spans

NIGHTLY = ["--spec", "skills", "--spec-history", "--allow-unproven", "--baseline", "known.json"]


@pytest.fixture
def gate(project):
    def exit_code(paths=project.runs, **options):
        return align_runs(paths, spec=project.spec, **options).exit_code

    return exit_code


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.json"


def test_on_the_week_the_nightly_gate_is_green_until_a_new_failure(week):
    cli("align", *NIGHTLY[:-2], code=1)
    cli("align", *NIGHTLY, "--update-baseline")
    export_runs(to="../week.jsonl")
    shown = cli("align", "../week.jsonl", *NIGHTLY).stdout
    assert "Forgiven by --baseline: 10 runs, failed" in shown
    assert shown.endswith("The gate passes.\n")

    new = decide("skills/local-csv-report/skill.spec.yml", "weekly csv report", ".skillspec/traces")
    append_rows(new, VIOLATION, END)
    export_runs(to="../week.jsonl")
    lines = cli("align", "../week.jsonl", *NIGHTLY, code=1).stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("failed")] == [new.name]
    assert lines[-1].startswith(f'The gate fails: 1 run failed. Look at one with "skillspec-otel show {new.name}"')


def test_a_known_run_that_fails_in_another_way_is_new(project, gate, known):
    run = project.run(HARMLESS, VIOLATION)
    assert gate(baseline=known, update_baseline=True) == 0
    append_rows(run, {"event": "phase_blocked", "phase": "gather"})
    assert gate(baseline=known) == 1


def test_a_run_that_is_lost_for_good_is_accepted_until_it_arrives_and_has_failed(project, gate, known, tmp_path):
    _, lost, _ = project.run(HARMLESS, END), project.run(VIOLATION, END), project.run(HARMLESS, END)
    export_runs(project.runs, to=tmp_path / "all.json")
    lossy = write_spans(tmp_path / "lossy.json", without_runs(read_spans(tmp_path / "all.json"), lost.name))
    assert gate(lossy) == 3
    assert gate(lossy, baseline=known, update_baseline=True) == 0
    assert [(run["run_id"], run["accepted"]) for run in json.loads(known.read_text())["runs"]] == [
        (lost.name, ["incomplete"])
    ]
    assert (gate(lossy, baseline=known), gate(tmp_path / "all.json", baseline=known)) == (0, 1)


def test_an_update_keeps_notes_and_unseen_runs_and_drops_what_is_mended(project, gate, known):
    unseen, noted, mended = project.run(VIOLATION), project.run(VIOLATION), project.run({"event": "other"})
    gate(baseline=known, update_baseline=True)
    baseline = json.loads(known.read_text())
    baseline["runs"][1]["note"] = "see the ticket"
    known.write_text(json.dumps(baseline))
    append_rows(mended, HARMLESS)
    gate([noted, mended], baseline=known, update_baseline=True)
    assert {run["run_id"]: run.get("note") for run in json.loads(known.read_text())["runs"]} == {
        unseen.name: None,
        noted.name: "see the ticket",
    }


def test_a_run_that_is_accepted_as_not_judged_cannot_hide_a_violation(project, gate, known):
    run = project.run(HARMLESS)
    edit(project.spec, "\ntitle: ", "\ntitle: New ")
    assert gate(baseline=known, update_baseline=True) == 0
    append_rows(run, VIOLATION)
    assert gate(baseline=known) == 1


def test_an_update_loses_nothing_to_an_error_or_to_a_run_that_it_could_not_judge(project, gate, known, tmp_path):
    project.run(VIOLATION)
    gate(baseline=known, update_baseline=True)
    reviewed = known.read_text()
    project.run(VIOLATION)
    assert gate([project.runs, tmp_path / "absent"], baseline=known, update_baseline=True) == 1
    assert known.read_text() == reviewed
    edit(project.spec, "\ntitle: ", "\ntitle: New ")
    gate(baseline=known, update_baseline=True)
    assert "fail" in json.loads(known.read_text())["runs"][0]["accepted"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_as_windows_saves_it(project, gate, known, encoding):
    project.run(VIOLATION)
    gate(baseline=known, update_baseline=True)
    known.write_text(known.read_text(), encoding, newline="\r\n")
    assert gate(baseline=known) == 0


@pytest.mark.parametrize("content", ["<<<<<<< HEAD\n{}", "[]", '{"format": "another", "runs": []}'])
def test_what_is_no_baseline_is_refused_and_not_overwritten(project, gate, known, content):
    project.run(VIOLATION)
    known.write_text(content)
    with pytest.raises(InputError, match=r"known\.json"):
        gate(baseline=known, update_baseline=True)
    assert known.read_text() == content


def test_a_projects_file_can_name_a_baseline_but_not_one_to_write(project, gate, known):
    project.run(VIOLATION)
    (project.folder / "skillspec-otel.toml").write_text('spec = "skill.spec.yml"\nbaseline = "known.json"')
    assert "--baseline FILE" in cli("align", "runs", "--update-baseline", cwd=project.folder, code=2).stderr
    assert not known.exists()
    gate(baseline=known, update_baseline=True)
    cli("align", ".", cwd=project.runs)


@pytest.mark.parametrize(("limit", "code"), [("25%", 0), (0.25, 0), ("24%", 1), ("0", 1)])
def test_runs_that_could_not_have_failed_do_not_thin_the_fail_rate(project, gate, limit, code):
    for rows in [VIOLATION], [HARMLESS], [HARMLESS], [{"event": "other"}], [], []:
        project.run(*rows)
    assert gate(allow_unproven=True, max_fail_rate=limit) == code


def test_a_fail_rate_forgives_no_lack_of_proof(project, gate):
    for row in VIOLATION, {"event": "other"}:
        project.run(row)
    assert gate(max_fail_rate="90%") == 3


@pytest.mark.parametrize(
    "option", [{"max_fail_rate": "5"}, {"max_fail_rate": "nan"}, {"allow": "fail"}, {"allow": "invalid_spec"}]
)
def test_options_that_would_forgive_too_much_are_refused(gate, option):
    with pytest.raises(InputError, match=r"--max-fail-rate|--allow"):
        gate(**option)


@pytest.mark.parametrize(("row", "code"), [(HARMLESS, 0), (VIOLATION, 1)])
def test_allow_forgives_a_reason_but_not_what_the_run_admits(project, gate, row, code):
    project.run(row)
    edit(project.spec, "\ntitle: ", "\ntitle: New ")
    assert (gate(allow="masked"), gate(allow="masked, spec-changed")) == (3, code)


def test_every_report_shows_what_was_forgiven(project, tmp_path):
    run = project.run(HARMLESS)
    spans = write_spans(tmp_path / "spans.json", exported(run))
    files = {form: tmp_path / form for form in ("markdown", "junit", "html")}
    arguments = ["align", spans, "--spec", project.spec, "--allow", "unfinished"]
    shown = cli(*arguments, *(f"--{form}={path}" for form, path in files.items())).stdout
    for text in shown, files["markdown"].read_text():
        assert f"Forgiven by --allow: 1 run, unfinished: {run.name}" in text
    assert "forgiven by --allow: unfinished" in ElementTree.parse(files["junit"]).find(".//skipped").get("message")
    assert "Forgiven by <code>--allow</code>" in files["html"].read_text()
    assert cli(*arguments, "--json").json["runs"][0]["forgiven"] == [{"trouble": "unfinished", "by": "--allow"}]


@pytest.mark.parametrize("damage", [("prefer: web_search", "prefer: no_such_route"), ("\nroutes:", "\nroutes: [")])
def test_one_bad_spec_leaves_the_other_verdicts_standing(project, damage):
    failed = project.run(VIOLATION)
    other = shutil.copy(project.spec, project.folder / "other.spec.yml")
    edit(other, "demo.review", "another.skill")
    its_run = decide(other, "review this", project.runs)
    edit(other, *damage)
    result = cli("align", project.runs, "--spec", project.folder, "--json", code=1).json
    assert {run["run_id"]: run["verdict"] for run in result["runs"]} == {failed.name: "fail", its_run.name: "unproven"}
    assert "other.spec.yml" in str(result["errors"])
    cli("align", its_run, "--spec", project.folder, "--allow", "unknown_spec,unproven", code=2)


@pytest.mark.parametrize(("row", "code"), [(HARMLESS, 0), (VIOLATION, 1)])
def test_a_failure_to_publish_is_said_and_leaves_the_gate_as_it_is(project, row, code):
    nobody = f"http://127.0.0.1:{free_port()}"
    result = cli(
        "align", project.run(row), "--spec", project.spec, "--publish", "--endpoint", nobody, "--json", code=code
    )
    assert result.json["published"] is False
    assert "Could not publish 1 verdict" in result.stderr
