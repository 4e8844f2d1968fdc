"""However the command ends, it prints no traceback, leaves no temporary file, and waits for nothing without end."""

import os
import select
import shutil
import signal
import subprocess
import threading
import time

import pytest

from benchmarks.inputs import make_runs
from skillspec_otel import InputError, Recorder, export_runs
from skillspec_otel.model.errors import TimedOutError
from skillspec_otel.system.locks import locked
from skillspec_otel.system.processes import run_program
from tests.support.command import COMMAND, cli
from tests.support.peers import ROOT
from tests.support.runs import append_rows, decide, make_run
from tests.support.servers import eventually
from tests.support.stand_ins import StandIn


@pytest.fixture
def spec(tmp_path):
    return shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path)


def with_output(output, *arguments, also_errors=False):
    errors = output if also_errors else subprocess.PIPE
    done = subprocess.run([*COMMAND, *map(str, arguments)], stdout=output, stderr=errors, text=True, timeout=120)
    assert "Traceback" not in (done.stderr or "")
    assert "Exception" not in (done.stderr or "")
    return done


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.fixture
def full_disk():
    if not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    with open("/dev/full", "wb") as device:
        yield device


@pytest.mark.parametrize("also_errors", [False, True])
@pytest.mark.parametrize(("event", "code"), [("route_fulfilled", 0), ("native_search", 1)])
def test_a_closed_pipe_changes_neither_the_gates_code_nor_its_reports(
    tmp_path, spec, closed_pipe, event, code, also_errors
):
    append_rows(run := decide(spec, "review this", tmp_path / "runs"), {"event": event, "id": "read_repository"})
    arguments = ["align", run, "--spec", spec, "--junit", tmp_path / "junit"]
    assert with_output(closed_pipe, *arguments, also_errors=also_errors).returncode == code
    assert (tmp_path / "junit").exists()


@pytest.mark.parametrize(
    "arguments",
    [["show"], ["show", "--json"], ["rsi", "project"], ["rsi", "project", "--json"], ["--help"]],
    ids=" ".join,
)
def test_a_reader_that_leaves_is_no_failure(closed_pipe, arguments):
    assert with_output(closed_pipe, *arguments, ROOT / "examples/conformance/mixed-scope.jsonl").returncode == 0


def test_spans_that_nobody_reads_are_not_exported(tmp_path, closed_pipe):
    done = with_output(closed_pipe, "export", make_run(tmp_path), "--to=-")
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("arguments", [["show"], ["show", "--json"], ["export", "--to=-"], ["--help"]], ids=" ".join)
def test_a_full_disk_under_standard_output_is_an_error(tmp_path, full_disk, arguments):
    done = with_output(full_disk, *arguments, make_run(tmp_path))
    assert done.returncode == 2
    assert "standard output: cannot write: No space left on device. Free some space" in done.stderr


def test_a_full_disk_under_messages_does_not_stop_the_work(tmp_path, full_disk):
    done = with_output(full_disk, "export", make_run(tmp_path), "--to", tmp_path / "spans", also_errors=True)
    assert done.returncode == 0
    assert (tmp_path / "spans").exists()


def test_standard_output_by_its_path_is_appended_to(tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with open(tmp_path / "log", "a") as log:
        with_output(log, "export", make_run(tmp_path), "--to", "/dev/stdout")
    assert (tmp_path / "log").read_text().startswith('earlier\n{"resourceSpans"')


def test_text_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    shown = cli("show", make_run(tmp_path, task="日本"), env=os.environ | {"PYTHONIOENCODING": "latin-1"}).stdout
    assert "\\u65e5\\u672c" in shown


def test_a_ctrl_c_while_the_command_loads(tmp_path):
    """A module that stands in for one of our libraries sends it, so that it lands at just that moment."""
    (tmp_path / "click.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    environ = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert cli("--version", env=environ, code=130, preexec_fn=heed_ctrl_c).stderr == ""


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background inherits that it is ignored


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    export_runs(make_runs(folder / "runs", 600), to=folder / "spans")
    return folder


def hanging_program(tmp_path, unless="false"):
    """It says when it has begun, and hands over to the real skillspec if the shell test `unless` holds."""
    real = shutil.which("skillspec")
    script = f'#!/bin/sh\nif {unless}; then exec {real} "$@"; fi\necho $$ >>{tmp_path}/begun\nexec sleep 600\n'
    (path := tmp_path / "hangs").write_text(script)
    path.chmod(0o755)
    return path


def stop_once(has_begun, arguments, number, scratch, **environ):
    scratch.mkdir()
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch), **environ},
        start_new_session=True,
        preexec_fn=heed_ctrl_c,
    )
    while not has_begun():
        assert process.poll() is None, "it ended before it could be stopped"
        time.sleep(0.001)
    # A terminal sends Ctrl-C to the workers too.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 128 + number)
    assert list(scratch.iterdir()) == []


SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)


@SIGNALS
def test_a_stopped_export_leaves_the_old_file_and_nothing_else(tmp_path, many, number):
    (out := tmp_path / "out").mkdir()
    (out / "spans").write_text("old")
    arguments = ["export", many / "runs", "--to", out / "spans", "--jobs=2"]
    stop_once(lambda: any(tmp_path.glob("tmp/*/*")), arguments, number, tmp_path / "tmp")
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("spans", "old")]


@SIGNALS
def test_a_stopped_import_leaves_only_runs(tmp_path, many, number):
    arguments = ["import", many / "spans", "--out", tmp_path / "out", "--jobs=2"]
    stop_once(lambda: any(tmp_path.glob("out/run-*")), arguments, number, tmp_path / "tmp")
    assert all(name.startswith("run-") for name in os.listdir(tmp_path / "out"))


@SIGNALS
def test_a_stopped_gate_stops_its_aligner(tmp_path, spec, number):
    run, program = decide(spec, "review this", tmp_path / "runs"), hanging_program(tmp_path, '[ "$1" = decide ]')
    begun = tmp_path / "begun"
    arguments = ["align", run, "--spec", spec]
    stop_once(
        lambda: begun.exists() and begun.read_text(), arguments, number, tmp_path / "tmp", SKILLSPEC_BIN=str(program)
    )
    state = ["ps", "-o", "stat=", "-p", begun.read_text().strip()]
    eventually(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"))


def test_a_stopped_pull_does_not_wait_for_the_backend(tmp_path, running):
    released = threading.Event()

    def hangs_on_a_trace(request):
        if "/traces/" in request.path:
            released.wait(120)
        return 200, {"services": []}

    server = running(StandIn(hangs_on_a_trace))
    arguments = ["import", "--from", server.url, "--run=a", "--out", tmp_path / "out"]
    try:
        stop_once(lambda: len(server.requests) > 1, arguments, signal.SIGTERM, tmp_path / "tmp")
    finally:
        released.set()


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setenv("SKILLSPEC_OTEL_TIMEOUT", "1s")


@pytest.mark.usefixtures("short_limit")
def test_what_a_stopped_program_started_is_stopped_too(tmp_path):
    os.mkfifo(tmp_path / "alive")
    reading_end = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(TimedOutError):
        run_program(["sh", "-c", "sleep 100 > alive; true"], cwd=str(tmp_path))
    with open(reading_end, "rb") as pipe:  # it ends once no process holds the other end
        assert select.select([pipe], [], [], 30)[0]


@pytest.mark.usefixtures("short_limit")
def test_an_aligner_that_hangs_is_stopped_and_not_tried_on_every_run(tmp_path, spec, monkeypatch):
    for _ in range(6):
        decide(spec, "review this", tmp_path / "runs")
    monkeypatch.setenv("SKILLSPEC_BIN", str(hanging_program(tmp_path, '[ "$1" = decide ]')))
    runs = cli("align", tmp_path / "runs", "--spec", spec, "--jobs=1", "--json", code=2).json["runs"]
    assert [run["reason"] for run in runs] == ["aligner_error"] * 6
    assert len((tmp_path / "begun").read_text().split()) == 3


@pytest.mark.usefixtures("short_limit")
def test_an_evaluator_that_hangs_does_not_hold_the_harness(tmp_path, spec, monkeypatch):
    monkeypatch.setenv("SKILLSPEC_BIN", str(hanging_program(tmp_path)))
    with pytest.raises(InputError, match="did not finish in 1 s"):
        Recorder().run().decide(spec, "review this")


@pytest.mark.usefixtures("short_limit")
def test_doctor_says_that_the_aligner_hangs(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILLSPEC_BIN", str(hanging_program(tmp_path)))
    assert "did not finish in 1 s" in cli("doctor").stdout


@pytest.mark.usefixtures("short_limit")
def test_a_git_that_hangs_is_stopped(tmp_path, spec, monkeypatch):
    run = decide(spec, "review this", tmp_path / "runs")
    with open(spec, "a") as file:
        file.write("tests: []\nreview_required: [changed]\n")
    (tmp_path / "bin").mkdir()
    hanging_program(tmp_path).rename(tmp_path / "bin/git")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert "git: it did not finish" in cli("align", run, "--spec", spec, "--spec-history", code=2).stderr


@pytest.mark.usefixtures("short_limit")
def test_an_import_does_not_wait_for_a_lock_without_end(tmp_path):
    export_runs(make_run(tmp_path), to=tmp_path / "spans")
    (out := tmp_path / "out").mkdir()
    with locked(str(out), 1):
        assert "kept it locked for 1 s" in cli("import", tmp_path / "spans", "--out", out, code=2).stderr
    cli("import", tmp_path / "spans", "--out", out)
