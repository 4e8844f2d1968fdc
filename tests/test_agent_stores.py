"""Real Phoenix and real MLflow, on SQLite."""

import json
import os
import urllib.request
from itertools import count

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.resources import Resource

from benchmarks.inputs import make_runs
from skillspec_otel import export_runs, import_runs
from skillspec_otel.wire.identity import trace_id_of
from tests.support.command import cli, python
from tests.support.dialects import dumps, in_base64
from tests.support.hosts import Host, lines
from tests.support.manual import blocks
from tests.support.peers import ROOT, shared
from tests.support.runs import contents, decide, make_run
from tests.support.servers import MLflow, Phoenix, get
from tests.support.spans import assert_corpus_is_in
from tests.support.stand_ins import StandIn

KEY = "a-made-up-key-of-over-32-characters-1"
RSI_FILES = [file for file in sorted((ROOT / "examples/conformance").glob("*.jsonl")) if file.stem != "broken"]
_numbers = count()


class Project:
    """A new project or experiment."""

    def __init__(self, store):
        self.store, self.url, self.name = store, store.url, f"team {next(_numbers)}/é"
        if isinstance(store, Phoenix):
            self.name = self.name.removesuffix("/é")  # it goes in a header
            self.headers = {"x-project-name": self.name}
        else:
            body, headers = json.dumps({"name": self.name}).encode(), {"content-type": "application/json"}
            created = get(urllib.request.Request(f"{self.url}/api/2.0/mlflow/experiments/create", body, headers))
            self.headers = {"x-mlflow-experiment-id": json.loads(created)["experiment_id"]}
        self.sending = ["--endpoint", self.url, *(f"--header={name}={value}" for name, value in self.headers.items())]
        self.pulling = ["--from", self.url, "--project", self.name]

    def send(self, runs, **options):
        return export_runs(runs, endpoint=self.url, headers=self.headers, final=True, **options)

    def pull(self, out, **options):
        return import_runs(from_url=self.url, project=self.name, out=out, **{"since": "2020-01-01", **options})

    def send_as_host(self, spans):
        OTLPSpanExporter(f"{self.url}/v1/traces", headers=self.headers).export(spans)


@pytest.fixture(scope="module", params=[Phoenix, MLflow])
def store(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("store")) as server:
        yield server


@pytest.fixture
def own(store):
    return Project(store)


def assert_rsi_files_are_in(out, tmp_path):
    export_runs(RSI_FILES, to=tmp_path / "rsi.spans")
    through_a_file = import_runs(tmp_path / "rsi.spans", out=tmp_path / "rsi").runs
    assert len(through_a_file) >= len(RSI_FILES)
    for run in through_a_file:
        assert contents(out / run.run_id) == contents(run.path)
        assert any((out / run.run_id / "rsi.jsonl").read_bytes() in file.read_bytes() for file in RSI_FILES)


def test_the_corpus_and_rsi_runs_come_back(tmp_path, own):
    assert own.send([shared("corpus"), *RSI_FILES], verify=own.url).ok
    assert own.pull(tmp_path / "out").ok
    assert_corpus_is_in(tmp_path / "out")
    assert_rsi_files_are_in(tmp_path / "out", tmp_path)


def with_credentials(kind, folder):
    """A server that asks for them, and the options that give them."""
    if kind is Phoenix:
        env = {"PHOENIX_ENABLE_AUTH": "true", "PHOENIX_SECRET": KEY[::-1], "PHOENIX_ADMIN_SECRET": KEY}
        return Phoenix(folder, env), [f"--token={KEY}"]
    env = {"MLFLOW_FLASK_SERVER_SECRET_KEY": KEY[::-1], "MLFLOW_AUTH_ADMIN_PASSWORD": KEY}
    return MLflow(folder, ["--app-name=basic-auth"], env), [f"--user=admin:{KEY}", "--header=x-mlflow-experiment-id=0"]


@pytest.mark.parametrize("kind", [Phoenix, MLflow])
def test_the_attributes_profile_through_a_server_that_asks_for_credentials(tmp_path, running, kind):
    server, credentials = with_credentials(kind, tmp_path / "store")
    sending = ["export", shared("corpus"), *RSI_FILES, "--profile=attributes", "--endpoint", running(server).url]
    pulling = ["import", "--from", server.url, "--since=2020-01-01", "--out", tmp_path / "out"]
    for command in sending, pulling:
        assert "credentials" in cli(*command, code=4).stderr
    cli(*sending, *credentials, "--verify", server.url)
    cli(*pulling, *credentials)
    assert_corpus_is_in(tmp_path / "out")
    assert_rsi_files_are_in(tmp_path / "out", tmp_path)


ODD_ROWS = [
    {"event": "exception", "message": "boom", "status": "failed"},
    {"event": "a", "message": '{"a": 1.10}', "command": '"quoted"', "status": "", "tool": "7", "id": "null"},
    {"event": "", "message": "\0 \x1b \u2028 é 😀", "phase": "[x]", "metadata": {"a.b": [1, {"c": None}]}},
    {"event": "b", "exit_code": -(2**53) + 1, "reduction_percent": 0.0, "ready": False, "message": " ^ "},
    {"event": "long", "message": "{" * 200_000},
]


