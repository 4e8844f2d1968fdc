"""Pulling from Jaeger and Zipkin, and the Collector configs in front of them."""

import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from skillspec_otel import export_runs, import_runs
from skillspec_otel.backends import searching
from skillspec_otel.wire.identity import trace_id_of
from tests.support.command import cli
from tests.support.hosts import Host
from tests.support.peers import shared
from tests.support.runs import contents, corpus_runs, make_run
from tests.support.servers import Collector, Jaeger, eventually, forwarding_to, free_port, get, transform
from tests.support.spans import assert_corpus_is_in, exported, imported
from tests.support.stand_ins import StandIn, relay


def corpus_ids():
    return [run.name for run in corpus_runs()]


def pull_corpus(url, out, **options):
    assert import_runs(from_url=url, out=out, **options).ok
    assert_corpus_is_in(out)


@pytest.mark.parametrize("storage", ["memory", "badger"])
def test_jaeger_by_both_apis_raw_and_not(tmp_path, running, storage):
    jaeger = running(Jaeger(tmp_path / "jaeger", storage))
    export_runs(shared("corpus"), endpoint=jaeger.endpoint, verify=jaeger.url)
    old_only = running(StandIn(lambda r: (404, b"") if "/v3/" in r.path else relay(jaeger.url + r.target)))
    v3_only = running(StandIn(lambda r: relay(jaeger.url + r.target) if "/v3/" in r.path else (200, b"<html>")))
    for name, server in ("both", jaeger), ("old", old_only), ("v3", v3_only):
        pull_corpus(server.url, tmp_path / f"{name}-run", run=corpus_ids())
        pull_corpus(server.url, tmp_path / f"{name}-search", until="2030-01-01")
    for number, api in enumerate(["/api/v3/traces/{}", "/api/traces/{}"]):  # last, since these change the memory store
        (saved := tmp_path / f"saved{number}").mkdir()
        for run_id in corpus_ids():
            (saved / run_id).write_bytes(get(jaeger.url + api.format(trace_id_of(run_id))))
        import_runs(saved, out=tmp_path / f"adjusted{number}")
        assert_corpus_is_in(tmp_path / f"adjusted{number}")


def test_zipkin(tmp_path, zipkin):
    export_runs(shared("corpus"), endpoint=zipkin.endpoint, verify=zipkin.url)
    pull_corpus(zipkin.url, tmp_path / "by-id", run=corpus_ids())
    receipts = (tmp_path / "by-id").glob("*/otel-receipt.json")
    assert {name for path in receipts for name in json.loads(path.read_text())["resource"]} == {"service.name"}
    import_runs(
        from_url=zipkin.url, since="2026-01-01", until="2030-01-01", service="SkillSpec", out=tmp_path / "found"
    )
    assert_corpus_is_in(tmp_path / "found")


def test_jaegers_limit_is_raised_or_lowered_as_needed(tmp_path, running, monkeypatch):
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory", most_traces=100))
    for number in range(30):
        make_run(tmp_path / "runs", f"run-{number}")
    export_runs(tmp_path / "runs", endpoint=jaeger.endpoint)
    for first_limit in 5000, 10:
        monkeypatch.setattr(searching, "_FIRST_LIMIT", first_limit)
        assert len(import_runs(from_url=jaeger.url, since="2026-01-01", out=tmp_path / str(first_limit)).runs) == 30


@pytest.fixture
def cutting(tmp_path, jaeger, running):
    def endpoint(limit):
        cuts = transform(f"truncate_all(span.attributes, {limit})", f"truncate_all(spanevent.attributes, {limit})")
        return running(Collector(tmp_path / str(limit), processors=cuts, exporters=forwarding_to(jaeger))).endpoint

    return endpoint


def test_a_collector_that_cuts_strings_at_our_own_limit_does_no_harm(tmp_path, jaeger, cutting):
    export_runs(shared("corpus"), endpoint=cutting(2048))
    pull_corpus(jaeger.url, tmp_path / "out", run=corpus_ids(), wait=30)


def test_a_collector_that_cuts_strings_shorter_is_named(tmp_path, jaeger, cutting):
    run, short = make_run(tmp_path, "long-task", task="word " * 2000), cutting(1024)
    said = cli("export", run, "--endpoint", short, "--verify", jaeger.url, "--wait=2s", code=3).stderr
    assert "cut at 1,024 bytes" in said
    assert "cut at 1,024 bytes" in cli("doctor", "--endpoint", short, "--from", jaeger.url, code=1).stdout


