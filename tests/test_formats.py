"""Every file that a user may have, recognised by its content."""

import base64
import gzip
import json
import lzma
import re
from compression import zstd
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from benchmarks.inputs import make_runs
from skillspec_otel import Recorder, export_runs, import_runs
from skillspec_otel.formats import chunks, large_json
from skillspec_otel.formats.reading import read_chunk
from skillspec_otel.wire.fields import TABLES
from tests.support.command import cli
from tests.support.dialects import DIALECTS, every_dialect
from tests.support.manual import blocks
from tests.support.peers import ROOT, shared
from tests.support.runs import contents, corpus_runs, make_run
from tests.support.servers import Collector
from tests.support.spans import attributes, exported, imported, read_spans
from tests.support.stand_ins import StandIn

# Counted apart from our readers, by walking each file's JSON.
SAMPLES = {
    "grafana-download.json": 86,
    "jaeger-ui-all-types.json": 5,
    "jaeger-ui-bare-trace.json": 5,
    "jaeger-ui-extra-fields.json": 4,
    "jaeger-v3-get-1.53-base64.json": 1,
    "jaeger-v3-get.json": 1,
    "otlp-events-links-types.json": 1,
    "otlp-lines-mixed-signals.jsonl": 32,
    "otlp-lines.jsonl": 4,
    "otlp-spec-example.json": 1,
    "pair-jaeger-ui.json": 3,
    "pair-tempo-style.json": 3,
    "tempo-v1-batches.json": 8,
    "zipkin-v2.json": 16,
}


def all_spans(path):
    batches = [read_chunk(chunk, bool) for chunk in chunks.cut(path.name, str(path))]
    assert [error for batch in batches for error in batch.errors] == []
    return [span for batch in batches for span in batch.spans]


def count_spans(value):
    if isinstance(value, list):
        return sum(map(count_spans, value))
    if not isinstance(value, dict):
        return 0
    is_span = "operationName" in value or ("traceId" in value and ("id" in value or "name" in value))
    return 1 if is_span else count_spans(list(value.values()))


@pytest.mark.parametrize("name", SAMPLES)
def test_public_samples_are_read_with_the_right_span_count(tmp_path, name):
    path = shared(f"backend-samples/{name}")
    documents = path.read_text().splitlines() if name.endswith("l") else [path.read_text()]
    assert len(all_spans(path)) == count_spans([json.loads(document) for document in documents]) == SAMPLES[name]
    assert f"among {SAMPLES[name]} span" in cli("import", path, "--out", tmp_path, code=3).stderr


