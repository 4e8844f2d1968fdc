"""Bad input gets a message with the place and the next step, and the good runs still go through."""

import gzip
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.inputs import make_runs
from skillspec_otel import InputError, export_runs, import_runs
from tests.support.command import COMMAND, cli
from tests.support.runs import append_rows, contents, make_run
from tests.support.servers import Collector, eventually
from tests.support.spans import forged


def ledger(content):
    return lambda run: (run / "execution.jsonl").write_bytes(content)


def linked_ledger(run):
    (run / "execution.jsonl").unlink()
    (run / "execution.jsonl").symlink_to(run.parent / "good" / "execution.jsonl")


def piped_ledger(run):
    (run / "execution.jsonl").unlink()
    os.mkfifo(run / "execution.jsonl")


FAULTS = {
    "execution.jsonl, line 3, column 9": ledger(b'{"event":"a"}\n\n{"event"}\n{"event":"b"}\n'),
    "execution.jsonl, line 2: it is not UTF-8": ledger(b'{"event":"a"}\n{"event":"caf\xe9"}\n'),
    "CR alone": ledger(b'{"event":"a"}\r{"event":"b"}\r'),
    "UTF-16": ledger('{"event":"a"}\n'.encode("utf-16")),
    "nested more than 512": ledger(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n"),
    "larger than 64 MiB": ledger(b'{"a":"' + b"x" * 2**26 + b'"}\n'),
    "symbolic link": linked_ledger,
    "not a file": piped_ledger,
    "000003.forbid_added.json: its seq is 3 where 2 belongs": lambda run: next(run.glob("events/000002*")).unlink(),
    "000002.rule_evaluated.json, line 1": lambda run: next(run.glob("events/000002*")).write_text('{"seq": '),
    "receipt is damaged": lambda run: (run / "otel-receipt.json").write_text("{}"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_bad_run_is_named_and_the_good_one_goes(tmp_path, words):
    make_run(tmp_path / "runs", "good")
    FAULTS[words](make_run(tmp_path / "runs", "bad"))
    assert words in cli("export", tmp_path / "runs", "--to", tmp_path / "spans", code=2).stderr
    back = import_runs(tmp_path / "spans", out=tmp_path / "out").runs
    assert [(run.run_id, run.problem_kinds) for run in back] == [("bad", ["unreadable"]), ("good", [])]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["export", "app", "--to", "spans"], 3, "no runs found"),
        (["export", "--to", "spans"], 3, ".skillspec/traces"),
        (["export", "nowhere", "--to", "spans"], 2, "nowhere: cannot read"),
        (["import", "nowhere", "--out", "out"], 2, "nowhere: cannot read"),
        (["import", "spans", "--out", "out"], 2, "spans: it is not a trace file"),
    ],
)
def test_no_runs_and_no_such_file(tmp_path, arguments, code, words):
    (tmp_path / "app" / "events").mkdir(parents=True)
    (tmp_path / "app" / "events" / "sample.json").write_text("{}")
    (tmp_path / "spans").write_text("kept")
    assert words in cli(*arguments, code=code, cwd=tmp_path).stderr
    assert (tmp_path / "spans").read_text() == "kept"


def test_export_never_writes_over_its_input(tmp_path):
    run = make_run(tmp_path)
    before = contents(run)
    cli("export", run, "--to", run / "execution.jsonl", code=2)
    assert contents(run) == before


def lines_of(tmp_path, *run_ids):
    for run_id in run_ids:
        export_runs(make_run(tmp_path / "runs", run_id), to=tmp_path / "line")
        yield (tmp_path / "line").read_bytes()


def test_a_broken_line_costs_only_its_own_runs(tmp_path):
    a, b, c = lines_of(tmp_path, "a", "b", "c")
    (tmp_path / "spans").write_bytes(a + b[:900] + b"\n" + c)
    result = cli("import", tmp_path / "spans", "--out", tmp_path / "out", "--json", code=2)
    assert "spans, line 2" in result.stderr
    assert result.statuses == ["complete", "incomplete", "complete"]


