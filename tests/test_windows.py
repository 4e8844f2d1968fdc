"""Real Windows Python, under Wine. Wine is not Windows, but it has the same names, calls, text modes and locks."""

import json
import os
import shutil
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.inputs import make_runs
from skillspec_otel import export_runs, import_runs
from tests.support.command import Result, cli
from tests.support.peers import PEERS, ROOT, peer
from tests.support.runs import append_rows, contents, make_run
from tests.support.servers import eventually
from tests.support.spans import forged
from tests.support.stand_ins import StandIn

FORMAT_1 = ROOT / "tests/fixtures/format-1"
# Text mode would change the line ends, and stop at the Ctrl-Z.
AWKWARD_LEDGER = '{"event":"a","message":"é日本"}\r\n\n{"event":"b"}\n{"event":"c","raw":"\\u001a"} \r\n'.encode()
AWKWARD_IDS = ["CON", "nul.txt", "COM1 .x", "a:b", "a%3Ab", 'q?*"<>|', "dot.", "space ", "a\\b", "é" * 400]
AWKWARD_IDS += ["Run", "run", "RUN", "rUn", "ruN"]


class Windows:
    def __init__(self, folder):
        self.folder, home = folder, PEERS.parent / "windows"
        self._python = [peer("wine"), peer("../windows/python/python.exe")]
        self._environ = {name: value for name, value in os.environ.items() if not name.startswith("COVERAGE")} | {
            "WINEPREFIX": str(home / "prefix"),
            "WINEDEBUG": "-all,err+all",  # so that a failure of Wine's own does not pass for ours
            "WINEDLLOVERRIDES": "mscoree,mshtml=",
            "PYTHONPATH": f"Z:{ROOT}",
            "PYTHONDONTWRITEBYTECODE": "",  # Wine is slow enough without compiling everything each time
            "LC_ALL": "C.UTF-8",  # how Wine spells file names on this side
        }

    def start(self, *arguments, **environ):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([*self._python, *arguments], cwd=self.folder, env=self._environ | environ, **pipes)

    def run(self, *arguments, code=0, given=b"", **environ):
        with self.start(*arguments, **environ) as process:
            try:
                output, errors = process.communicate(given, timeout=120)
            finally:
                process.kill()
        assert b"Traceback" not in errors, errors.decode(errors="replace")
        assert process.returncode == code, errors.decode(errors="replace")
        return Result(arguments, code, output, errors.decode(errors="replace"))

    def cli(self, *arguments, **options):
        return self.run("-m", "skillspec_otel", *arguments, **options)

    def python(self, program, **options):
        (self.folder / "program.py").write_text(textwrap.dedent(program), "utf-8")
        return self.run("program.py", **options)

    def path(self, result):
        return self.folder / result["path"].replace("\\", "/")


@pytest.fixture(scope="module", autouse=True)
def _wine_server(tmp_path_factory):
    """Started apart, or each command would start it, and wait for it to let go of the command's pipes."""
    windows = Windows(tmp_path_factory.mktemp("wine"))
    options = {"env": windows._environ, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "timeout": 300}
    subprocess.run([peer("wineserver"), "--persistent=30"], **options)
    subprocess.run([peer("wine"), "cmd", "/c", "exit"], **options)


@pytest.fixture
def windows(tmp_path):
    return Windows(tmp_path)


@pytest.fixture
def runs(tmp_path):
    """The fixture of format 1, the conformance files, and a run with awkward bytes."""
    shutil.copytree(FORMAT_1 / "run-1", tmp_path / "runs/run-1")
    for path in (ROOT / "examples/conformance").glob("*.jsonl"):
        (tmp_path / "runs" / path.stem).mkdir()
        shutil.copy(path, tmp_path / "runs" / path.stem / "rsi.jsonl")
    (make_run(tmp_path / "runs", "awkward", task="日本\r\n") / "execution.jsonl").write_bytes(AWKWARD_LEDGER)
    return tmp_path / "runs"


def assert_same_runs(out, originals):
    assert sorted(os.listdir(out)) == sorted(os.listdir(originals))
    for original in originals.iterdir():
        assert contents(out / original.name, derived=False) == contents(original, derived=False)


def test_this_is_windows_python(windows):
    program = "import sys; print(sys.platform, sys.getwindowsversion().major)"
    assert windows.run("-c", program).stdout == b"win32 10\r\n"


def test_runs_go_out_and_come_back_byte_for_byte(tmp_path, windows, runs):
    windows.cli("export", "runs", "--to", "spans.jsonl")
    windows.cli("import", "spans.jsonl", "--out", "out")
    assert_same_runs(tmp_path / "out", runs)
    assert contents(tmp_path / "out/run-1") == contents(FORMAT_1 / "run-1")