@pytest.mark.parametrize("profile", ["events", "attributes"])
def test_text_that_the_stores_might_rewrite(tmp_path, own, profile):
    run = make_run(tmp_path, f"[odd-{profile}]", task='{"task": "é"} ' * 400, rows=ODD_ROWS)
    own.send(run, profile=profile)
    (back,) = own.pull(tmp_path / "out").runs
    assert (back.status, contents(back.path, derived=False)) == ("complete", contents(run, derived=False))


def test_filters_choose_whole_runs_and_projects_stay_apart(tmp_path, store, own, monkeypatch):
    other = Project(store)
    for name, project, time_ms in ("early", own, 1_780_000_000_000), ("late", own, 1_790_000_000_000), ("x", other, 0):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"team={name},service.name=svc-{name}")
        time_ms = time_ms or 1_785_000_000_000
        rows = [{"event": "a", "at_unix_ms": time_ms}] * 200 + [{"event": "b", "at_unix_ms": time_ms + 10**9}] * 200
        project.send(make_run(tmp_path / "runs", name, time_ms=time_ms, rows=rows))

    def chosen(**filters):
        report = own.pull(tmp_path / f"out{next(_numbers)}", wait=None if not filters else 0, **filters)
        assert report.ok
        return [run.run_id for run in report.runs]

    assert chosen() == ["early", "late"]
    assert chosen(where={"team": "early"}) == chosen(service="svc-early") == chosen(until="2026-06-01") == ["early"]
    assert chosen(since="2026-09-30") == chosen(run="late") == ["late"]
    everywhere = import_runs(from_url=own.url, since="2026-07-01", service="svc-x", wait=0, out=tmp_path / "all")
    assert "x" in [run.run_id for run in everywhere.runs]
    said = cli("import", "--from", own.url, "--experiment=nope", "--since=1h", "--out", tmp_path / "o", code=3).stderr
    assert "'nope'. It has " in said


def test_a_run_in_a_hosts_trace_and_a_filter_that_cannot_tell(tmp_path, store, own):
    host = Host(tmp_path, resource=Resource({"service.name": "shop"}))
    with host.tracer.start_as_current_span("request"), host.recorder(trace_dir=tmp_path).run("hosted") as run:
        run.observe("tool.call", "search")
    own.send_as_host(host.spans())
    cli("evaluate", "hosted", "rating/v1", 1, "--target=1", *own.sending)
    for number, options in enumerate([{}, {"run": "hosted"}]):
        (back,) = own.pull(tmp_path / str(number), **options).runs
        assert (contents(back.path), back.records["late"]) == (contents(run.path), 1)
    filtered = cli("import", *own.pulling, "--since=1h", "--service=shop", "--out", tmp_path / "o", code=None)
    if isinstance(store, Phoenix):
        assert (filtered.returncode, "cannot tell" in filtered.stderr) == (2, True)
    else:
        assert (filtered.returncode, "hosted" in filtered.stderr) == (0, True)


def test_a_recorder_with_no_host_can_be_filtered(tmp_path, own):
    headers = ",".join(f"{name}={value}" for name, value in own.headers.items())
    program = "with Recorder(strict=True).run('own-provider') as run: run.record('a')"
    python(program, OTEL_EXPORTER_OTLP_ENDPOINT=own.url, OTEL_EXPORTER_OTLP_HEADERS=headers, OTEL_SERVICE_NAME="mine")
    assert [run.status for run in own.pull(tmp_path, service="mine").runs] == ["complete"]


def test_another_producers_trace_is_fetched_whole(tmp_path, own):
    host = Host(tmp_path)
    with host.tracer.start_as_current_span("turn", attributes={"harness_rsi.task.id": "task-1"}):
        host.tracer.start_span("tool.call", attributes={"harness_rsi.scope": "in"}).end()
    own.send_as_host(host.spans())
    (back,) = own.pull(tmp_path / "out").runs
    assert (back.status, lines(back)[0]["task_id"]) == ("unsealed", "task-1")


@pytest.mark.filterwarnings("ignore:.*URL-safe Base64:FutureWarning")  # from protobuf's own parser
def test_every_frameworks_spans_give_the_same_calls_as_from_a_file(tmp_path, own):
    def calls(report):
        names = ("kind", "subject", "parent_id", "agent", "input_tokens", "error_type", "same_arguments_as")
        items = (item for run in report.runs for item in lines(run)[1:])
        return {item["item_id"]: [item.get(name) for name in names] for item in items}

    files, boundary = list(shared("frameworks").glob("*.otlp.json")), shared("frameworks/boundary.yaml")
    headers = own.headers | {"content-type": "application/x-protobuf"}
    for file in files:
        body = Parse(in_base64(dumps(json.loads(file.read_text()))), TracesData()).SerializeToString()
        get(urllib.request.Request(f"{own.url}/v1/traces", body, headers))
    expected = calls(import_runs(files, boundary=boundary, out=tmp_path / "from-files"))
    assert len(expected) > 300
    assert calls(own.pull(tmp_path / "out", boundary=boundary)) == expected


