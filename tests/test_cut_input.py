"""Input that is cut short is never a success, and the runs that are whole in it still go through."""

import gzip
import threading

import pytest

from skillspec_otel import SkillSpecOtelError, export_runs, import_runs
from tests.support.command import cli
from tests.support.dialects import zstd
from tests.support.gating import END, HARMLESS, VIOLATION, Project
from tests.support.runs import append_rows, make_run
from tests.support.stand_ins import StandIn


def framed(message):
    return len(message).to_bytes(4) + message


FORMS = {
    "lines": ("http/json", lambda request: request.rstrip() + b"\n"),
    "gzip": ("http/json", lambda request: gzip.compress(request.rstrip() + b"\n")),
    "zstd": ("http/json", lambda request: zstd.compress(request.rstrip() + b"\n")),
    "bare protobuf": ("http/protobuf", bytes),
    "frames": ("http/protobuf", framed),
    "frames of zstd": ("http/protobuf", lambda request: framed(zstd.compress(request))),
}


@pytest.fixture
def as_form(running):
    server = running(StandIn())

    def export(run, form):
        protocol, wrap = FORMS[form]
        export_runs(run, endpoint=server.endpoint, protocol=protocol, final=True)
        return wrap(server.requests[-1].body)

    return export


def report_of(path, out):
    try:
        return import_runs(path, out=out)
    except SkillSpecOtelError as error:
        return error.report


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_own_file", [False, True], ids=["the same file", "a file of its own in a folder"])
def test_a_cut_at_any_byte(tmp_path, as_form, form, is_own_file):
    good, cut = (as_form(make_run(tmp_path, name), form) for name in ("good", "cut"))
    (folder := tmp_path / "spans").mkdir()
    shortest = 2 if form == "bare protobuf" else 1  # its first byte alone is a blank line
    for length in {*range(shortest, 40), *range(40, len(cut) - 1, len(cut) // 40), len(cut) - 2}:
        (folder / "1").write_bytes(good if is_own_file else good + cut[:length])
        (folder / "2").write_bytes(cut[:length] if is_own_file else b"")
        report = report_of(folder, tmp_path / f"out{length}")
        assert report.errors, length
        assert [run.status for run in report.runs if run.run_id == "good"] == ["complete"], length


@pytest.mark.parametrize("form", ["lines", "bare protobuf", "frames"])
def test_a_run_whose_later_export_is_cut_is_not_judged_on_the_earlier(tmp_path, as_form, form):
    run = (project := Project(tmp_path)).run(HARMLESS, END)
    (spans := tmp_path / "spans").write_bytes(first := as_form(run, form))
    cli("import", spans, "--out", tmp_path / "out")
    append_rows(run, VIOLATION)
    spans.write_bytes(first + (later := as_form(run, form))[:-10])
    assert cli("import", spans, "--out", tmp_path / "out", code=None).returncode in (2, 3)
    assert project.gate(spans, code=None) == project.gate(tmp_path / "out", code=3) == {run.name: "unproven cut_input"}
    spans.write_bytes(first + later)
    cli("import", spans, "--out", tmp_path / "out")
    assert project.gate(tmp_path / "out", code=1) == {run.name: "fail"}


@pytest.mark.parametrize("form", ["lines", "frames"])
@pytest.mark.parametrize("where", ["a whole file", "the end", "the middle", "the start"])
def test_nul_bytes_in_the_place_of_spans(tmp_path, as_form, form, where):
    a, b = (as_form(make_run(tmp_path, name), form) for name in "ab")
    hole = b"\0" * 40_000
    files = {
        "a whole file": [a + b, hole],
        "the end": [a + b + hole],
        "the middle": [a + hole + b],
        "the start": [a, hole + b],
    }
    (tmp_path / "spans").mkdir()
    for number, content in enumerate(files[where]):
        (tmp_path / f"spans/{number}.jsonl").write_bytes(content)
    report = report_of(tmp_path / "spans", tmp_path / "out")
    assert report.errors
    assert report.runs[0].status == "complete"


def test_wait_outlasts_a_line_that_is_being_written(tmp_path, as_form):
    a, b = (as_form(make_run(tmp_path, name), "lines") for name in "ab")
    (spans := tmp_path / "spans").write_bytes(a + b[:30])
    assert "add --wait" in cli("import", spans, "--out", tmp_path / "first", code=3).stderr
    with open(spans, "ab", buffering=0) as file:
        threading.Timer(0.5, file.write, [b[30:]]).start()
        assert len(import_runs(spans, out=tmp_path / "out", wait=60).runs) == 2