def test_they_do_through_pipes_too(tmp_path, windows, runs):
    windows.cli("import", "-", "--out", "out", given=windows.cli("export", "runs", "--to=-").stdout)
    assert_same_runs(tmp_path / "out", runs)


def test_spans_made_on_windows_import_here(tmp_path, windows, runs):
    windows.cli("export", "runs", "--to", "spans.jsonl")
    assert import_runs(tmp_path / "spans.jsonl", out=tmp_path / "out").ok
    assert_same_runs(tmp_path / "out", runs)


def test_spans_made_here_import_on_windows(tmp_path, windows, runs):
    export_runs(runs, to=tmp_path / "spans-1.jsonl")
    shutil.copy(FORMAT_1 / "spans.jsonl", tmp_path / "spans-2.jsonl")
    windows.cli("import", "spans-*.jsonl", "--out", "out")
    assert_same_runs(tmp_path / "out", runs)


def test_through_jaeger(tmp_path, windows, runs, jaeger):
    windows.cli("export", "runs", "--endpoint", jaeger.endpoint, "--verify", jaeger.url)
    windows.cli("import", "--from", jaeger.url, *(f"--run={name}" for name in os.listdir(runs)), "--out", "out")
    assert_same_runs(tmp_path / "out", runs)


def test_importing_again_extends_a_run_in_place(tmp_path, windows):
    run = make_run(tmp_path / "runs")
    for _ in range(2):
        append_rows(run, {"event": "later"})
        export_runs(run, to=tmp_path / "spans")
        windows.cli("import", "spans", "--out", "out")
    assert_same_runs(tmp_path / "out", tmp_path / "runs")


def test_workers_and_imports_side_by_side(tmp_path, windows):
    make_runs(tmp_path / "runs", 240)
    windows.cli("export", "runs", "--to", "spans", "--jobs=2")
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: windows.cli("import", "spans", "--out", "out", "--jobs=2"), range(2)))
    assert_same_runs(tmp_path / "out", tmp_path / "runs")


def test_every_run_id_gets_a_folder_of_its_own_and_keeps_it(tmp_path, windows):
    """All have one ledger, and so one key: only the id tells them apart."""
    for number, run_id in enumerate(AWKWARD_IDS):
        (tmp_path / "runs" / str(number)).mkdir(parents=True)
        receipt = {"format": 1, "written_by": "recorder", "run_id": run_id, "key": "0" * 32, "status": "complete"}
        (tmp_path / "runs" / str(number) / "otel-receipt.json").write_text(json.dumps(receipt))
        append_rows(tmp_path / "runs" / str(number), {"event": "a", "number": number})
    export_runs(tmp_path / "runs", to=tmp_path / "spans")
    first, again = (windows.cli("import", "spans", "--out", "out", "--json").json["runs"] for _ in range(2))
    assert first == again
    assert len({name.lower() for name in os.listdir(tmp_path / "out")}) == len(AWKWARD_IDS)
    for result in first:
        assert (
            AWKWARD_IDS[json.loads((windows.path(result) / "execution.jsonl").read_text())["number"]]
            == result["run_id"]
        )
    assert {"%43ON", "%6Eul.txt", "a%3Ab", "dot%2E", "space%20"} < set(os.listdir(tmp_path / "out"))
    sent_on = windows.cli("export", "out", "--to", "again", "--json").json["runs"]
    assert sorted(result["run_id"] for result in sent_on) == sorted(AWKWARD_IDS)


@pytest.mark.parametrize("name", ["..\\..\\..\\..\\x.json", "C:x.json", "a:stream.json", "NUL.json"])
def test_an_event_files_name_from_telemetry_leads_nowhere(tmp_path, windows, name):
    (tmp_path / "spans").write_bytes(forged("run-1", name))
    assert "cannot be named" in windows.cli("import", "spans", "--out", "out", code=2).stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "spans"]


def test_the_recorder_records_to_disk_and_sends(tmp_path, windows, running):
    server = running(StandIn())
    program = """
        import json
        from skillspec_otel import Recorder

        recorder, paths = Recorder(trace_dir="runs", strict=True), {}
        for run_id in "CON", "a:b", "Run", "run":
            with recorder.run(run_id) as run:
                run.decision("input_received", input="日本")
                run.decision("outcome_recorded", route="read")
                with run.phase("gather"), run.step("tool.call", "search", data="two\\nlines"):
                    run.record("requirement_satisfied", requirement="é")
            paths[run_id] = run.path
        assert recorder.flush()
        print(json.dumps(paths))
    """
    paths = windows.python(program, OTEL_EXPORTER_OTLP_ENDPOINT=server.endpoint).json
    (tmp_path / "sent").write_bytes(b"".join(request.body for request in server.requests))
    back = import_runs(tmp_path / "sent", out=tmp_path / "out").runs
    assert [run.status for run in back] == ["complete"] * 4
    for run in back:
        on_disk = contents(tmp_path / "runs" / paths[run.run_id].rpartition("\\")[2])
        assert contents(run.path) == on_disk
        assert b"\r" not in b"".join(on_disk.values())


