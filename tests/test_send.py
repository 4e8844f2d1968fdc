"""What counts as delivered, and what goes to which server."""

import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, repeat

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from skillspec_otel import BackendError, export_runs, import_runs
from skillspec_otel.backends import retry
from skillspec_otel.backends.settings import send_settings
from skillspec_otel.model.errors import RejectedError
from tests.support.command import cli
from tests.support.peers import peer
from tests.support.runs import make_run
from tests.support.servers import Collector, forwarding_to, free_port
from tests.support.stand_ins import StandIn, relay

REJECTED = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
PROTOBUF = {"content-type": "application/x-protobuf"}
WARNED = service.ExportTraceServiceResponse(partial_success={"error_message": "just a warning"})


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_each_protocol_reaches_jaeger_compressed(tmp_path, jaeger, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{jaeger.grpc}" if protocol == "grpc" else jaeger.endpoint
    )
    assert (
        "1 of 1 run as sent"
        in cli("export", make_run(tmp_path, protocol.replace("/", "-")), "--verify", jaeger.url).stderr
    )


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, REJECTED.SerializeToString()), "rejected 2 spans: too old"),
        ((200, {"partialSuccess": {"rejectedSpans": "1"}}), "rejected 1 span"),
        ((200, b"<!doctype html><form>Sign in"), "login page"),
        ((200, b"\n<html><title>Acme SSO</title>"), "login page: Acme SSO"),
        ((200, b"Please sign in"), "Please sign in"),
        ((200, {"error": "quota used up"}), "quota used up"),
        ((202, {"message": "Unauthorized"}), "Unauthorized"),
        ((200, {"success": False}), "with an error"),
        ((422, {"detail": "no such team"}), "no such team"),
        ((415, b""), "--protocol http/protobuf"),
        ((400, Status(code=3, message="bad id").SerializeToString(), PROTOBUF), "HTTP 400: bad id."),
        ((302, b"", {"location": "/login"}), "redirects"),
        ((307, b"", {"location": "/v2/traces"}), "redirects"),
        ((401, b""), "credentials"),
        ((500, b"broken"), "HTTP 500: broken"),
    ],
)
def test_what_the_stock_exporters_call_success_is_a_failure(tmp_path, running, answer, words):
    server = running(StandIn(lambda _: answer))
    result = cli("export", make_run(tmp_path, "run-17"), "--endpoint", server.endpoint, "--json", code=4)
    assert words in result.stderr
    assert "run-17" in result.stderr
    assert result.statuses == ["failed"]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "answer",
    [
        (200, WARNED.SerializeToString()),
        (202, b"Accepted"),
        (204, b""),
        (200, b"", {"content-type": "text/html"}),
        (200, b"OK", {"content-type": "text/html"}),
        (201, b"Created 6 spans, 0 errors"),
        *((200, text) for text in (b"null", b"[]", b"true", b'"ok"', b"{}", b'{"partialSuccess":null}')),
        (200, {"status": "ok", "errors": [], "success": True}),
    ],
)
def test_a_harmless_answer_is_no_failure(tmp_path, running, answer):
    assert export_runs(make_run(tmp_path), endpoint=running(StandIn(lambda _: answer)).endpoint).ok


def test_a_span_that_is_too_large_is_refused_in_the_servers_words(tmp_path, running):
    server = running(StandIn(lambda _: (413, b"at most 10 bytes")))
    assert "at most 10 bytes" in cli("export", make_run(tmp_path), "--endpoint", server.endpoint, code=4).stderr


@pytest.mark.parametrize("command", [["export", "RUN"], ["evaluate", "run-1", "a/v1", "1", "--target=1"], ["doctor"]])
def test_a_header_on_the_command_line_is_sent_and_beats_the_variable(tmp_path, running, monkeypatch, command):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=old,x-other=kept")
    monkeypatch.setenv("SKILLSPEC_OTEL_TOKEN", "for-a-query-api")
    server, run = running(StandIn()), make_run(tmp_path)
    cli(*(run if word == "RUN" else word for word in command), "--endpoint", server.url, "--header=X-Key: new")
    assert [server.requests[0].headers[name] for name in ("x-key", "x-other", "authorization")] == ["new", "kept", None]


