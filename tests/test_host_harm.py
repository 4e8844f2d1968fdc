"""Recording never hangs its host, changes what it does, or loses a run that it has finished."""

import asyncio
import contextlib
import inspect
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillspec_otel import InputError, Recorder, current_run, import_runs
from skillspec_otel.testing import Capture
from skillspec_otel.wire.encoder import Encoder
from tests.support.command import cli, python
from tests.support.hosts import Host, lines
from tests.support.runs import contents
from tests.support.stand_ins import StandIn


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def interrupt_encoding(monkeypatch, method, interruption):
    """Once, while the run's lock is held, as a finaliser or a signal handler can."""
    original = getattr(Encoder, method)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(Encoder, method, original)
        interruption()
        return original(*arguments, **options)

    monkeypatch.setattr(Encoder, method, interrupted)


def test_a_record_within_a_record_comes_straight_after_it(host, monkeypatch):
    def within():
        run.observe("note", "second")
        run.record("row")
        assert not recorder.flush()

    recorder = host.recorder()
    with recorder.run() as run:
        interrupt_encoding(monkeypatch, "encode_item", within)
        run.observe("note", "first")
        run.observe("note", "third")
    (back,) = host.back()
    assert [item["subject"]["id"] for item in lines(back)[1:]] == ["first", "second", "third"]
    assert (back.status, back.records["ledger"]) == ("complete", 1)


def test_real_finalisers_and_signals_lose_nothing(tmp_path):
    program = """
        import gc, signal, time
        from pathlib import Path
        recorder, signals = Recorder(trace_dir=sys.argv[1], send="direct"), []
        @recorder.step("model.invoke", "m")
        def stream():
            yield from "ab"
        gc.set_threshold(50)
        with recorder.run("r") as run:
            signal.signal(signal.SIGALRM, lambda *_: signals.append(run.record("alarm")))
            signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
            for _ in range(500):
                ring = [stream()]
                next(ring[0]), ring.append(ring)
                run.record("note")
            signal.setitimer(signal.ITIMER_REAL, 0)
            del ring
            # A collection does nothing while the sending thread is in one of its own.
            give_up_at = time.monotonic() + 30
            while Path(run.path, "rsi.jsonl").read_text().count("\\n") <= 500 and time.monotonic() < give_up_at:
                gc.collect(), time.sleep(0.01)
        print(len(signals))
    """
    with StandIn() as backend:
        signals = int(python(program, tmp_path / "runs", OTEL_EXPORTER_OTLP_ENDPOINT=backend.endpoint).stdout)
    (back,) = runs_sent_to(backend, tmp_path)
    assert (back.status, back.records) == ("complete", {"ledger": 500 + signals, "rsi": 501})


@pytest.mark.parametrize("stream", ["decorated", "with_a_block"])
def test_a_finaliser_within_the_hosts_own_set_of_a_context_variable(tmp_path, stream):
    program = """
        import contextvars, gc
        recorder, own = Recorder(trace_dir=sys.argv[1], send="never"), contextvars.ContextVar("own")
        @recorder.step("model.invoke", "m")
        def decorated():
            yield
        def with_a_block():
            with run.step("model.invoke", "m"):
                yield
        with recorder.run("r") as run:
            for number in range(200):
                gc.disable()
                ring = [globals()[sys.argv[2]]()]
                next(ring[0]), ring.append(ring)
                del ring
                # One of the objects that `set` makes starts the collection.
                gc.set_threshold(gc.get_count()[0] + number % 5)
                gc.enable()
                own.set(number)
                gc.collect(0)
                assert contextvars.copy_context()[own] == number and current_run() is run
    """
    python(program, tmp_path, stream, PYTHONMALLOC="debug")
    assert (tmp_path / "r/rsi.jsonl").read_text().count("\n") == 201


def runs_sent_to(backend, folder):
    for number, request in enumerate(backend.requests):
        (folder / f"{number}.pb").write_bytes(request.body)
    return import_runs(list(folder.glob("*.pb")), out=folder / "back").runs


@pytest.mark.parametrize("method", ["encode", "encode_item", "seal"])
@pytest.mark.parametrize("has_trace_dir", [True, False])
def test_ctrl_c_within_a_record_is_mended_from_the_trace_dir_and_never_passes_without(
    host, monkeypatch, method, has_trace_dir
):
    with host.recorder(trace_dir=host.folder / "runs" if has_trace_dir else None).run("r") as run:
        interrupt_encoding(monkeypatch, method, lambda: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt), run.phase("a"):
            run.observe("note", "a")
        run.record("after")
    (back,) = host.back()
    assert (back.status, bool(run.problems)) == (("complete", False) if has_trace_dir else ("open", True))
    if has_trace_dir:
        assert contents(back.path) == contents(run.path)


def test_flush_sends_the_rows_that_were_held_back(host):
    recorder = host.recorder()
    with recorder.run() as run:
        for event in "first", "second", "third":
            run.record(event)
        assert recorder.flush()
        assert host.back()[0].records["ledger"] == 3


