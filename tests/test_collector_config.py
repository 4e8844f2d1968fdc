"""Every shipped config is valid, and carries a run. tempo.yaml and zipkin.yaml carry the corpus in other tests."""

import subprocess

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from benchmarks.inputs import make_runs
from skillspec_otel import Recorder, export_runs, import_runs
from tests.support.command import cli
from tests.support.peers import ROOT, peer
from tests.support.runs import append_rows, contents, make_run
from tests.support.servers import Collector, Jaeger, eventually, free_port, get
from tests.support.stand_ins import Tempo, relay

CONFIGS = [*(path.name for path in sorted((ROOT / "collector-config").glob("*.yaml"))), "compose/collector.yaml"]


@pytest.mark.parametrize("name", CONFIGS)
def test_it_validates(tmp_path, name):
    subprocess.run(
        [peer("otelcol"), "validate", "--config", ROOT / "collector-config" / name], check=True, cwd=tmp_path
    )


@pytest.mark.parametrize("name", ["file-archive.yaml", "tail-sampling.yaml", "prometheus.yaml"])
def test_it_starts_with_nothing_deprecated(tmp_path, running, name):
    collector = running(Collector(tmp_path, name, {"METRICS": f"127.0.0.1:{free_port()}"}))
    assert "deprecated" not in collector.log.read_text().lower()
    assert "span:" not in (ROOT / "collector-config" / name).read_text().partition("tail_sampling:")[0]


def test_a_burst_of_2000_runs_all_come_back_with_one_search(tmp_path, running):
    runs = make_runs(tmp_path / "runs", 2000)
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory"))
    collector = running(Collector(tmp_path, "jaeger.yaml", {"JAEGER_OTLP": jaeger.grpc}))
    cli("export", runs, "--endpoint", collector.endpoint)
    collector.stop()  # which drains its queue
    result = cli("import", "--from", jaeger.url, "--since=1h", "--out", tmp_path / "out", "--json")
    assert result.statuses == ["complete"] * 2000
    for run in runs.iterdir():
        assert contents(tmp_path / "out" / run.name, derived=False) == contents(run, derived=False)


def host_provider(endpoint):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{endpoint}/v1/traces")))
    return provider


def test_the_archive_keeps_runs_only_and_outlives_a_restart(tmp_path, running):
    (archive := tmp_path / "archive").mkdir()
    collector = running(Collector(tmp_path, "file-archive.yaml", {"ARCHIVE_DIR": str(archive)}))
    for run_id in "before", "after":
        export_runs(make_run(tmp_path / "runs", run_id), endpoint=collector.endpoint)
        host_provider(collector.endpoint).get_tracer("host").start_span("somebody else").end()
        collector.stop()
        collector.start()
    assert [run.status for run in import_runs(archive, out=tmp_path / "out").runs] == ["complete"] * 2
    assert "somebody else" not in (archive / "spans.jsonl").read_text()


def test_the_durable_queue_outlives_a_kill_during_an_outage(tmp_path, running):
    (jaeger := running(Jaeger(tmp_path / "jaeger"))).stop()
    collector = running(Collector(tmp_path, "durable-queue.yaml", {"JAEGER_OTLP": jaeger.grpc}))
    export_runs(make_run(tmp_path), endpoint=collector.endpoint)
    collector.stop(kill=True)
    jaeger.start()
    collector.start()
    assert import_runs(from_url=jaeger.url, run="run-1", wait=60, out=tmp_path / "out").ok


def test_tail_sampling_keeps_a_run_whose_trace_was_already_dropped(tmp_path, jaeger, running):
    env = {"JAEGER_OTLP": jaeger.grpc, "DECISION_WAIT": "100ms", "SAMPLING_PERCENT": "0"}
    provider = host_provider(running(Collector(tmp_path, "tail-sampling.yaml", env)).endpoint)
    tracer = provider.get_tracer("host")

    def stored(span):
        return relay(f"{jaeger.url}/api/v3/traces/{span.get_span_context().trace_id:032x}")[0] == 200

    with tracer.start_as_current_span("request") as request:
        tracer.start_span("early").end()
        with pytest.raises(KeyError), tracer.start_as_current_span("failing", context={}) as failing:
            raise KeyError
        eventually(lambda: stored(failing))
        assert not stored(request)
        with Recorder(tracer_provider=provider, strict=True).run("sampled-out") as run:
            run.record("final_response_sent")
    assert import_runs(from_url=jaeger.url, run="sampled-out", wait=30, out=tmp_path / "out").ok


def test_prometheus_counts_add_up(tmp_path, jaeger, running):
    address = f"127.0.0.1:{free_port()}"
    collector = running(Collector(tmp_path, "prometheus.yaml", {"JAEGER_OTLP": jaeger.grpc, "METRICS": address}))
    for number in range(3):
        append_rows(run := make_run(tmp_path, f"counted-{number}"), *[{"event": "forbid_violated"}] * number)
        export_runs(run, endpoint=collector.endpoint, verify=jaeger.url)
    lines = get(f"http://{address}/metrics").decode().splitlines()
    assert [line[-2:] for line in lines if line.startswith("skillspec_runs_total") and 'route="read"' in line] == [" 3"]
    (violations,) = (line for line in lines if line.startswith("skillspec_violations_total"))
    assert ('skillspec_skill_id="test.skill"' in violations, violations[-2:]) == (True, " 3")


def test_the_compose_collector_feeds_both_backends(tmp_path, jaeger, running):
    tempo = running(Tempo())
    collector = running(
        Collector(tmp_path, "compose/collector.yaml", {"JAEGER_OTLP": jaeger.grpc, "TEMPO_OTLP": tempo.endpoint})
    )
    export_runs(make_run(tmp_path, "composed"), endpoint=collector.endpoint)
    for name, backend in ("jaeger", jaeger), ("tempo", tempo):
        assert import_runs(from_url=backend.url, run="composed", wait=30, out=tmp_path / name).ok
