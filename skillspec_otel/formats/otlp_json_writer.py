"""Writes OTLP JSON."""

from __future__ import annotations

from typing import Any

from msgspec import Raw, json

from skillspec_otel.formats.common import Encodings, by_resource
from skillspec_otel.model.spans import SCOPE_NAME, Attributes, Span

_encode = json.Encoder().encode
_KINDS = {str: "stringValue", bool: "boolValue", float: "doubleValue"}


def _value(value: Any) -> dict[str, Any]:
    if kind := _KINDS.get(type(value)):
        return {kind: value}
    return {"intValue": str(value)} if type(value) is int else {"arrayValue": {"values": list(map(_value, value))}}


_pair = Encodings(lambda key, value: _encode({"key": key, "value": _value(value)})).__getitem__
_event_start = Encodings(lambda name, time: b'{"timeUnixNano":"%d","name":%b,"attributes":[' % (time, _encode(name)))


def _pairs(attributes: Attributes) -> Raw:
    return Raw(b"[%b]" % b",".join(map(_pair, attributes.items())))


def _span(span: Span) -> dict[str, Any]:
    events = [_event_start[e.name, e.time_ns] + b",".join(map(_pair, e.attributes.items())) for e in span.events]
    fields: dict[str, Any] = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": 1,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _pairs(span.attributes),
        "events": events and Raw(b"[%b]}]" % b"]},".join(events)),
        "links": [{"traceId": trace_id, "spanId": span_id} for trace_id, span_id in span.links],
        "status": span.error is not None and {"code": 2, "message": span.error},
    }
    return {name: value for name, value in fields.items() if value}


def encode(spans: list[Span]) -> bytes:
    """One export request, on one line."""
    groups = [
        {
            "resource": {"attributes": _pairs(resource)},
            "scopeSpans": [{"scope": {"name": SCOPE_NAME}, "spans": list(map(_span, group))}],
        }
        for resource, group in by_resource(spans)
    ]
    return _encode({"resourceSpans": groups}) + b"\n"