def test_a_run_on_a_cut_last_line_is_not_passed_over(tmp_path):
    a, b = lines_of(tmp_path, "a", "b")
    (tmp_path / "spans").write_bytes(a + b[:900])
    assert cli("import", tmp_path / "spans", "--out", tmp_path / "out", "--json", code=3).statuses == [
        "complete",
        "incomplete",
    ]


def test_a_file_that_is_only_a_cut_line_is_an_error(tmp_path):
    (tmp_path / "spans").write_bytes(next(lines_of(tmp_path, "a"))[:900])
    assert "line 1, column" in cli("import", tmp_path / "spans", "--out", tmp_path / "out", code=2).stderr


def test_ids_from_telemetry_steer_no_path_and_no_terminal(tmp_path):
    refused = [forged(run_id) for run_id in ("../x", str(tmp_path / "x"), "..", "a\0b", "\x1b[2Jx")]
    refused += [forged("file", "../../../x.json")]
    odd = [forged("team/run 1"), forged(".git"), forged("é" * 400), forged("twin"), forged("twin", key="../../x")]
    (tmp_path / "spans").write_bytes(b"".join(refused + odd))
    result = cli("import", tmp_path / "spans", "--out", tmp_path / "a" / "out", "--json", "--partial", code=2)
    assert sorted(result.statuses) == ["complete"] * 5 + ["failed"] * 6
    assert "\x1b" not in result.stdout + result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"spans", "a"}
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["out"]
    assert {"team%2Frun 1", "%2Egit", "twin"} < {path.name for path in (tmp_path / "a" / "out").iterdir()}


def test_export_refuses_a_run_id_that_is_a_path(tmp_path):
    assert "cannot name a folder" in cli("export", make_run(tmp_path, "../x", folder="r"), "--to", "-", code=2).stderr


def test_a_symlink_in_out_is_not_written_through(tmp_path):
    (tmp_path / "spans").write_bytes(next(lines_of(tmp_path, "a")))
    for folder in "out", "elsewhere":
        (tmp_path / folder).mkdir()
    (tmp_path / "out" / "a").symlink_to(tmp_path / "elsewhere")
    assert import_runs(tmp_path / "spans", out=tmp_path / "out").ok
    assert not list((tmp_path / "elsewhere").iterdir())


