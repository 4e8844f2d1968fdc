"""No output takes the place of an input, and what is reported as imported is on the disk."""

import errno
import gzip
import os
import shutil
import threading

import pytest

from skillspec_otel import InputError, export_runs, import_runs
from skillspec_otel.system import flushing
from tests.support.command import cli
from tests.support.gating import END, HARMLESS
from tests.support.runs import make_run

INPUTS = [
    "RUN/execution.jsonl",
    "RUN/events/000001.input_received.json",
    "skill.spec.yml",
    "any.yml",
    "link",
    "items.jsonl",
]
SPANS = ["spans/plain", "spans/packed.gz"]


@pytest.fixture
def project(project, tmp_path):
    project.only_run = project.run(HARMLESS, END)
    (tmp_path / "spans").mkdir()
    export_runs(project.runs, to=tmp_path / "spans/plain")
    (tmp_path / "spans/packed.gz").write_bytes(gzip.compress((tmp_path / "spans/plain").read_bytes()))
    shutil.copy(project.spec, tmp_path / "any.yml")
    (tmp_path / "link").symlink_to(project.only_run / "execution.jsonl")
    (tmp_path / "items.jsonl").write_text('{"trace_id":"t","schema_version":"2","scope_boundary":"b/v1"}\n')
    return project


def assert_refused(project, name, *arguments):
    path = project.folder / name.replace("RUN", f"runs/{project.only_run.name}")
    before = path.read_bytes()
    assert "would destroy" in cli(*arguments, path, code=2, cwd=project.folder).stderr
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", INPUTS + SPANS)
def test_a_report_is_refused(project, name):
    for option in "--junit", "--html", "--markdown":
        assert_refused(project, name, "align", "spans", "--spec", project.spec, option)


@pytest.mark.parametrize("name", INPUTS)
def test_spans_are_refused(project, name):
    assert_refused(project, name, "export", "runs", "--to")
    assert_refused(project, name, "export", "runs", "--new", "--to")
    assert_refused(project, name, "export", "runs", "--new", "--to=-", "--state")
    assert_refused(project, name, "evaluate", "run-1", "rating/v1", "1", "--target=1", "--to")
    assert_refused(project, name, "align", "runs", "--spec", project.spec, "--publish", "--to")


def test_spans_and_state_do_not_share_a_file(project):
    said = cli("export", "runs", "--new", "--state=a", "--to=./a", code=2, cwd=project.folder).stderr
    assert "both --to and --state" in said
    cli("export", "runs", "--new", "--state=a", "--to=b", cwd=project.folder)
    assert_refused(project, "a", "export", "runs", "--to")


def test_a_report_may_replace_the_last_one_but_not_another_of_the_same_call(project):
    reports = ["--junit=a.xml", "--html=a.html", "--markdown=a.md", "--reports=reports"]
    for _ in range(2):
        cli("align", "spans", "--spec", project.spec, "--allow-unproven", *reports, cwd=project.folder)
    said = cli("align", "spans", "--spec", project.spec, "--junit=b", "--html=./b", code=2, cwd=project.folder).stderr
    assert "both --junit and --html" in said


def test_the_aligners_reports_do_not_go_into_a_run(project):
    cli("align", project.runs, "--spec", project.spec, "--allow-unproven", "--reports", project.runs, code=2)
    assert not (project.only_run / "alignment.json").exists()


def test_every_file_and_folder_of_an_import_is_flushed(tmp_path, monkeypatch):
    flushed, fsync = set(), os.fsync
    export_runs(make_run(tmp_path), to=tmp_path / "spans")
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino) or fsync(descriptor))
    import_runs(tmp_path / "spans", out=(out := tmp_path / "out"))
    assert {path.stat().st_ino for path in [tmp_path, out, *out.rglob("*")]} <= flushed


@pytest.mark.skipif(not flushing.CAN_FLUSH_FILE_SYSTEM, reason="only Linux can flush one file system")
def test_many_runs_are_flushed_together_once_they_are_all_written(tmp_path, monkeypatch):
    export_runs([make_run(tmp_path, f"run-{number}") for number in range(20)], to=tmp_path / "spans")
    written, flush = set(), flushing.flush_file_system
    monkeypatch.setattr(flushing, "flush_file_system", lambda out: written.update(os.listdir(out)) or flush(out))
    import_runs(tmp_path / "spans", out=tmp_path / "out")
    assert sum(name.startswith("run-") for name in written) == 20


@pytest.mark.skipif(not flushing.CAN_FLUSH_FILE_SYSTEM, reason="only Linux can flush one file system")
def test_a_failed_write_that_only_an_early_flush_hears_of_fails_the_import(tmp_path, monkeypatch):
    def fails_in_the_background(out):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(errno.EIO, "Input/output error")

    export_runs([make_run(tmp_path, f"run-{number}") for number in range(20)], to=tmp_path / "spans")
    monkeypatch.setattr(flushing, "flush_file_system", fails_in_the_background)
    with pytest.raises(InputError, match="Input/output error"):
        import_runs(tmp_path / "spans", out=tmp_path / "out")