def test_two_dialects_of_one_trace_agree():
    ui, otlp = (all_spans(shared(f"backend-samples/pair-{name}.json")) for name in ("jaeger-ui", "tempo-style"))

    def facts(spans):
        return sorted((s.trace_id, s.span_id, s.parent_id, s.name, s.start_ns // 1000, len(s.events)) for s in spans)

    assert facts(ui) == facts(otlp)


def merged(lines):
    return {"resourceSpans": [group for line in lines.splitlines() for group in json.loads(line)["resourceSpans"]]}


def as_base64(lines):
    return re.sub(
        rb'(Id":")([0-9a-f]+)"', lambda m: m[1] + base64.b64encode(bytes.fromhex(m[2].decode())) + b'"', lines
    )


def as_snake_case(lines):
    return re.sub(rb'"[a-z]+[A-Z]\w+":', lambda m: re.sub(rb"[A-Z]", lambda c: b"_" + c[0].lower(), m[0]), lines)


def as_grafana(lines):
    text = re.sub(rb'(UnixNano|intValue)":"(-?\d+)"', rb'\1":\2', lines).replace(b".0}", b"}")
    text = re.sub(
        rb'"arrayValue":\{"values":(\[.*?\])\}',
        lambda m: b'"stringValue":' + json.dumps(json.dumps([v["stringValue"] for v in json.loads(m[1])])).encode(),
        text,
    )
    return text.replace(b"resourceSpans", b"batches").replace(b"scopeSpans", b"instrumentationLibrarySpans")


def behind(prefix, suffix=b""):
    return lambda lines: b"".join(prefix + line + suffix + b"\n" for line in [b"starting {up}", *lines.splitlines()])


def as_records(lines, member="message", end=""):
    return "\n".join(json.dumps({member: line + end, "level": "INFO"}) for line in lines.decode().splitlines()).encode()


def in_pieces(lines):
    """As container runtimes cut long lines: each piece, and whether it is the last."""
    texts = lines.decode().splitlines()
    return [(text[at : at + 16_384], at + 16_384 >= len(text)) for text in texts for at in range(0, len(text), 16_384)]


OTHERS = b'{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"traceId":"01"}]}]}]}\n{"resourceMetrics":[]}\n'
FORMS = {
    "one document": lambda lines: json.dumps(merged(lines)).encode(),
    "pretty": lambda lines: json.dumps(merged(lines), indent=2, sort_keys=True).encode(),
    "pretty documents in a row": lambda lines: b"\n".join(
        json.dumps(json.loads(x), indent=1).encode() for x in lines.splitlines()
    ),
    "documents with nothing between": lambda lines: lines.replace(b"\n", b""),
    "an array": lambda lines: b"[\n" + b",\n".join(lines.splitlines()) + b"\n]",
    "base64 ids": as_base64,
    "snake_case": as_snake_case,
    "Grafana's download": as_grafana,
    "Jaeger v3": lambda lines: json.dumps({"result": merged(lines)}).encode(),
    "Tempo v2": lambda lines: json.dumps({"trace": merged(as_base64(lines)), "metrics": {}}).encode(),
    "logs and metrics between": lambda lines: OTHERS + lines.replace(b"\n", b"\n" + OTHERS),
    "a resource to a line": lambda lines: "\n".join(map(json.dumps, merged(lines)["resourceSpans"])).encode(),
    "docker compose logs": behind(b"\x1b[36mcollector-1  |\x1b[0m "),
    "kubectl --timestamps": behind(b"2027-01-02T11:09:37.256767123Z "),
    "a logger's text on both sides": behind(b"[otel.javaagent 2027-01-02] [main] INFO {app=a} - ", b" [trace=]\r"),
    "a log of JSON records": as_records,
    "JSON records behind a prefix": lambda lines: behind(b"app-1  | ")(as_records(lines)),
    "JSON records in Docker's log": lambda lines: as_records(as_records(lines), "log", "\n"),
    "Docker's own log": lambda lines: "\n".join(
        json.dumps({"log": piece + "\n" * is_last, "stream": "stdout"}) for piece, is_last in in_pieces(lines)
    ).encode(),
    "a Kubernetes node's log": lambda lines: "".join(
        f"2027-01-02T11:09:37Z stdout {'PF'[is_last]} {piece}\n" for piece, is_last in in_pieces(lines)
    ).encode(),
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "CRLF, blank lines and a mark": lambda lines: b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n\r\n"),
    "PowerShell's UTF-16": lambda lines: lines.decode().replace("\n", "\r\n").encode("utf-16"),
}


class Sample:
    """Runs, and their spans as OTLP JSON lines."""

    def __init__(self, folder, runs):
        self.folder, self.runs = folder, runs

    def export_to(self, path):
        export_runs(self.folder, to=path)
        self.path, self.lines = path, path.read_bytes()

    def assert_is_in(self, out):
        assert len(self.runs) == len(list(out.iterdir())) > 50
        for run in self.runs:
            has_derived_files = (run / "summary.json").exists()
            assert contents(out / run.name, has_derived_files) == contents(run, has_derived_files), run.name


@pytest.fixture(scope="module", params=["generated", "corpus"])
def sample(request, tmp_path_factory):
    """Every reader is tested on runs of our own, and on real ones where ../shared has them."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "corpus":
        sample = Sample(shared("corpus"), corpus_runs())
    else:
        make_run(make_runs(folder / "runs", 60), "long", task="<é|{> " * 2000)
        sample = Sample(folder / "runs", list((folder / "runs").iterdir()))
    sample.export_to(folder / "spans")
    return sample


@pytest.fixture(scope="module")
def dialects(sample):
    return dict(every_dialect(sample.path))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect(tmp_path, sample, dialects, dialect):
    (tmp_path / "spans").write_bytes(dialects[dialect])
    assert import_runs(tmp_path / "spans", out=tmp_path / "out").ok
    sample.assert_is_in(tmp_path / "out")


def test_a_span_whose_only_sign_of_a_run_is_in_elasticsearchs_fields(tmp_path):
    export_runs(ROOT / "examples/conformance/mixed-scope.jsonl", to=tmp_path / "spans")
    documents = (hit["_source"] for hit in as_hits(tmp_path / "spans"))
    (tmp_path / "spans").write_text("\n".join(json.dumps(each | {"operationName": "x"}) for each in documents))
    assert import_runs(tmp_path / "spans", out=tmp_path / "out").ok


def as_hits(path):
    return json.loads(dict(every_dialect(path))["Jaeger's Elasticsearch"])["hits"]["hits"]


def test_saved_pages_that_say_there_was_more(tmp_path):
    export_runs(make_run(tmp_path), to=tmp_path / "spans")
    hits = as_hits(tmp_path / "spans")
    first, last = (tmp_path / name for name in ("first", "last"))
    for pages in (
        [{"data": read_spans(tmp_path / "spans"), "next_cursor": "more"}, {"data": [], "next_cursor": None}],
        [{"hits": {"total": {"value": len(hits) + 1}, "hits": some}} for some in (hits, hits[:1])],
    ):
        first.write_text(json.dumps(pages[0]))
        last.write_text(json.dumps(pages[1]))
        assert "runs may be missing" in cli("import", first, "--out", tmp_path / "out", code=3).stderr
        cli("import", first, last, "--out", tmp_path / "out")


def test_runs_in_a_text_that_is_no_format_and_in_archives(tmp_path):
    export_runs(make_run(tmp_path), to=(folder := tmp_path / "folder") / "spans")
    arguments = ["import", folder, "--out", tmp_path / "out"]
    (folder / "other").write_bytes(lzma.compress((folder / "spans").read_bytes()))
    assert "1 archive without looking inside" in cli(*arguments).stderr
    assert "Unpack it" in cli(*arguments, folder / "other", code=2).stderr
    (folder / "other").write_text(str(attributes(read_spans(folder / "spans")[0])))
    assert "any format that this tool knows" in cli(*arguments, code=2).stderr


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_otlp_json(tmp_path, sample, form):
    (tmp_path / "spans").write_bytes(FORMS[form](sample.lines))
    assert import_runs(tmp_path / "spans", out=tmp_path / "out").ok
    sample.assert_is_in(tmp_path / "out")


@pytest.mark.parametrize("form", ["one document", "pretty", "an array", "Jaeger v3", "documents with nothing between"])
def test_a_huge_document_is_read_in_small_chunks(tmp_path, sample, monkeypatch, form):
    for module, name in (chunks, "CHUNK_BYTES"), (chunks, "_LONGEST_WHOLE_DOCUMENT"), (large_json, "_WINDOW_BYTES"):
        monkeypatch.setattr(module, name, 50_000)
    (path := tmp_path / "spans").write_bytes(FORMS[form](sample.lines))
    assert max(len(chunk.load()) for chunk in chunks.cut("spans", str(path))) < 300_000
    assert len(all_spans(path)) == sample.lines.count(b'"spanId"')
    import_runs(path, out=tmp_path / "out")
    sample.assert_is_in(tmp_path / "out")


def test_protobuf_bare_and_as_tempo_wraps_it(tmp_path, running, sample):
    from google.protobuf.wrappers_pb2 import BytesValue

    export_runs(sample.folder, endpoint=(server := running(StandIn())).endpoint)
    (tmp_path / "bare").write_bytes(b"".join(request.body for request in server.requests) * 2)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "README.txt").write_text("Saved from Tempo.")
    for number, request in enumerate(server.requests):
        (tmp_path / "folder" / str(number)).write_bytes(BytesValue(value=request.body).SerializeToString())
    for name in "bare", "folder":
        cli("import", tmp_path / name, "--out", tmp_path / f"{name}-out")
        sample.assert_is_in(tmp_path / f"{name}-out")


@pytest.mark.parametrize("native", ["+", "-"])
def test_the_collectors_files_in_each_format(tmp_path, sample, native):
    forms = {
        f"{form}-{packing}": {"format": form, **({"compression": packing} if packing == "zstd" else {})}
        for form in ("json", "proto")
        for packing in ("plain", "zstd")
    } | {"rotated": {"rotation": {"max_megabytes": 2}}}
    for name in forms:
        (tmp_path / name).mkdir()
    exporters = {f"file/{name}": {"path": str(tmp_path / name / "spans"), **form} for name, form in forms.items()}
    flags = [f"--feature-gates={native}exporter.file.nativeCompression"]
    with Collector(tmp_path, exporters=exporters, flags=flags) as collector:
        export_runs(sample.folder, endpoint=collector.endpoint)
        collector.stop()
    assert len(list((tmp_path / "rotated").iterdir())) > 1
    for name in forms:
        assert import_runs(tmp_path / name, out=tmp_path / f"{name}-out").notes == []
        sample.assert_is_in(tmp_path / f"{name}-out")


def clickhouse_row(span):
    """As the Collector's exporter fills the table: every value a string."""

    def strings(holder):
        def text(value):
            if isinstance(value, dict):
                return json.dumps([item["stringValue"] for item in value["values"]])
            return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")

        return {key: text(value) for key, value in attributes(holder).items()}

    events = span.get("events", [])
    return {
        "Timestamp": span["startTimeUnixNano"][:10] + "." + span["startTimeUnixNano"][10:],
        "TraceId": span["traceId"],
        "SpanId": span["spanId"],
        "SpanName": span["name"],
        "ServiceName": "skillspec",
        "SpanAttributes": strings(span),
        "Events.Timestamp": [event["timeUnixNano"][:10] for event in events],
        "Events.Name": [event["name"] for event in events],
        "Events.Attributes": [strings(event) for event in events],
    }


def test_clickhouse_rows(tmp_path, sample):
    from chdb.session import Session

    (tmp_path / "spans").write_bytes(sample.lines)
    (tmp_path / "rows.json").write_text(
        "\n".join(json.dumps(clickhouse_row(s)) for s in read_spans(tmp_path / "spans"))
    )
    database = Session(str(tmp_path / "database"))
    database.query("""
        CREATE TABLE otel_traces (
            Timestamp DateTime64(9), TraceId String, SpanId String, ParentSpanId String,
            SpanName LowCardinality(String),
            ServiceName LowCardinality(String), ResourceAttributes Map(LowCardinality(String), String),
            SpanAttributes Map(LowCardinality(String), String), Duration UInt64, StatusCode LowCardinality(String),
            Events Nested(
                Timestamp DateTime64(9), Name LowCardinality(String), Attributes Map(LowCardinality(String), String))
        ) ENGINE = MergeTree ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))""")
    database.query(f"INSERT INTO otel_traces FROM INFILE '{tmp_path}/rows.json' FORMAT JSONEachRow")
    (command,) = (block for block in blocks("docs/backends.md", "sh") if "clickhouse-client" in block)
    query = re.search("(SELECT.*)FORMAT", command, re.DOTALL)[1].replace("1 DAY", "50 YEAR")
    for form in "JSONEachRow", "JSON":
        (tmp_path / form).write_bytes(database.query(query, form).bytes())
        import_runs(tmp_path / form, since="2026-01-01", service="skillspec", out=tmp_path / f"{form}-out")
        sample.assert_is_in(tmp_path / f"{form}-out")
    database.close()


def test_pythons_console_exporter_among_other_output(tmp_path):
    with open(tmp_path / "console.txt", "w") as out:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=out)))
        provider.get_tracer("host").start_span("host", attributes={"ratio": float("nan")}).end()
        with Recorder(tracer_provider=provider, trace_dir=tmp_path, strict=True).run("run-1") as run:
            run.record("stats_collected", reduction_percent=1.0)
            print("The harness prints this.", file=out)
            run.observe("tool.call", "search")
    report = cli("import", tmp_path / "console.txt", "--out", tmp_path / "out", "--json")
    assert report.statuses == ["complete"]
    assert contents(tmp_path / "out" / "run-1") == contents(tmp_path / "run-1")