@pytest.mark.parametrize(
    ("processors", "code", "words"),
    [
        ({}, 0, "128 events on a span arrive whole"),
        ({"filter": {"trace_conditions": ['spanevent.name != ""']}}, 1, "--profile attributes"),
        (
            {
                "tail_sampling": {
                    "decision_wait": "100ms",
                    "policies": [{"name": "p", "type": "probabilistic", "probabilistic": {"sampling_percentage": 50}}],
                }
            },
            1,
            "tail-sampling.yaml",
        ),
        ({"filter": {"trace_conditions": ['span.start_time < Now() - Duration("1h")']}}, 0, "--restamp"),
        ({"filter": {"trace_conditions": ['span.name != ""']}}, 1, "nothing arrived"),
    ],
)
def test_doctor_names_what_a_path_does(tmp_path, jaeger, running, processors, code, words):
    collector = running(Collector(tmp_path, processors=processors, exporters=forwarding_to(jaeger)))
    assert words in cli("doctor", "--endpoint", collector.endpoint, "--from", jaeger.url, "--wait=4s", code=code).stdout


def test_doctors_probes_are_never_imported_as_runs(tmp_path, running):
    jaeger = running(Jaeger(tmp_path, "memory"))
    cli("doctor", "--endpoint", jaeger.endpoint, "--from", jaeger.url)
    assert cli("import", "--from", jaeger.url, "--since=1h", "--out", tmp_path / "out", "--json", code=3).statuses == []


def test_doctor_shows_settings_and_no_secret(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://me:hunter2@127.0.0.1:1/base")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hunter2")
    monkeypatch.setenv("SKILLSPEC_BIN", "/nowhere")
    shown = cli("doctor").stdout
    assert "https://127.0.0.1:1/base/v1/traces" in shown
    assert "cargo install skillspec" in shown
    assert "hunter2" not in shown


def test_the_attributes_profile_survives_a_backend_without_events(tmp_path, jaeger, running):
    dropping = {"filter": {"trace_conditions": ['spanevent.name != ""']}}
    collector = running(Collector(tmp_path, processors=dropping, exporters=forwarding_to(jaeger)))
    run = make_run(tmp_path, "no-events")
    said = cli("export", run, "--endpoint", collector.endpoint, "--verify", jaeger.url, "--wait=2s", code=3).stderr
    assert "--profile attributes" in said
    cli("export", run, "--endpoint", collector.endpoint, "--verify", jaeger.url, "--profile=attributes")


def test_restamp_makes_an_old_run_searchable(tmp_path, jaeger):
    run = make_run(tmp_path, "old-run")
    export_runs(run, endpoint=jaeger.endpoint, restamp=True)
    import_runs(from_url=jaeger.url, since="15m", skill="test.skill", out=tmp_path / "out")
    assert contents(tmp_path / "out" / "old-run", derived=False) == contents(run, derived=False)


@pytest.mark.parametrize("origin", ["file", "jaeger"])
def test_filters_choose_whole_runs(tmp_path, running, monkeypatch, origin):
    jaeger = running(Jaeger(tmp_path / "jaeger")) if origin == "jaeger" else None
    for name, commit, time_ms in ("early", "c1", 1_780_000_000_000), ("late", "c2", 1_790_000_000_000):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"vcs.commit={commit},service.name=svc-{name}")
        run = make_run(tmp_path / "runs", name, time_ms=time_ms, rows=[{"event": "e", "at_unix_ms": time_ms + 10**9}])
        export_runs(run, **({"endpoint": jaeger.endpoint} if jaeger else {"to": tmp_path / "spans" / name}))
    source = ["--from", jaeger.url] if jaeger else [tmp_path / "spans"]

    def chosen(*filters):
        found = cli(
            "import", *source, "--since=2026-01-01", *filters, "--out", tmp_path / "out", "--json", code=None
        ).json
        assert all(run["status"] == "complete" for run in found["runs"])
        return [run["run_id"] for run in found["runs"]]

    assert chosen("--skill=test.skill") == ["early", "late"]
    assert chosen("--skill=other") == []
    assert chosen("--where=vcs.commit=c1") == chosen("--service=svc-early") == chosen("--until=2026-06-01") == ["early"]
    assert chosen("--since=2026-09-30") == chosen("--trace", trace_id_of("late").upper()) == ["late"]
    assert json.loads((tmp_path / "out/late/otel-receipt.json").read_text())["resource"]["vcs.commit"] == "c2"


def test_a_run_that_lost_its_skill_is_not_filtered_away(tmp_path):
    seal_only = exported(make_run(tmp_path))[-1:]
    assert [run.status for run in imported(seal_only, tmp_path / "out", skill="test.skill").runs] == ["incomplete"]


def test_wait_polls_until_the_run_is_whole(tmp_path, jaeger, running):
    watched = running(StandIn(lambda request: relay(jaeger.url + request.target)))
    with ThreadPoolExecutor() as threads:
        pulled = threads.submit(import_runs, from_url=watched.url, run="awaited", wait=60, out=tmp_path / "out")
        eventually(lambda: sum("/traces/" in request.path for request in watched.requests) > 1)
        export_runs(make_run(tmp_path, "awaited"), endpoint=jaeger.endpoint)
    assert pulled.result().ok


