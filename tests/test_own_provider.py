"""With no provider from its host, the Recorder sends as `export` does: the same settings, and the same checks."""

import json
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from skillspec_otel import import_runs
from tests.support.command import cli, python
from tests.support.runs import make_run
from tests.support.stand_ins import StandIn

REJECTED = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
HARNESS = """
    import json
    recorder = Recorder(trace_dir=sys.argv[1])
    with recorder.run("run-1") as run:
        run.record("row")
    print(json.dumps([recorder.flush(), run.problems]), file=sys.stderr)
"""


def record(tmp_path, **environ):
    """What `flush` returned, the run's problems, and the finished process."""
    done = python(HARNESS, tmp_path / "recorded", **environ)
    return *json.loads(done.stderr.splitlines()[-1]), done


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, REJECTED), "rejected 2 spans"),
        ((200, {"partialSuccess": {"rejectedSpans": "1"}}), "rejected 1 span"),
        ((200, b"<html>Sign in", {"content-type": "text/html"}), "login page"),
        ((302, b"", {"location": "/login"}), "redirects"),
        ((401, b""), "credentials"),
        ((413, b""), "too large"),
    ],
)
def test_what_fails_an_export_fails_a_flush(tmp_path, running, answer, words):
    server = running(StandIn(lambda _: answer))
    is_flushed, problems, done = record(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=server.endpoint)
    assert not is_flushed
    assert words in problems[0]
    assert f"skillspec-otel: run run-1: {problems[0]}" in done.stderr


def test_a_loss_is_reported_to_each_recorder_once_also_in_a_worker(running):
    program = """
        import multiprocessing

        def work():
            first, second = Recorder(), Recorder()
            for recorder in first, second:
                with recorder.run() as run:
                    run.record("row")
            print(first.flush(), second.flush(), second.flush())

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    server = running(StandIn(lambda _: (200, REJECTED)))
    assert python(program, OTEL_EXPORTER_OTLP_ENDPOINT=server.endpoint).stdout == "False False True\n"


@pytest.mark.parametrize(
    "settings",
    [
        {"ENDPOINT": "{}/v1/traces", "PROTOCOL": "http/json"},
        {"ENDPOINT": "{}/otlp/", "COMPRESSION": "gzip", "HEADERS": "X-Key=a%20b"},
        {"TRACES_ENDPOINT": "{}/as-is", "TRACES_PROTOCOL": " HTTP/JSON ", "PROTOCOL": "grpc", "TIMEOUT": "30"},
    ],
)
def test_both_make_the_same_request(tmp_path, running, monkeypatch, settings):
    server = running(StandIn())
    for name, value in settings.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value.format(server.url))
    cli("export", make_run(tmp_path))
    assert record(tmp_path)[:2] == (True, [])
    shapes = {
        (request.target, *(request.headers[name] for name in ("content-type", "content-encoding", "x-key")))
        for request in server.requests
    }
    assert len(server.requests) > 1
    assert len(shapes) == 1


def test_the_recorder_takes_the_timeout_in_milliseconds(tmp_path, running):
    released = threading.Event()

    def first_request_hangs(_):
        if len(server.requests) == 1:
            released.wait(60)
        return 200, b""

    server = running(StandIn(first_request_hangs))
    try:
        environ = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "200"}
        assert record(tmp_path, **environ)[:2] == (True, [])  # taken as seconds, it would still be waiting
    finally:
        released.set()


def test_both_send_the_same_resource(tmp_path, running, monkeypatch):
    server = running(StandIn())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb,db.password=hunter2")
    cli("export", make_run(tmp_path))
    record(tmp_path)
    exported, recorded = (json.loads(server.requests[i].body)["resourceSpans"][0]["resource"] for i in (0, -1))
    assert exported == recorded
    assert "hunter2" not in json.dumps(recorded)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "x"),
    ],
)
def test_both_refuse_the_same_setting_and_the_run_is_still_on_disk(tmp_path, running, monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", (server := running(StandIn())).endpoint)
    monkeypatch.setenv(name, value)
    is_flushed, (problem,), _ = record(tmp_path)
    assert not is_flushed
    assert f"error: {problem}" in cli("export", tmp_path / "recorded", code=2).stderr
    assert problem.startswith(name)
    assert server.requests == []


def test_with_the_exporter_none_neither_sends_and_export_says_so(tmp_path, running, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", (server := running(StandIn())).endpoint)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    assert record(tmp_path)[:2] == (True, [])
    assert "nothing would be sent" in cli("export", tmp_path / "recorded", code=2).stderr
    assert "OTEL_TRACES_EXPORTER is none" in cli("doctor").stdout
    assert server.requests == []
    cli("export", tmp_path / "recorded", "--endpoint", server.endpoint)
    assert len(server.requests) == 1


def test_with_the_exporter_console_both_print_what_import_reads(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    for printed in record(tmp_path)[2].stdout, cli("export", tmp_path / "recorded").stdout:
        assert cli("show", "-", "--json", input=printed).statuses == ["complete"]


def test_json_reaches_jaeger_with_whatever_the_harness_put_on_our_spans(tmp_path, jaeger):
    program = """
        from opentelemetry import trace
        recorder = Recorder(strict=True)
        with recorder.run("as-json") as run:
            trace.get_current_span().set_attributes({"sizes": [1, 2], "ratio": float("inf"), "raw": b"\\\\xff"})
            trace.get_current_span().add_link(trace.get_current_span().get_span_context())
            run.record("row")
        assert recorder.flush()
    """
    python(program, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.endpoint, OTEL_EXPORTER_OTLP_PROTOCOL="http/json")
    assert import_runs(from_url=jaeger.url, run="as-json", out=tmp_path).ok