def test_python_zipkin_exporters_annotations(tmp_path):
    run = make_run(tmp_path)
    export_runs(run, to=tmp_path / "otlp")
    spans = [
        {
            "traceId": span.trace_id,
            "id": span.span_id,
            "name": span.name,
            "tags": {
                key: value if isinstance(value, str) else json.dumps(value) for key, value in span.attributes.items()
            },
            "annotations": [
                {"timestamp": 1, "value": json.dumps({e.name: e.attributes}, sort_keys=True)} for e in span.events
            ],
        }
        for span in all_spans(tmp_path / "otlp")
    ]
    (tmp_path / "zipkin").write_text(json.dumps([spans]) + "\0\0")
    (back,) = import_runs(tmp_path / "zipkin", out=tmp_path / "out").runs
    assert contents(back.path, derived=False) == contents(run, derived=False)


@pytest.mark.parametrize("tag", ["batches", "resourceSpans", "traceID", "TraceId", "spans", "data", "trace_info"])
@pytest.mark.parametrize("dialect", ["Zipkin", "Python console", "ClickHouse"])
def test_a_users_own_key_does_not_choose_the_dialect(tmp_path, dialect, tag):
    export_runs(make_run(tmp_path), to=tmp_path / "otlp")
    text = dict(every_dialect(tmp_path / "otlp"))[dialect].replace(b'"skillspec.policy"', b'"%b"' % tag.encode())
    (tmp_path / "spans").write_text(
        json.dumps(json.loads(text), sort_keys=True) if dialect == "Zipkin" else text.decode()
    )
    assert [run.status for run in import_runs(tmp_path / "spans", out=tmp_path / "out").runs] == ["complete"]