def test_follow(tmp_path, windows):
    run = make_run(tmp_path / "runs", rows=[{"event": "first"}])
    program = """
        import os, signal, sys, threading, time
        from skillspec_otel.cli.main import main

        def press_ctrl_c_when_told():
            while not os.path.exists("stop"):
                time.sleep(0.1)
            signal.raise_signal(signal.SIGINT)

        threading.Thread(target=press_ctrl_c_when_told, daemon=True).start()
        sys.argv[1:] = ["export", "--follow", "runs", "--to", "spans", "--idle=0s", "--state", "state"]
        main()
    """
    # Left to choose, watchfiles asks Windows what it is, by a call that Wine 8 lacks.
    with windows.start("-c", textwrap.dedent(program), WATCHFILES_FORCE_POLLING="false") as following:
        try:
            eventually(lambda: (tmp_path / "spans").exists())
            append_rows(run, {"event": "second"})
            eventually(lambda: b'"second"' in (tmp_path / "spans").read_bytes())
        finally:
            (tmp_path / "stop").touch()
            errors = following.communicate(timeout=60)[1]
    assert following.returncode == 0, errors
    assert import_runs(tmp_path / "spans", out=tmp_path / "out").ok
    assert_same_runs(tmp_path / "out", tmp_path / "runs")


def test_show_draws_its_tree_into_a_pipe(windows, runs):
    assert "├── Task: 日本" in windows.cli("show", "runs\\awkward").stdout.decode()


@pytest.fixture
def with_skillspec(tmp_path):
    """The variables for the real aligner, as built for Windows. The demo's spec is in the test's folder."""
    shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path)
    return {"SKILLSPEC_BIN": f"Z:{peer('skillspec.exe')}"}


def test_the_demo(windows, with_skillspec):
    shown = windows.cli("demo", **with_skillspec).stdout
    assert b"imported: fail" in shown
    assert b"The promise held" in shown


def test_a_harness_decides_and_is_judged_as_it_is_here(tmp_path, windows, with_skillspec):
    program = """
        from skillspec_otel import Recorder

        recorder = Recorder(trace_dir="runs", strict=True)
        for run_id, event in ("CON", "route_fulfilled"), ("a:b", "native_search"), ("Run", "other"), ("run", "other"):
            with recorder.run(run_id) as run:
                decision = run.decide("skill.spec.yml", 'review "日本" & echo %PATH% \\\\')
                run.record(event, id=decision.route)
    """
    windows.python(program, OTEL_TRACES_EXPORTER="none", **with_skillspec)
    windows.cli("export", "runs", "--to", "spans")
    gate = ["--spec", "skill.spec.yml", "--json"]
    results = [
        windows.cli("align", source, *gate, "--reports", "reports", code=1, **with_skillspec)
        for source in ("runs", "spans")
    ]
    peer("skillspec")
    results.append(cli("align", "spans", *gate, code=1, cwd=tmp_path))
    expected = {"CON": "pass", "a:b": "fail", "Run": "unproven", "run": "unproven"}
    assert [{run["run_id"]: run["verdict"] for run in result.json["runs"]} for result in results] == [expected] * 3
    assert len(list(tmp_path.glob("reports/*/alignment.json"))) == 4
    assert cli("show", "spans", "--run=CON", "--json", cwd=tmp_path).json["runs"][0]["task"].endswith("%PATH% \\")


def test_a_mask_pattern_is_not_taken_for_a_wildcard(tmp_path, windows):
    make_run(tmp_path / "runs", rows=[{"event": "a", "message": "private words"}])
    (tmp_path / "private.txt").touch()
    assert b"private words" not in windows.cli("export", "runs", "--to=-", "--mask", "private.*").stdout


def test_a_task_is_never_handed_to_a_batch_file(tmp_path, windows):
    make_run(tmp_path / "runs")
    (tmp_path / "skillspec.bat").write_text("@echo off\n")
    (tmp_path / "spec.yml").write_text("id: test.skill")
    said = windows.cli("align", "runs", "--spec", "spec.yml", SKILLSPEC_BIN=".\\skillspec.bat", code=2).stderr
    assert "batch file" in said
