"""RSI files as spans, and back; and other producers' spans as RSI files."""

import json
import re
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from skillspec_otel import export_runs, import_runs
from tests.support.command import cli
from tests.support.peers import ROOT, shared
from tests.support.runs import compact, make_run
from tests.support.servers import get
from tests.support.spans import attributes, exported, imported


@pytest.fixture
def example(tmp_path):
    (path := tmp_path / "example.jsonl").write_text(
        re.search("```json\n(.*?)```", shared("reference/rsi.md").read_text(), re.S)[1]
    )
    return path


def test_the_example_as_spans_and_back(tmp_path, example):
    spans = exported(example)
    names = {span["spanId"]: span["name"] for span in spans}
    parents = {span["name"]: names.get(span.get("parentSpanId")) for span in spans}
    assert (
        parents.items() >= {"turn-3": "skillspec.run", "model.invoke": "turn-3", "prompt.apply": "model.invoke"}.items()
    )
    scored = attributes(next(span for span in spans if span["name"] == "gen_ai.evaluation.result"))
    assert scored["gen_ai.evaluation.score.value"] == scored["harness_rsi.evaluation.value"] == 0.3
    assert scored["harness_rsi.scope_boundary"] == "coding-harness/v3"
    assert "harness_rsi.scope" not in scored
    imported(spans, tmp_path / "out")
    assert (tmp_path / "out/run-17/rsi.jsonl").read_bytes() == example.read_bytes()


@pytest.mark.parametrize("backend", ["jaeger", "zipkin"])
def test_the_example_through_a_backend(tmp_path, request, example, backend):
    server = request.getfixturevalue(backend)
    cli("export", "-", "--endpoint", server.endpoint, input=example.read_text())
    cli("import", "--from", server.url, "--run=run-17", "--wait", "--out", tmp_path / "out")
    assert (tmp_path / "out/run-17/rsi.jsonl").read_bytes() == example.read_bytes()
    if backend == "jaeger":
        tags = quote('{"harness_rsi.scope":"in"}')
        assert (
            len(
                json.loads(get(f"{server.url}/api/traces?service=skillspec&start=1700000000000000&tags={tags}"))["data"]
            )
            == 1
        )


IDS = st.sampled_from(["1", "2", "3", "turn", "", 4, None])
ITEMS = st.fixed_dictionaries(
    {"trace_id": st.sampled_from(["a", "b/c"]), "item_id": IDS},
    optional={
        "parent_id": IDS,
        "kind": st.sampled_from(["tool.call", "evaluation", "", 1]),
        "time": st.sampled_from(["2026-09-25T09:00:00+02:00", "9999-12-31", "soon", 5]),
        "harness_rsi.scope": st.sampled_from(["in", "out", "IN", None]),
        "subject": st.sampled_from([{"id": "s", "version": 1.10}, {}, "s"]),
        "harness_rsi.evaluation": st.fixed_dictionaries({"value": st.floats() | st.integers() | st.booleans()}),
        "duration_ms": st.floats() | st.integers(),
    },
)


@given(st.lists(ITEMS, min_size=1, max_size=12), st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_any_tangle_of_items_and_traces_comes_back(items, has_headers, end):
    headers = [{"trace_id": name, "schema_version": "2"} for name in ("a", "b/c") if has_headers]
    lines = [(record["trace_id"], compact(record) + end) for record in headers + items]
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "traces.jsonl")).write_bytes("".join(line for _, line in lines).encode())
        spans = exported(path)
        assert {span.get("parentSpanId") for span in spans} <= {None, *(span["spanId"] for span in spans)}
        assert all(int(span["startTimeUnixNano"]) <= int(span["endTimeUnixNano"]) < 4.2e18 for span in spans)
        back = {
            run.run_id: Path(run.path, "rsi.jsonl").read_bytes().decode()
            for run in imported(spans, Path(scratch, "out")).runs
        }
    assert back == {name: "".join(line for owner, line in lines if owner == name) for name, _ in lines}


def test_a_chain_deeper_than_the_stack(tmp_path):
    items = [{"trace_id": "a", "item_id": str(n), "parent_id": str(n + 1), "kind": "step"} for n in range(3000)]
    (path := tmp_path / "deep.jsonl").write_text("\n".join(map(compact, items)))
    assert imported(exported(path), tmp_path / "out").ok
    assert "lines left out" in cli("show", path).stdout