def test_a_run_shows_a_kind_its_task_and_its_route(tmp_path, store, own):
    own.send(make_run(tmp_path, "shown"), verify=own.url)
    trace_id = trace_id_of("shown")
    if isinstance(store, Phoenix):
        spans = json.loads(get(f"{own.url}/v1/projects/{own.name.replace(' ', '%20')}/spans"))["data"]
        (root,) = (span["attributes"] for span in spans if span["span_kind"] == "AGENT")
        assert (root["input.value"], root["output.value"]) == ("review the change", "read")
        assert {span["span_kind"] for span in spans} == {"AGENT", "CHAIN"}
    else:
        trace = json.loads(get(f"{own.url}/api/3.0/mlflow/traces/get?trace_id=tr-{trace_id}"))["trace"]
        assert "review the change" in trace["trace_info"]["request_preview"]
        assert "read" in trace["trace_info"]["response_preview"]
        kinds = [p["value"] for span in trace["spans"] for p in span["attributes"] if p["key"] == "mlflow.spanType"]
        assert [kind["string_value"] for kind in kinds] == ["AGENT"] + ["CHAIN"] * (len(trace["spans"]) - 1)


def test_doctor_finds_nothing_wrong(own):
    shown = cli("doctor", *own.sending, "--from", own.url).stdout
    assert "128 events on a span arrive whole" in shown
    assert "a run dated 8 days ago arrives" in shown


def test_a_gate_gives_the_verdict_and_publishes_it_to_the_same_server(tmp_path, own, project):
    run = project.run({"event": "forbid_violated"})
    cli("export", run, "--final", *own.sending, env=os.environ | {"OTEL_SERVICE_NAME": "agent"})
    gate = cli("align", *own.pulling, "--since=1h", "--spec", project.spec, "--publish", *own.sending, "--json", code=1)
    assert [(each["run_id"], bool(each["findings"])) for each in gate.json["runs"]] == [(run.name, True)]
    assert own.pull(tmp_path / "out", service="agent").runs[0].records["late"] == 1


def test_what_a_store_refuses_is_explained(tmp_path, store):
    run = make_run(tmp_path, "refused")
    if isinstance(store, Phoenix):
        said = cli("export", run, "--endpoint", store.url, "--protocol=http/json", code=4).stderr
        assert "Unsupported content type: application/json. Use --protocol http/protobuf" in said
    else:
        assert "--header x-mlflow-experiment-id=0" in cli("export", run, "--endpoint", store.url, code=4).stderr
        unknown = "--header=x-mlflow-experiment-id=987"
        assert "No Experiment with id=987" in cli("export", run, "--endpoint", store.url, unknown, code=4).stderr


@pytest.mark.parametrize("kind", [Phoenix, MLflow])
def test_the_commands_of_the_backends_page(tmp_path, running, project, kind):
    store = running(kind(tmp_path / "store"))
    run = decide(project.spec, "review this", tmp_path / ".skillspec/traces")
    address = "http://localhost:6006" if kind is Phoenix else "http://localhost:5000"
    (script,) = (block for block in blocks("docs/backends.md", "sh") if address in block)
    for line in script.replace(address, store.url).splitlines():
        cli(*line.split()[1:], cwd=tmp_path)
    assert contents(tmp_path / "runs" / run.name) == contents(run)


def test_2000_runs_come_back_with_one_search_right_after_they_were_sent(tmp_path, own):
    runs = make_runs(tmp_path / "runs", 2000)
    cli("export", runs, "--final", *own.sending)
    result = cli("import", *own.pulling, "--since=2h", "--out", tmp_path / "out", "--json")
    assert result.statuses == ["complete"] * 2000
    for run in runs.iterdir():
        assert contents(tmp_path / "out" / run.name, derived=False) == contents(run, derived=False)


@pytest.mark.parametrize(("runs", "other_traces"), [(40, 5), (5, 40)])
def test_runs_are_found_among_few_or_many_other_traces(tmp_path, own, runs, other_traces):
    host = Host(tmp_path)
    for _ in range(other_traces):
        host.tracer.start_span("GET /health").end()
    own.send_as_host(host.spans())
    own.send([make_run(tmp_path / "runs", f"among-{other_traces}-{number}") for number in range(runs)])
    assert [run.status for run in own.pull(tmp_path / "out").runs] == ["complete"] * runs


def test_a_page_that_comes_again_is_an_error_and_a_short_one_is_not_the_last(tmp_path, running):
    span = {"id": "1", "context": {"trace_id": "a"}, "end_time": "2027-01-01T00:00:00Z", "name": "a", "span_kind": "A"}
    pages = {"/v1/projects": {"data": [{"id": "p", "name": "p"}], "next_cursor": None}}
    server = running(StandIn(lambda request: (200, pages.get(request.path, {"data": [span], "next_cursor": "more"}))))
    said = cli("import", "--from", server.url, "--since=1h", "--backend=phoenix", "--out", tmp_path, code=4).stderr
    assert "the same page again" in said