IDS = {"traceId": "a" * 32, "spanId": "b" * 16}
UNKNOWN = {
    "attributes as an object": {**IDS, "startTimeUnixNano": 1, "attributes": {"a": 1}},
    "a JavaScript span": {"name": "chat", "_spanContext": IDS},
    "observations": {"data": [{"id": "b" * 16, "traceId": "a" * 32, "type": "GENERATION"}]},
    "a list of traces": {"traces": [{"traceID": "a" * 32, "rootServiceName": "a"}]},
    "other batches": {"batches": [{"size": 3}]},
    "ClickHouse's logs": {"TraceId": "a" * 32, "SpanId": "b" * 16, "Body": "hello"},
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_an_unknown_format_is_called_that_and_never_damaged_or_empty(tmp_path, name):
    export_runs(make_run(tmp_path), to=(folder := tmp_path / "folder") / "otlp")
    (folder / "other").write_text(json.dumps(UNKNOWN[name]))
    out = ["--out", tmp_path / "out"]
    assert "any format that this tool knows" in cli("import", folder / "other", *out, code=2).stderr
    assert "1 file in no format that this tool knows" in cli("import", folder, *out).stderr
    (folder / "other").write_text(json.dumps(UNKNOWN[name] | {"skillspec.run.key": "a"}))
    assert cli("import", folder, *out, "--json", code=2).statuses == ["complete"]


def test_a_span_with_no_ids_among_good_ones_is_damage(tmp_path):
    (tmp_path / "spans").write_text(json.dumps([{"traceId": "a" * 32, "id": "b" * 16}, {"name": "no ids"}]))
    assert "lacks members" in cli("import", tmp_path, "--out", tmp_path / "out", code=2).stderr


def test_a_log_that_ends_within_the_first_word_of_a_request(tmp_path):
    export_runs(make_run(tmp_path), to=tmp_path / "spans")
    (tmp_path / "log").write_bytes(behind(b"app | ")((tmp_path / "spans").read_bytes() + b'{"resourceSp'))
    assert "log, line 3" in cli("import", tmp_path / "log", "--out", tmp_path / "out", code=2).stderr


def test_a_log_line_that_was_cut_is_named_and_other_lines_are_counted(tmp_path):
    for name in "whole", "cut":
        export_runs(make_run(tmp_path, name), to=tmp_path / f"{name}.spans")
    lines = (tmp_path / "cut.spans").read_bytes()[:2000] + b"\n" + (tmp_path / "whole.spans").read_bytes()
    (tmp_path / "log").write_bytes(behind(b"app-1  | ")(lines))
    result = cli("import", tmp_path / "log", "--out", tmp_path / "out", "--json", code=2)
    assert result.statuses == ["incomplete", "complete"]
    assert "log, line 2" in result.stderr
    assert "1 line of other text" in result.stderr


@pytest.mark.parametrize(
    "name",
    [
        *(f"phoenix/{run}-run.{form}.json" for run in ("rsi", "skillspec") for form in ("otlpv1", "spans")),
        *(f"mlflow/{name}.json" for name in ("batchGet", "rsi-run.get", "skillspec-run.get")),
    ],
)
def test_saved_replies_of_phoenix_and_mlflow_in_format_1(tmp_path, name):
    assert [run.status for run in import_runs(shared(f"backend-samples/{name}"), out=tmp_path).runs] == ["complete"]


def test_what_mlflow_did_to_format_1_is_given_as_the_cause(tmp_path):
    reply = json.loads(shared("backend-samples/mlflow/skillspec-run.get.json").read_text())
    for pair in (pair for span in reply["trace"]["spans"] for pair in span["attributes"]):
        if pair["key"].endswith("ledger.tail"):
            pair["value"] = {"string_value": "\r\n"}
    (tmp_path / "reply").write_text(json.dumps(reply))
    assert "MLflow parsed JSON" in cli("import", tmp_path / "reply", "--out", tmp_path / "out", code=3).stderr


def test_a_seals_hashes_are_not_taken_for_strings_that_were_cut(tmp_path):
    spans = exported(make_run(tmp_path))
    spans[-1]["attributes"] = [pair for pair in spans[-1]["attributes"] if not pair["key"].endswith(".tail")]
    assert "cut at" not in " ".join(imported(spans, tmp_path / "out").runs[0].problems)


TEXT = st.text('ab"\\,:[]{} é', max_size=6) | st.just('},{"traceId":"0"')
SPANS = st.lists(
    st.fixed_dictionaries({"traceId": TEXT}, optional={"links": st.lists(st.fixed_dictionaries({"traceId": TEXT}))}),
    max_size=12,
)
GROUPS = st.lists(
    st.fixed_dictionaries(
        {"scopeSpans": st.lists(st.fixed_dictionaries({"spans": SPANS}), max_size=3)},
        optional={"resource": st.dictionaries(TEXT, TEXT)},
    ),
    max_size=3,
)


def spans_with_resources(document):
    groups = document["resourceSpans"]
    return [(g.get("resource"), span) for g in groups for scope in g["scopeSpans"] for span in scope["spans"]]


@given(GROUPS, st.sampled_from([None, 1]), st.booleans(), st.sampled_from([16, 60, 200]))
def test_the_splitter_agrees_with_the_json_parser(groups, indent, sort_keys, window_bytes):
    text = json.dumps({"resourceSpans": groups}, indent=indent, sort_keys=sort_keys, ensure_ascii=False).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "_WINDOW_BYTES", window_bytes)
        splitter = large_json.Splitter("spans", BytesIO(text))
        smaller = [
            json.loads(b"".join(part if isinstance(part, bytes) else text[slice(*part)] for part in parts))
            for parts in splitter.documents(0)
        ]
    assert splitter.position == len(text)
    assert [pair for each in smaller for pair in spans_with_resources(each)] == spans_with_resources(json.loads(text))


def test_each_attribute_that_we_send_has_one_type():
    """The writers remember encodings in a dict, to which 1, 1.0 and True are one key."""

    def fields(table):
        for field in table.values():
            yield from fields(field) if isinstance(field, dict) else [field]

    pairs = {(field.attribute, field.type) for table in TABLES.values() for field in fields(table)}
    assert len(pairs) == len(dict(pairs))