def test_a_late_score_imports_once_and_is_never_a_run(tmp_path):
    export_runs(make_run(tmp_path), to=tmp_path / "run")
    cli("evaluate", "run-1", "user_rating/v1", "-1", "--target=1", "--turn=turn-3", "--to", tmp_path / "late")
    assert "neither here nor imported" in cli("import", tmp_path / "late", "--out", tmp_path / "out", code=3).stderr
    for files in ["run"], ["late"], ["late", "run"]:
        import_runs([tmp_path / name for name in files], out=tmp_path / "out")
    late = (tmp_path / "out/run-1/rsi.late.jsonl").read_text()
    assert json.loads(late)["harness_rsi.evaluation"] == {"name": "user_rating/v1", "value": -1, "target": 1}
    imported(exported(tmp_path / "out/run-1"), tmp_path / "second-trip")
    assert (tmp_path / "second-trip/run-1/rsi.late.jsonl").read_text() == late
    assert "finite" in cli("evaluate", "run-1", "a/v1", "nan", "--target=1", "--to=-", code=2).stderr


def test_a_late_score_goes_to_neither_of_two_runs_with_its_id(tmp_path):
    export_runs([make_run(tmp_path / name, task=name) for name in "ab"], to=tmp_path / "spans")
    cli("evaluate", "run-1", "unclear/v1", 1, "--target=1", "--to", tmp_path / "spans")
    first, second = import_runs(tmp_path / "spans", out=tmp_path / "out").runs
    assert "--key" in first.notes[0]
    cli("evaluate", "run-1", "clear/v1", 1, "--target=1", "--key", second.key, "--to", tmp_path / "spans")
    assert [run.records.get("late") for run in import_runs(tmp_path / "spans", out=tmp_path / "out").runs] == [None, 1]


@pytest.mark.parametrize("backend", ["jaeger", "zipkin"])
def test_a_plain_sdks_spans_import_as_unsealed(tmp_path, request, backend):
    server = request.getfixturevalue(backend)
    provider = TracerProvider(resource=Resource({"service.name": "plain"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{server.endpoint}/v1/traces")))
    tracer = provider.get_tracer("plain")
    with tracer.start_as_current_span("turn", attributes={"harness_rsi.scope_boundary": "theirs/v1"}) as turn:
        labeled = {"harness_rsi.scope": "out", "harness_rsi.subject.id": "model-x", "harness_rsi.item.id": "m"}
        with tracer.start_as_current_span("model.invoke", attributes=labeled):
            tracer.start_span("prompt.apply", attributes={"harness_rsi.scope": "in"}).end()
        score = {
            "gen_ai.evaluation.name": "a/v1",
            "gen_ai.evaluation.score.value": 0.5,
            "harness_rsi.evaluation.target": 1,
        }
        tracer.start_span("gen_ai.evaluation.result", attributes=score).end()

    trace_id = f"{turn.get_span_context().trace_id:032x}"
    for _ in range(20):  # Zipkin takes the spans one by one
        (back,) = import_runs(from_url=server.url, since="1h", service="plain", wait=30, out=tmp_path / str(_)).runs
        header, *items = map(json.loads, Path(back.path, "rsi.jsonl").read_text().splitlines())
        if len(items) == 3 and len(header) == 2:
            break
    assert (back.status, back.run_id, header["scope_boundary"]) == ("unsealed", trace_id, "theirs/v1")
    assert [(item["kind"], item.get("harness_rsi.scope")) for item in items] == [
        ("model.invoke", "out"),
        ("prompt.apply", "in"),
        ("evaluation", None),
    ]
    assert items[1]["parent_id"] == "m"
    assert items[2]["harness_rsi.evaluation"] == {"name": "a/v1", "value": 0.5, "target": 1}
    assert imported(exported(Path(back.path)), tmp_path / "second-trip").runs[0].status == "unsealed"


def test_the_conformance_files_come_back(tmp_path):
    files = sorted((ROOT / "examples/conformance").glob("*.jsonl"))
    export_runs(files, to=tmp_path / "spans")
    import_runs(tmp_path / "spans", out=tmp_path)
    assert (
        [(tmp_path / file.stem / "rsi.jsonl").read_bytes() for file in files]
        == [file.read_bytes() for file in files]
        != []
    )
