"""Every command sees the same files in a folder, and says what it passes over."""

import gzip
import os

import pytest

from skillspec_otel import InputError, NotFoundError, export_runs, import_runs, read_traces
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.runs import compact, make_run

NAMES = ["traces.jsonl", "traces.jsonl.1", "no-extension", "trace.jsonl", "1.a.json", ".hidden", ".cache/deep/a.txt"]


def rsi_lines(*run_ids):
    lines = []
    for run_id in run_ids:
        lines += [{"trace_id": run_id, "schema_version": "2"}, {"trace_id": run_id, "item_id": "1", "kind": "a"}]
    return "".join(compact(line) + "\n" for line in lines)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def spans_of(tmp_path, run_id):
    export_runs(make_run(tmp_path / "originals", run_id), to=tmp_path / "spans")
    return (tmp_path / "spans").read_bytes()


def ids(report):
    return [run.run_id for run in report.runs]


@pytest.mark.parametrize("name", NAMES)
def test_export_sends_the_rsi_files_that_rsi_reads(tmp_path, name):
    put(tmp_path / "folder" / name, rsi_lines("a", "b"))
    assert [trace.id for trace in read_traces(tmp_path / "folder")] == ["a", "b"]
    assert ids(export_runs(tmp_path / "folder", to=tmp_path / "spans")) == ["a", "b"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", NAMES)
def test_show_and_align_read_the_span_files_that_import_reads(tmp_path, name, pack):
    put(tmp_path / "folder" / name, pack(spans_of(tmp_path, "a")))
    assert ids(import_runs(tmp_path / "folder", out=tmp_path / "out")) == ["a"]
    assert cli("show", tmp_path / "folder", "--json").statuses == ["complete"]


def test_a_link_to_a_file_of_spans_is_read_by_all(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/latest").symlink_to(put(tmp_path / "archive", spans_of(tmp_path, "a")))
    assert ids(import_runs(tmp_path / "folder", out=tmp_path / "out")) == ["a"]
    assert cli("show", tmp_path / "folder", "--json").statuses == ["complete"]


def test_no_run_is_sent_through_a_link(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/traces.jsonl").symlink_to(put(tmp_path / "private.jsonl", rsi_lines("private")))
    with pytest.raises(InputError, match="symbolic link"):
        export_runs(tmp_path / "folder", to=tmp_path / "spans")


def test_an_application_log_with_trace_ids_is_not_sent(tmp_path):
    make_run(tmp_path / "folder")
    put(tmp_path / "folder/app.jsonl", '{"trace_id":"4bf92f","level":"info","message":"private"}\n' * 3)
    report = export_runs(tmp_path / "folder", to=tmp_path / "spans")
    assert ids(report) == ["run-1"]
    assert report.notes == [
        f"Passed over 1 file with no RSI trace and outside any run: {tmp_path / 'folder/app.jsonl'}."
    ]


@pytest.mark.parametrize("run_id", ["node_modules", "__pycache__", ".git", ".venv"])
def test_an_imported_run_is_found_whatever_its_id(tmp_path, run_id):
    export_runs(put(tmp_path / "traces.jsonl", rsi_lines(run_id)), to=tmp_path / "spans")
    cli("import", tmp_path / "spans", "--out", tmp_path / "out")
    assert ids(export_runs(tmp_path / "out", to=tmp_path / "again")) == [run_id]


def test_a_broken_rsi_file_in_a_folder_is_an_error(tmp_path):
    put(tmp_path / "folder/traces.jsonl", '{"trace_id":"a" "schema_version":"2"}\n' + rsi_lines("b"))
    assert "traces.jsonl, line 1" in cli("export", tmp_path / "folder", "--to=-", code=2).stderr


def test_what_is_passed_over_is_counted_and_said(tmp_path):
    put(tmp_path / "folder/spans", spans_of(tmp_path, "a"))
    put(tmp_path / "folder/README.md", "Spans look like this: ...")
    put(tmp_path / "folder/model.bin", bytes(range(8, 256)) * 100_000)
    (tmp_path / "folder/elsewhere").symlink_to(tmp_path / "originals")
    make_run(tmp_path / "folder", "on-disk")
    said = cli("import", tmp_path / "folder", "--out", tmp_path / "out").stderr
    for words in "1 link to a folder elsewhere", "2 files with no runs or spans", "1 path with runs that are not spans":
        assert f"Passed over {words}" in said


def test_a_runs_own_files_and_unfinished_output_are_not_inputs(tmp_path):
    run = make_run(tmp_path / "folder")
    for name in "proof-digest.json", "progress.json", "guide-agent.md":
        put(run / name, "{}")
    put(tmp_path / "folder/.spans.jsonl.4711.tmp", spans_of(tmp_path, "unfinished")[:900])
    shown = cli("show", tmp_path / "folder", "--json").json
    assert ([run["run_id"] for run in shown["runs"]], shown["notes"]) == (["run-1"], [])


def test_export_does_not_write_over_an_rsi_file_that_it_found(tmp_path):
    path = put(tmp_path / "traces.jsonl", rsi_lines("a"))
    cli("export", tmp_path, "--to", path, code=2)
    assert path.read_text() == rsi_lines("a")


@pytest.mark.parametrize("name", ["rsi.jsonl", "traces.jsonl"])
def test_follow_keeps_the_traces_of_one_file_apart_as_they_grow(tmp_path, name):
    path = put(tmp_path / "folder" / name, rsi_lines("a", "b"))
    watched = path.parent if name == "rsi.jsonl" else path
    with InProcessFollower(tmp_path) as follower:
        follower.look_at(watched)
        with open(path, "a") as file:
            file.write('{"trace_id":"a","item_id":"2","kind":"a"}\n' + rsi_lines("c", "b"))
        follower.look_at(watched)
    export_runs(path.parent, to=tmp_path / "plain")
    followed, plain = (import_runs(tmp_path / s, out=tmp_path / f"{s}-out") for s in ("followed.jsonl", "plain"))
    assert [(run.run_id, run.status, run.key, run.records) for run in followed.runs] == [
        (run.run_id, run.status, run.key, run.records) for run in plain.runs
    ]
    assert [run.records["rsi"] for run in followed.runs] == [3, 2, 2]
    assert follower.spans.read_text().count('"name":"skillspec.rsi"') == 4  # no header went twice


@pytest.fixture
def default_folder(tmp_path, monkeypatch):
    put(tmp_path / ".skillspec/traces/x/rsi.jsonl", rsi_lines("unasked"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("default_folder")
def test_no_paths_means_the_default_folder_and_an_empty_list_means_nothing():
    assert [trace.id for trace in read_traces()] == ["unasked"]
    assert list(read_traces([])) == []
    with pytest.raises(NotFoundError, match="empty list"):
        export_runs([], to="spans")


@pytest.mark.parametrize("option", ["run", "trace"])
def test_an_empty_list_of_ids_chooses_no_run(tmp_path, option):
    spans_of(tmp_path, "a")
    with pytest.raises(NotFoundError):
        import_runs(tmp_path / "spans", out=tmp_path / "out", **{option: []})


@pytest.mark.usefixtures("default_folder")
@pytest.mark.parametrize(
    "arguments",
    [
        ["show", ""],
        ["show", "--from="],
        ["export", "--to="],
        ["export", "--endpoint="],
        ["export", "--to=spans", "--verify="],
        ["export", "--follow", "--to="],
        ["evaluate", "run-1", "a/v1", "1", "--target=1", "--to="],
        ["import", ".", "--out="],
    ],
    ids=" ".join,
)
def test_an_empty_value_is_refused_and_never_taken_for_the_default(arguments):
    assert cli(*arguments, code=2).stdout == ""


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="this system has no /dev/shm")
def test_a_file_under_dev_is_replaced_like_any_other(tmp_path):
    run, path = make_run(tmp_path), f"/dev/shm/skillspec-otel-test-{os.getpid()}"
    try:
        for _ in range(2):
            export_runs(run, to=path)
        with open(path) as file:
            assert len(file.readlines()) == 1
    finally:
        os.unlink(path)
