"""The start of a ledger can get another verdict than the whole, so a run that had not ended is not judged."""

import shutil

import pytest

from skillspec_otel import export_runs, import_runs
from tests.support.command import cli
from tests.support.gating import END, HARMLESS, VIOLATION, written
from tests.support.hosts import Host
from tests.support.peers import shared
from tests.support.runs import aligner_status, append_rows, contents
from tests.support.spans import exported, imported, write_spans

FAILED_ONCE = {"event": "requirement_failed", "phase": "gather", "requirement": "list_changes"}


def gate_on(project, spans, code):
    (verdict,) = project.gate(write_spans(project.folder / "spans", spans), code=code).values()
    return verdict


@pytest.mark.parametrize("rows", [[], [HARMLESS], [HARMLESS, END, HARMLESS], [FAILED_ONCE]])
def test_it_comes_back_complete_and_is_not_forgiven(project, rows):
    run = project.run(*rows)
    (back,) = imported(spans := exported(run), project.folder / "out").runs
    assert (back.status, back.unfinished, contents(back.path)) == ("complete", True, contents(run))
    assert gate_on(project, spans, 3) == "unproven unfinished"
    assert project.gate(back.path, code=3) == {run.name: "unproven unfinished"}


def test_a_violation_in_it_still_counts(project):
    assert gate_on(project, exported(project.run(VIOLATION)), 1) == "unproven unfinished"


def test_each_way_of_ending_and_growth_reopens(project):
    run = project.run(HARMLESS)
    assert project.gate(run, code=0) == {run.name: "pass"}  # a local folder is judged as it stands
    unfinished, final = exported(run), exported(run, final=True)
    for spans in final + unfinished, unfinished + final, exported(run, idle=0), exported(written(run, 301)):
        assert gate_on(project, spans, 0) == "pass"
    append_rows(run, HARMLESS)
    assert gate_on(project, final + exported(run), 3) == "unproven unfinished"
    append_rows(run, END)
    assert gate_on(project, final + exported(run), 0) == "pass"


def test_the_advice_mends_an_import_and_a_second_trip_does_not(project):
    run, out = project.run(HARMLESS), project.folder / "out"
    imported(exported(run), out)
    assert "export it again with --final" in cli("align", out, "--spec", project.spec, code=3).stdout
    assert gate_on(project, exported(written(out / run.name, 3600), final=True), 3) == "unproven unfinished"
    imported(exported(run, final=True), out)
    assert project.gate(out, code=0) == {run.name: "pass"}


def test_the_end_of_a_recorders_block_ends_its_directory_too(tmp_path):
    with Host(tmp_path).recorder(trace_dir=tmp_path / "runs").run("run") as run:
        run.record("row")
        assert export_runs(run.path, to=tmp_path / "spans").runs[0].unfinished
    assert not export_runs(run.path, to=tmp_path / "spans").runs[0].unfinished


def test_a_start_that_the_aligner_fails_is_no_failure_of_a_run_that_passes(tmp_path, corpus_specs):
    spec, original = corpus_specs / "durable-executor/skill.spec.yml", shared("corpus/runs/run-1798873071905-21623")
    run = shutil.copytree(original, tmp_path / original.name, copy_function=shutil.copyfile)
    rows = (run / "execution.jsonl").read_text().splitlines(keepends=True)
    rows.insert(2, '{"event":"cli_readiness_check_finished","ready":false,"exit_code":1}\n')
    statuses = []
    for count in 3, len(rows):
        (run / "execution.jsonl").write_text("".join(rows[:count]))
        export_runs(run, to=tmp_path / f"{count}.spans")
        statuses.append(aligner_status(spec, run))
    assert statuses == ["fail", "pass"]
    (judged,) = cli("align", tmp_path / "3.spans", "--spec", spec, "--json", code=3).json["runs"]
    assert (judged["verdict"], judged["reason"], judged["findings"]) == ("unproven", "unfinished", [])
    assert import_runs(tmp_path / "3.spans", out=tmp_path / "out").ok