@pytest.mark.parametrize(
    ("given", "header", "value"),
    [
        (["--token=hunter2"], "authorization", "Bearer hunter2"),
        (["--user=me:hunter2"], "authorization", "Basic " + base64.b64encode(b"me:hunter2").decode()),
        (["--header=X-Key: hunter2"], "x-key", "hunter2"),
    ],
)
def test_credentials_a_prefix_and_retries(tmp_path, jaeger, running, monkeypatch, given, header, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-ingest-key=for-another-server")
    export_runs(make_run(tmp_path, "guarded"), endpoint=jaeger.endpoint)

    def gateway(request):
        if len(proxy.requests) == 1:
            return 503, b""
        return (
            relay(jaeger.url + request.target.removeprefix("/prefix"))
            if request.headers[header] == value
            else (401, b"")
        )

    proxy = running(StandIn(gateway))
    cli("import", "--from", f"{proxy.url}/prefix/", *given, "--run=guarded", "--out", tmp_path / "out")
    assert all(r.path.startswith("/prefix/api") and "x-ingest-key" not in r.headers for r in proxy.requests)


def test_no_credential_is_printed_or_follows_a_redirect(tmp_path, running):
    elsewhere = running(StandIn())
    for respond in (
        (lambda _: (302, b"", {"location": elsewhere.url})),
        (lambda r: (403, r.headers["authorization"].encode())),
    ):
        url = running(StandIn(respond)).url.replace("//", "//me:hunter2@")
        result = cli("import", "--from", url, "--token=hunter3", "--run=a", "--out", tmp_path, "--json", code=4)
        assert "hunter" not in result.stdout + result.stderr
    assert elsewhere.requests == []


def test_a_named_backend_need_not_answer_what_detection_asks(tmp_path, jaeger, running):
    export_runs(make_run(tmp_path, "named", time_ms=int(time.time()) * 1000), endpoint=jaeger.endpoint)
    gateway = running(StandIn(lambda r: relay(jaeger.url + r.target) if "/traces" in r.path else (404, b"")))
    pull = ["import", "--from", gateway.url, "--out", tmp_path / "out"]
    cli(*pull, "--run=named", code=4)
    cli(*pull, "--run=named", "--backend=Jaeger")
    assert "--service" in cli(*pull, "--since=1m", "--backend=jaeger", code=4).stderr
    assert "named" in cli(*pull, "--since=1m", "--backend=jaeger", "--service=skillspec").stderr
    assert "HTTP 404" in cli(*pull, "--since=1m", "--backend=phoenix", code=4).stderr
    assert "no projects" in cli(*pull, "--since=1m", "--backend=jaeger", "--project=a", code=2).stderr


def test_a_web_page_is_no_backend(tmp_path, running):
    page = running(StandIn(lambda _: (200, b"<html>")))
    assert "name it with --backend" in cli("import", "--from", page.url, "--run=a", "--out", tmp_path, code=4).stderr


@pytest.mark.parametrize(("filters", "code", "words"), [(["--run=a"], 4, "cannot connect"), ([], 2, "--since")])
def test_a_backend_that_is_not_there(tmp_path, filters, code, words):
    nobody = f"http://127.0.0.1:{free_port()}"
    assert words in cli("import", "--from", nobody, *filters, "--out", tmp_path, code=code).stderr


def test_one_trace_that_the_backend_cannot_give_stops_no_other(tmp_path, running):
    jaeger = running(Jaeger(tmp_path / "jaeger"))
    export_runs([make_run(tmp_path, run_id) for run_id in ("good", "huge")], endpoint=jaeger.endpoint)
    refusing = running(
        StandIn(lambda r: (422, b"too large") if trace_id_of("huge") in r.path else relay(jaeger.url + r.target))
    )
    result = cli(
        "import", "--from", refusing.url, "--run=good", "--run=huge", "--out", tmp_path / "out", "--json", code=4
    )
    assert result.statuses == ["complete", "incomplete"]


def test_a_nan_in_a_hosts_span_does_not_fail_the_search(tmp_path, running):
    jaeger, host = running(Jaeger(tmp_path / "jaeger")), Host(tmp_path)
    with host.tracer.start_as_current_span("request") as request, host.recorder().run("beside-a-nan"):
        request.add_event("ratio", {"value": float("nan")})
    OTLPSpanExporter(f"{jaeger.endpoint}/v1/traces").export(host.spans())
    assert [run.status for run in import_runs(from_url=jaeger.url, since="1h", out=tmp_path / "out").runs] == [
        "complete"
    ]