ON_SIGTERM = {
    "no handler": ("", -signal.SIGTERM),
    "a handler that exits": ("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))", 7),
    "a handler that passes it on": ("old = signal.signal(signal.SIGTERM, lambda *a: (old(*a), os._exit(8)))", 8),
}
SDK_WITH_A_SLOW_QUEUE = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
"""


@pytest.mark.parametrize("provider", ["", SDK_WITH_A_SLOW_QUEUE], ids=["own", "sdk"])
@pytest.mark.parametrize("case", ON_SIGTERM)
def test_a_finished_run_survives_sigterm_and_the_host_ends_as_it_would(tmp_path, case, provider):
    handler, code = ON_SIGTERM[case]
    program = (
        f"import signal\n{provider}\nrecorder = Recorder()\n{handler}\nwith recorder.run() as run: run.record('a')\n"
    )
    with StandIn() as backend:
        python(
            program + "signal.raise_signal(signal.SIGTERM)",
            code=code,
            OTEL_EXPORTER_OTLP_ENDPOINT=backend.endpoint,
            PYTHONWARNINGS="",
        )
    assert [run.status for run in runs_sent_to(backend, tmp_path)] == ["complete"]


def test_a_hosts_own_handler_of_sigterm_stays():
    program = """
        import signal
        signal.signal(signal.SIGTERM, print)
        Recorder()
        assert signal.getsignal(signal.SIGTERM) is print
    """
    python(program)


def talker(log):
    try:
        while True:
            try:
                log.append((yield len(log)))
            except ValueError:
                log.append("rolled back")
            if len(log) > 3:
                return "done"
    finally:
        log.append("closed")


async def async_talker(log):
    try:
        while len(log) <= 3:
            try:
                log.append((yield len(log)))
            except ValueError:
                log.append("rolled back")
    finally:
        await asyncio.sleep(0)
        log.append("closed")


async def outcomes_of(function, moves):
    generator, outcomes = function(log := []), []
    for name, *arguments in [*moves, ["close"]]:
        try:
            result = getattr(generator, f"a{name}" if inspect.isasyncgen(generator) else name)(*arguments)
            outcomes.append(await result if inspect.isasyncgen(generator) else result)
        except Exception as error:
            outcomes.append(repr(error))
    return outcomes, log


MOVES = st.lists(
    st.sampled_from([["send", None], ["send", 1], ["throw", ValueError], ["throw", KeyError], ["close"]]), max_size=6
)


@given(st.sampled_from([talker, async_talker]), MOVES)
def test_a_decorated_generator_behaves_as_the_plain_one(tmp_path_factory, function, moves):
    recorder = Host(tmp_path_factory.getbasetemp()).recorder()
    decorated = recorder.step("tool.call", "db")(function)
    with recorder.run():
        assert asyncio.run(outcomes_of(decorated, moves)) == asyncio.run(outcomes_of(function, moves))


def test_an_async_generator_that_is_left_open_is_closed_once_by_the_loop(host, caplog):
    async def main():
        left_open.append(recorder.step("tool.call", "db")(async_talker)(log))
        await anext(left_open[0])

    recorder, log, left_open = host.recorder(), [], []
    with recorder.run():
        asyncio.run(main())
    assert (log, caplog.text) == (["closed"], "")


def test_a_generator_is_the_parent_of_its_own_work_and_not_of_its_callers(host):
    recorder = host.recorder()

    @recorder.step("model.invoke", "m")
    def stream():
        yield current_run().observe("prompt.apply", "inside")

    with recorder.run() as run:
        for _ in stream():
            run.observe("note", "outside")
    _, inside, outside, model = lines(host.back()[0])
    assert (inside["parent_id"], outside.get("parent_id")) == (model["item_id"], None)


def test_work_after_its_block_is_recorded_within_resume_and_warned_of_without(host, caplog):
    recorder = host.recorder()
    lookup = recorder.step("tool.call", "late-lookup")(lambda: None)
    with recorder.run() as run:
        pass
    lookup()
    assert "late-lookup ran outside any run" in caplog.text

    def in_another_thread():
        with run.resume():
            lookup()

    with ThreadPoolExecutor() as pool:
        pool.submit(in_another_thread).result()
    (back,) = host.back()
    assert (back.status, [item["kind"] for item in lines(back)[1:]]) == ("complete", ["tool.call"])


@pytest.mark.parametrize("failing", ["TracerProvider.get_tracer", "Tracer.start_span", "Span.end"])
def test_the_trace_dir_is_whole_whatever_the_hosts_tracer_raises(host, monkeypatch, failing):
    monkeypatch.setattr(f"opentelemetry.sdk.trace.{failing}", lambda *_, **__: 1 / 0)
    recorder = host.recorder(trace_dir=host.folder / "runs")
    with recorder.run() as run, run.phase("a"), run.step("tool.call", "b"):
        pass
    assert not recorder.flush()
    (sent,) = cli("export", run.path, "--to", host.folder / "spans", "--json").json["runs"]
    assert (sent["status"], sent["records"]) == ("complete", {"ledger": 2, "rsi": 2})


def test_recording_to_disk_only(host):
    with host.recorder(trace_dir=host.folder / "runs", send="never").run() as run:
        run.record("a")
    assert (host.spans(), cli("show", run.path, "--json").statuses) == ((), ["complete"])
    with pytest.raises(InputError, match="with a trace_dir"):
        Recorder(send="never")


def test_a_crash_a_parent_and_a_models_fields_are_recorded(tmp_path):
    class Usage:
        def model_dump(self):
            return {"input_tokens": 5}

    capture = Capture(tmp_path)
    recorder = capture.recorder()
    with (
        contextlib.suppress(KeyError),
        recorder.run("a") as run,
        run.step("tool.call", "ask") as step,
        recorder.run("b") as sub,
    ):
        sub.observe("model.invoke", "m", data={"usage": Usage()})
        raise KeyError("a secret")
    boss, helper = capture.runs()
    assert (helper.header["parent_trace_id"], helper.header["parent_item_id"]) == ("a", step.id)
    assert helper.items[0]["data"] == {"usage": {"input_tokens": 5}}
    assert [(item["kind"], item["error_type"]) for item in boss.items] == [
        ("tool.call", "KeyError"),
        ("run", "KeyError"),
    ]
