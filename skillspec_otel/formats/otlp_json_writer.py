"""Writes OTLP JSON."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Raw

from skillspec_otel.formats.common import by_resource
from skillspec_otel.model.spans import SCOPE_NAME, Attributes, Span

_encode = msgspec.json.Encoder().encode


class _Value(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    string_value: str | None = None
    int_value: str | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    array_value: dict[str, list[_Value]] | None = None


class _Pair(msgspec.Struct, gc=False):
    key: str
    value: _Value


def _any_value(value: Any) -> _Value:
    kind = type(value)
    if kind is int:
        return _Value(None, str(value))
    if kind is bool:
        return _Value(bool_value=value)
    if kind is float:
        return _Value(double_value=value)
    return _Value(array_value={"values": [_any_value(item) for item in value]}) if kind is list else _Value(value)


def _pairs(attributes: Attributes) -> list[_Pair]:
    return [_Pair(key, _Value(v) if type(v) is str else _any_value(v)) for key, v in attributes.items()]


def _span_json(span: Span) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": 1,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _pairs(span.attributes),
        "events": [
            {"timeUnixNano": str(e.time_ns), "name": e.name, "attributes": _pairs(e.attributes)} for e in span.events
        ],
        "links": [{"traceId": trace_id, "spanId": span_id} for trace_id, span_id in span.links],
        "status": span.error is not None and {"code": 2, "message": span.error},
    }
    return {name: value for name, value in fields.items() if value}


def encode(spans: list[Span]) -> bytes:
    """One export request, on one line."""
    groups = [
        {
            "resource": {"attributes": _pairs(resource)},
            "scopeSpans": [
                {"scope": {"name": SCOPE_NAME}, "spans": [Raw(_encode(_span_json(span))) for span in group]}
            ],
        }
        for resource, group in by_resource(spans)
    ]
    return _encode({"resourceSpans": groups}) + b"\n"
