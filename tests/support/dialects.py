"""The same spans in each dialect, written by us after each one's documents."""

import base64
import copy
import gzip
import json
import re
from compression import zstd

from skillspec_otel.formats import chunks
from skillspec_otel.formats.otlp_protobuf_writer import OTLP_PROTOBUF
from skillspec_otel.formats.reading import read_chunk
from skillspec_otel.model.times import format_time


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _strings(attributes):
    return {key: _text(value) for key, value in attributes.items()}


def _tags(attributes):
    types = {bool: "bool", int: "int64", float: "float64"}
    return [
        {"key": k, "type": types.get(type(v), "string"), "value": v if type(v) in types else _text(v)}
        for k, v in attributes.items()
    ]


def _jaeger(span):
    logs = [{"timestamp": e.time_ns // 1000, "fields": _tags({"event": e.name} | e.attributes)} for e in span.events]
    ids = {"traceID": span.trace_id, "spanID": span.span_id, "operationName": span.name, "processID": "p1"}
    return ids | {"startTime": span.start_ns // 1000, "tags": _tags(span.attributes), "logs": logs}


def _zipkin(span):
    annotations = [
        {"timestamp": e.time_ns // 1000, "value": f"{e.name}|{json.dumps(e.attributes)}|0"} for e in span.events
    ]
    ids = {"traceId": span.trace_id, "id": span.span_id, "name": span.name}
    return ids | {"timestamp": span.start_ns // 1000, "annotations": annotations, "tags": _strings(span.attributes)}


def _console(span):
    events = [{"name": e.name, "timestamp": format_time(e.time_ns), "attributes": e.attributes} for e in span.events]
    context = {"trace_id": f"0x{span.trace_id}", "span_id": f"0x{span.span_id}"}
    return {
        "name": span.name,
        "context": context,
        "start_time": format_time(span.start_ns),
        "attributes": span.attributes,
        "events": events,
    }


def _clickhouse(span):
    return {
        "Timestamp": format_time(span.start_ns),
        "TraceId": span.trace_id,
        "SpanId": span.span_id,
        "SpanName": span.name,
        "SpanAttributes": _strings(span.attributes),
        "Events.Timestamp": [format_time(event.time_ns) for event in span.events],
        "Events.Name": [event.name for event in span.events],
        "Events.Attributes": [_strings(event.attributes) for event in span.events],
    }


def _elasticsearch(span):
    """With tags as fields, which is the form that differs most."""
    document = _jaeger(span) | {"tags": [], "parentSpanID": span.parent_id, "process": {"serviceName": "skillspec"}}
    return document | {"tag": {tag["key"].replace(".", "@"): tag["value"] for tag in _tags(span.attributes)}}


def _protobuf(spans):
    spans = copy.deepcopy(spans)
    for holder in (holder for span in spans for holder in (span, *span.events)):
        holder.attributes = {key: tuple(v) if isinstance(v, list) else v for key, v in holder.attributes.items()}
    return OTLP_PROTOBUF.request(list(map(OTLP_PROTOBUF.span, spans)))


def dumps(value):
    return json.dumps(value, separators=(",", ":")).encode()


def groups_of(lines):
    return b",".join(line[len(b'{"resourceSpans":[') : -2] for line in lines.splitlines())


def in_base64(lines):
    return re.sub(
        rb'(Id":")([0-9a-f]+)', lambda found: found[1] + base64.b64encode(bytes.fromhex(found[2].decode())), lines
    )


class _Sample:
    def __init__(self, path):
        self.lines = path.read_bytes()
        batches = [read_chunk(chunk, bool).spans for chunk in chunks.cut("", str(path))]
        self.messages = list(map(_protobuf, batches))
        self.spans = [span for batch in batches for span in batch]
        self.traces = {}
        for span in self.spans:
            self.traces.setdefault(span.trace_id, []).append(span)


def _jaeger_ui(sample):
    processes = {"p1": {"serviceName": "skillspec"}}
    traces = sample.traces.items()
    return dumps({"data": [{"traceID": t, "spans": list(map(_jaeger, s)), "processes": processes} for t, s in traces]})


DIALECTS = {
    "OTLP JSON, gzip": lambda sample: gzip.compress(sample.lines, 3),
    "OTLP JSON, zstd": lambda sample: zstd.compress(sample.lines),
    "OTLP JSON, UTF-16": lambda sample: sample.lines.decode().encode("utf-16"),
    "OTLP JSON, snake_case": lambda sample: re.sub(
        rb'(?<=[a-z])[A-Z](?=\w*":)', lambda c: b"_" + c[0].lower(), sample.lines
    ),
    "Jaeger v3": lambda sample: b'{"result":{"resourceSpans":[%b]}}' % groups_of(sample.lines),
    "Tempo": lambda sample: b'{"batches":[%b]}' % groups_of(in_base64(sample.lines)),
    "OTLP protobuf": lambda sample: b"".join(sample.messages),
    "Collector file, protobuf and zstd": lambda sample: b"".join(
        len(packed).to_bytes(4) + packed for packed in map(zstd.compress, sample.messages)
    ),
    "Jaeger UI": _jaeger_ui,
    "Zipkin": lambda sample: dumps([list(map(_zipkin, trace)) for trace in sample.traces.values()]),
    "Python console": lambda sample: "\n".join(json.dumps(_console(span), indent=4) for span in sample.spans).encode(),
    "Jaeger's Elasticsearch": lambda sample: dumps(
        {"took": 1, "hits": {"hits": [{"_index": "jaeger-span", "_source": _elasticsearch(s)} for s in sample.spans]}}
    ),
    "Java's log": lambda sample: b"".join(
        b"Jan 02, 2027 OtlpJsonLoggingSpanExporter export\nINFO: %b\n" % dumps(group)
        for line in sample.lines.splitlines()
        for group in json.loads(line)["resourceSpans"]
    ),
    "ClickHouse": lambda sample: b"\n".join(dumps(_clickhouse(span)) for span in sample.spans),
}


def every_dialect(path):
    """The name and bytes of each, given OTLP JSON lines."""
    sample = _Sample(path)
    return ((name, write(sample)) for name, write in DIALECTS.items())