def limited(kind, amount):
    """Options for `cli`. Coverage is off, since it could not write its own file."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(kind, (amount, amount))

    return {"preexec_fn": limit, "env": {name: value for name, value in os.environ.items() if "COVERAGE" not in name}}


BOMBS = {
    "compression bomb": lambda: gzip.compress(b" " * 2**24) * 256,
    "nested too deep": lambda: b'{"resourceSpans":[{"a":' + b"[" * 10**6,
    "not spans": lambda: b'{"resourceSpans":[' + b"{}," * 10**7 + b"{}]}",
    "8 MiB in one field": lambda: b'{"resourceSpans":[{"a":"' + b"x" * 10**8 + b'"}]}',
    "larger than 64 MiB": lambda: b"\x07\xff\xff\xff{" + b" " * 10**7,
}


@pytest.mark.parametrize("words", BOMBS)
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, words):
    (tmp_path / "bomb").write_bytes(BOMBS[words]())
    result = cli("import", tmp_path / "bomb", "--out", tmp_path / "out", code=2, **limited(resource.RLIMIT_AS, 2**30))
    assert words in result.stderr


def test_a_full_disk_leaves_no_half_written_run(tmp_path):
    """A limit on file size stands in for the disk, since mounting a small one needs privileges."""
    small, large = make_run(tmp_path / "runs", "small"), make_run(tmp_path / "runs", "large")
    export_runs(tmp_path / "runs", to=tmp_path / "before")
    import_runs(tmp_path / "before", out=tmp_path / "earlier")
    earlier = contents(tmp_path / "earlier" / "large")
    append_rows(large, *[{"event": "evidence_attached"}] * 2000)
    export_runs(tmp_path / "runs", to=tmp_path / "spans")
    full = limited(resource.RLIMIT_FSIZE, 20_000)
    for out in "out", "earlier":
        assert (
            "large: cannot write" in cli("import", tmp_path / "spans", "--out", tmp_path / out, code=2, **full).stderr
        )
    assert [path.name for path in (tmp_path / "out").iterdir()] == [small.name]
    assert contents(tmp_path / "earlier" / "large") == earlier


def test_a_full_disk_leaves_the_earlier_file_of_spans(tmp_path):
    run, full = make_run(tmp_path, rows=[{"event": "a"}] * 2000), limited(resource.RLIMIT_FSIZE, 20_000)
    (tmp_path / "spans").write_text("earlier")
    cli("export", run, "--to", tmp_path / "spans", code=2, **full)
    assert (tmp_path / "spans").read_text() == "earlier"


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    export_runs(make_runs(folder / "runs", 400), to=folder / "spans")
    return folder


def assert_only_whole_runs(out, originals):
    names = [path.name for path in out.glob("run-*")]
    for name in names:
        assert contents(out / name, derived=False) == contents(originals / name, derived=False)
        assert json.loads((out / name / "otel-receipt.json").read_text())["status"] == "complete"
    return len(names)


def kill_soon_after(arguments, has_begun, rng):
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL)
    while process.poll() is None and not has_begun():
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.05))
    process.kill()
    process.wait()


def test_a_killed_import_leaves_only_whole_runs(tmp_path, many):
    rng, out = random.Random(1), tmp_path / "out"
    for _ in range(4):
        kill_soon_after(["import", many / "spans", "--out", out], lambda: any(out.glob("run-*")), rng)
        assert_only_whole_runs(out, many / "runs")
        shutil.rmtree(next(out.glob("run-*")))
    cli("import", many / "spans", "--out", out)
    assert assert_only_whole_runs(out, many / "runs") == len(os.listdir(out)) == 400


def test_a_killed_export_leaves_the_old_file_or_the_new(tmp_path, many):
    rng, spans = random.Random(2), tmp_path / "spans"
    for _ in range(3):
        spans.write_bytes(b"old")
        before = set(tmp_path.iterdir())
        kill_soon_after(
            ["export", many / "runs", "--to", spans], lambda before=before: set(tmp_path.iterdir()) != before, rng
        )
        assert spans.read_bytes() in (b"old", (many / "spans").read_bytes())


def test_two_imports_into_one_folder(tmp_path, many):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: cli("import", many / "spans", "--out", tmp_path), range(2)))
    assert assert_only_whole_runs(tmp_path, many / "runs") == len(os.listdir(tmp_path)) == 400


def test_export_outlasts_a_restart_of_the_collector(tmp_path, many, running):
    exporters = {"file": {"path": str(archive := tmp_path / "archive"), "append": True, "flush_interval": "10ms"}}
    collector = running(Collector(tmp_path, exporters=exporters))
    export = subprocess.Popen([*COMMAND, "export", many / "runs", "--endpoint", collector.endpoint, "--jobs=1"])
    eventually(lambda: archive.stat().st_size)
    export.send_signal(signal.SIGSTOP)  # so that the restart falls inside the export, however fast this machine is
    collector.stop()
    export.send_signal(signal.SIGCONT)
    collector.start()
    assert export.wait(120) == 0
    collector.stop()
    import_runs(archive, out=tmp_path / "out")
    assert assert_only_whole_runs(tmp_path / "out", many / "runs") == 400


def test_the_functions_raise_after_the_good_runs_have_gone(tmp_path):
    make_run(tmp_path / "runs", "good")
    ledger(b"oops\n")(make_run(tmp_path / "runs", "bad"))
    with pytest.raises(InputError, match="line 1") as raised:
        export_runs(tmp_path / "runs", to=tmp_path / "spans")
    assert [(run.run_id, run.status) for run in raised.value.report.runs] == [("bad", "failed"), ("good", "complete")]


def test_the_functions_refuse_a_misspelt_keyword(tmp_path):
    with pytest.raises(TypeError, match="runs"):
        import_runs(tmp_path / "spans", out=tmp_path / "out", runs="misspelt")


def test_a_stray_file_hides_no_run(tmp_path):
    make_run(tmp_path / "runs")
    (tmp_path / "runs" / "rsi.jsonl").write_text('{"trace_id":"a"}\n{"trace_id":"b"}\n')
    assert [run.run_id for run in export_runs(tmp_path / "runs", to=tmp_path / "spans").runs] == ["a", "b", "run-1"]