def test_two_servers_never_get_each_others_headers(tmp_path, jaeger, running):
    taking, giving = running(StandIn()), running(StandIn(lambda request: relay(jaeger.url + request.target)))
    servers = ["--endpoint", taking.url, "--verify", giving.url, "--wait=0s"]
    cli("export", make_run(tmp_path, "apart"), *servers, "--header=x-read=r", "--otlp-header=x-write=w", code=3)
    assert {(r.headers["x-read"], r.headers["x-write"]) for r in taking.requests} == {(None, "w")}
    assert {(r.headers["x-read"], r.headers["x-write"]) for r in giving.requests} == {("r", None)}


def test_it_backs_off_and_obeys_retry_after(tmp_path, running, monkeypatch):
    waits = []
    monkeypatch.setattr(retry.time, "sleep", waits.append)
    answers = iter([(503, b""), (502, b""), (429, b"", {"retry-after": 45}), (200, b"")])
    assert export_runs(make_run(tmp_path), endpoint=running(StandIn(lambda _: next(answers))).endpoint).ok
    assert waits[0] < waits[1] < waits[2] == 45


def test_an_outage_names_every_run_that_did_not_go(tmp_path, running):
    for number in range(120):
        make_run(tmp_path, f"run-{number:03}")
    answers = chain([(200, b"")], repeat((404, b"")))
    with pytest.raises(BackendError) as raised:
        export_runs(tmp_path, endpoint=running(StandIn(lambda _: next(answers))).endpoint)
    # The seals of the last two in the first request were waiting for their neighbours.
    assert [run.status for run in raised.value.report.runs] == ["complete"] * 48 + ["failed"] * 72


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_request_that_is_too_large_is_halved(tmp_path, jaeger, running, protocol):
    limits = {"http": {"max_request_body_size": 300_000}, "grpc": {"max_recv_msg_size_mib": 1}}
    collector = running(Collector(tmp_path, exporters=forwarding_to(jaeger), receiver=limits))
    run = make_run(tmp_path, f"large-{protocol[:4]}", rows=[{"event": "e", "message": "x" * 2000}] * 1000)
    endpoint = f"http://{collector.grpc}" if protocol == "grpc" else collector.endpoint
    assert export_runs(run, endpoint=endpoint, protocol=protocol, verify=jaeger.url).ok


@contextmanager
def grpc_server(export):
    handler = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    name = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(name, handler)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(0)


def test_grpc_retry_info_headers_and_partial_success(tmp_path, monkeypatch):
    calls, waits = [], []
    monkeypatch.setattr(retry.time, "sleep", waits.append)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=a%20b")

    def export(_, context):
        calls.append(dict(context.invocation_metadata())["x-key"])
        if len(calls) == 1:
            context.set_trailing_metadata(
                [("google.rpc.retryinfo-bin", RetryInfo(retry_delay={"seconds": 7}).SerializeToString())]
            )
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "slow down")
        return REJECTED.SerializeToString()

    with grpc_server(export) as address, pytest.raises(BackendError, match="rejected 2 spans"):
        export_runs(make_run(tmp_path), endpoint=f"http://{address}", protocol="grpc")
    assert (calls, waits) == (["a b", "a b"], [7])


def test_throttling_with_no_retry_info_is_retried_whole_and_quoted(tmp_path, monkeypatch):
    sizes, run = [], make_run(tmp_path)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_INSECURE", "true")

    def export(body, context):
        sizes.append(len(body))
        if len(sizes) != 3:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "RATE_LIMITED: ingestion rate limit exceeded")
        return b""

    with grpc_server(export) as address:
        assert export_runs(run, endpoint=f"dns:///{address}", protocol="grpc").ok
        with pytest.raises(BackendError, match="RATE_LIMITED") as raised:
            export_runs(run, endpoint=address, protocol="grpc", deadline=1)
    assert len(set(sizes)) == 1
    assert not isinstance(raised.value, RejectedError)  # which --follow would not send again


