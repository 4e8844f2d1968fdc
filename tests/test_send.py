"""`export` believes only a clear yes."""

import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from skillspec_otel import BackendError, export_runs, import_runs
from skillspec_otel.backends import retry
from skillspec_otel.backends.settings import send_settings
from tests.support.command import cli
from tests.support.peers import peer
from tests.support.runs import make_run
from tests.support.servers import Collector, forwarding_to, free_port
from tests.support.stand_ins import StandIn, relay

REJECTED = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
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
        ((200, b"", {"content-type": "text/html"}), "login page"),
        ((200, b"Please sign in"), "login page"),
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


def test_a_warning_is_no_failure(tmp_path, running):
    assert export_runs(
        make_run(tmp_path), endpoint=running(StandIn(lambda _: (200, WARNED.SerializeToString()))).endpoint
    ).ok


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

    handler = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    name = "opentelemetry.proto.collector.trace.v1.TraceService"
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(name, handler)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with pytest.raises(BackendError, match="rejected 2 spans"):
        export_runs(make_run(tmp_path), endpoint=f"http://127.0.0.1:{port}", protocol="grpc")
    server.stop(0)
    assert (calls, waits) == (["a b", "a b"], [7])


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
        ({"PROTOCOL": "grpc", "ENDPOINT": "h:4317"}, "https://h:4317", 10),
        ({"PROTOCOL": "grpc", "ENDPOINT": "h:4317", "INSECURE": "true"}, "http://h:4317", 10),
    ],
)
def test_settings(environ, url, timeout_s):
    target = send_settings({f"OTEL_EXPORTER_OTLP_{name}": value for name, value in environ.items()}).target
    assert (target.url, target.timeout_s) == (url, timeout_s)
