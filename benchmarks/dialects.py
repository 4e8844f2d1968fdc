"""The same spans in each dialect, and a large dump of other services' spans."""

import base64
import copy
import gzip
import json
import random
import re

from backports import zstd

from skillspec_otel.formats import chunks, otlp_protobuf_writer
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


def _protobuf(spans):
    spans = copy.deepcopy(spans)
    for holder in (holder for span in spans for holder in (span, *span.events)):
        holder.attributes = {key: tuple(v) if isinstance(v, list) else v for key, v in holder.attributes.items()}
    return otlp_protobuf_writer.encode(spans)


def _dumps(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _groups(lines):
    return b",".join(line[len(b'{"resourceSpans":[') : -2] for line in lines.splitlines())


def every_dialect(path):
    """The name and bytes of each, given OTLP JSON lines."""
    lines = path.read_bytes()
    batches = [read_chunk(chunk, bool).spans for chunk in chunks.cut("", str(path))]
    spans = [span for batch in batches for span in batch]
    traces = {}
    for span in spans:
        traces.setdefault(span.trace_id, []).append(span)
    messages = list(map(_protobuf, batches))

    def in_base64(found):
        return found[1] + base64.b64encode(bytes.fromhex(found[2].decode()))

    yield "OTLP JSON, gzip", gzip.compress(lines, 3)
    yield "OTLP JSON, zstd", zstd.compress(lines)
    yield "OTLP JSON, UTF-16", lines.decode().encode("utf-16")
    yield "OTLP JSON, snake_case", re.sub(rb'(?<=[a-z])[A-Z](?=\w*":)', lambda found: b"_" + found[0].lower(), lines)
    yield "Jaeger v3", b'{"result":{"resourceSpans":[%b]}}' % _groups(lines)
    yield "Tempo", b'{"batches":[%b]}' % _groups(re.sub(rb'(Id":")([0-9a-f]+)', in_base64, lines))
    yield "OTLP protobuf", b"".join(messages)
    yield "Collector file, protobuf and zstd", b"".join(len(m).to_bytes(4) + m for m in map(zstd.compress, messages))
    processes = {"p1": {"serviceName": "skillspec"}}
    yield (
        "Jaeger UI",
        _dumps(
            {
                "data": [
                    {"traceID": t, "spans": list(map(_jaeger, s)), "processes": processes} for t, s in traces.items()
                ]
            }
        ),
    )
    yield "Zipkin", _dumps([list(map(_zipkin, trace)) for trace in traces.values()])
    yield "Python console", "\n".join(json.dumps(_console(span), indent=4) for span in spans).encode()
    yield "ClickHouse", b"\n".join(_dumps(_clickhouse(span)) for span in spans)


def write_dump(ours, lines_path, document_path, size=10**9):
    """About `size` bytes, of which our spans, dealt out evenly among the others, are the hundredth part."""
    rng = random.Random(1)

    def other():
        attributes = {
            "http.route": f"/api/items/{rng.randrange(99)}",
            "http.request.method": "GET",
            "server.address": "items",
        }
        attributes |= {"url.full": f"https://items/api/{rng.getrandbits(64):x}", "user_agent.original": "client/1.0"}
        return _dumps({
            "traceId": rng.randbytes(16).hex(), "spanId": rng.randbytes(8).hex(), "name": "GET /api/items", "kind": 2,
            "startTimeUnixNano": str(rng.getrandbits(60)), "endTimeUnixNano": str(rng.getrandbits(60)), "status": {},
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        })  # fmt: skip

    pool = [other() for _ in range(5000)]
    own = [
        _dumps(s)
        for line in ours.read_bytes().splitlines()
        for s in json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]
    count = size // (len(pool[0]) * 512)
    with open(lines_path, "wb") as lines, open(document_path, "wb") as document:
        document.write(b'{"resourceSpans":[')
        for number in range(count):
            group = b'{"resource":{},"scopeSpans":[{"spans":[%b]}]}' % b",".join(
                rng.choices(pool, k=512) + own[number::count]
            )
            lines.write(b'{"resourceSpans":[%b]}\n' % group)
            document.write(b"," * bool(number) + group)
        document.write(b"]}")