@pytest.fixture
def certificate(tmp_path):
    """Self-signed, so it serves as the CA, the server's and the client's."""
    files = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [
        peer("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-out",
        files[0],
        "-keyout",
        files[1],
    ]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_private_ca_and_a_client_certificate(tmp_path, jaeger, running, monkeypatch, certificate, protocol):
    tls = {"tls": {"cert_file": certificate[0], "key_file": certificate[1], "client_ca_file": certificate[0]}}
    collector = running(Collector(tmp_path, exporters=forwarding_to(jaeger), receiver={"http": tls, "grpc": tls}))
    endpoint = collector.grpc if protocol == "grpc" else collector.endpoint.replace("http", "https")
    command = ["export", make_run(tmp_path, f"tls-{protocol[:4]}"), "--endpoint", endpoint, "--protocol", protocol]
    cli(*command, code=4)
    for name, file in ("CERTIFICATE", 0), ("CLIENT_CERTIFICATE", 0), ("TRACES_CLIENT_KEY", 1):
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", certificate[file])
    cli(*command, "--verify", jaeger.url)


def test_a_private_ca_for_queries(tmp_path, jaeger, running, certificate):
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
    proxy = running(StandIn(lambda request: relay(jaeger.url + request.target), tls=tls))
    export_runs(make_run(tmp_path, "behind-tls"), endpoint=jaeger.endpoint)
    with pytest.raises(BackendError, match="--ca-cert"):
        import_runs(from_url=proxy.url, run="behind-tls", out=tmp_path / "out")
    assert import_runs(from_url=proxy.url, run="behind-tls", out=tmp_path / "out", ca_cert=certificate[0]).ok


def test_a_proxy_from_the_environment(tmp_path, running, monkeypatch):
    monkeypatch.setenv("http_proxy", (proxy := running(StandIn())).url)
    monkeypatch.setenv("no_proxy", "")
    export_runs(make_run(tmp_path), endpoint=(endpoint := f"http://127.0.0.1:{free_port()}"))
    assert proxy.requests[0].target == f"{endpoint}/v1/traces"


def test_verify_fails_when_the_backend_swallows_spans(tmp_path, jaeger, running):
    command = ["export", make_run(tmp_path, "swallowed"), "--endpoint", running(StandIn()).endpoint]
    assert cli(*command, "--verify", jaeger.url, "--wait=0s", "--json", code=3).statuses == ["incomplete"]


@pytest.mark.parametrize(
    ("environ", "url", "timeout_s"),
    [
        ({}, "http://localhost:4318/v1/traces", 10),
        ({"ENDPOINT": "https://h/otlp/", "TIMEOUT": "2500"}, "https://h/otlp/v1/traces", 2.5),
        ({"ENDPOINT": "https://h", "TRACES_ENDPOINT": "https://t/as-is", "TIMEOUT": "30"}, "https://t/as-is", 30),
        ({"PROTOCOL": "grpc"}, "http://localhost:4317", 10),
        ({"PROTOCOL": "grpc", "ENDPOINT": "dns:///h:4317"}, "https://h:4317", 10),
        ({"PROTOCOL": "grpc", "ENDPOINT": "dns:h:4317", "INSECURE": "true"}, "http://h:4317", 10),
        ({"ENDPOINT": "dns:4318"}, "http://dns:4318/v1/traces", 10),
        ({"PROTOCOL": "grpc", "ENDPOINT": "h:4317"}, "https://h:4317", 10),
        ({"PROTOCOL": "grpc", "ENDPOINT": "h:4317", "INSECURE": "true"}, "http://h:4317", 10),
    ],
)
def test_settings(environ, url, timeout_s):
    target = send_settings({f"OTEL_EXPORTER_OTLP_{name}": value for name, value in environ.items()}).target
    assert (target.url, target.timeout_s) == (url, timeout_s)
