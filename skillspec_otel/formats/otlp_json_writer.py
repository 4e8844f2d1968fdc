"""Writes OTLP JSON."""

from __future__ import annotations

from collections.abc import Callable
from operator import call
from typing import Any

from msgspec import Raw, Struct, json

from skillspec_otel.formats.common import EncodedSpan, Writer, by_resource
from skillspec_otel.model.spans import SCOPE_NAME, Attributes, Span

_encode = json.Encoder().encode
_VALUES = {
    str: b'"stringValue":%b',
    bool: b'"boolValue":%b',
    int: b'"intValue":"%b"',
    float: b'"doubleValue":%b',
    tuple: b'"arrayValue":{"values":%b}',
}
_MOST_TEMPLATES = 1024


class _Template(Struct, gc=False):
    """The text of a list of attributes, with a gap for each value, and what fills each gap."""

    text: bytes
    encoders: list[Callable[[Any], bytes]]


_templates: dict[tuple[str, ...], _Template] = {}
"""By the attributes' names, which is enough because each attribute that we send has one type."""


def _strings(items: tuple[str, ...]) -> bytes:
    return _encode([{"stringValue": item} for item in items])


def _new_template(attributes: Attributes) -> _Template:
    pairs = [
        b'{"key":%b,"value":{%b}}' % (_encode(key).replace(b"%", b"%%"), _VALUES[type(value)])
        for key, value in attributes.items()
    ]
    encoders = [_strings if type(value) is tuple else _encode for value in attributes.values()]
    if len(_templates) >= _MOST_TEMPLATES:
        _templates.clear()
    return _templates.setdefault(tuple(attributes), _Template(b"[%b]" % b",".join(pairs), encoders))


def _pairs(attributes: Attributes) -> Raw:
    template = _templates.get(tuple(attributes)) or _new_template(attributes)
    return Raw(template.text % tuple(map(call, template.encoders, attributes.values())))


class _Event(Struct, rename="camel", gc=False):
    time_unix_nano: str
    name: str
    attributes: Raw


def _span(span: Span) -> EncodedSpan:
    fields: dict[str, Any] = {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "name": span.name,
        "kind": 1,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _pairs(span.attributes),
        "events": [_Event(str(event.time_ns), event.name, _pairs(event.attributes)) for event in span.events],
        "links": [{"traceId": trace_id, "spanId": span_id} for trace_id, span_id in span.links],
        "status": span.error is not None and {"code": 2, "message": span.error},
    }
    return EncodedSpan(_encode({name: value for name, value in fields.items() if value}), span.resource)


def _request(spans: list[EncodedSpan]) -> bytes:
    """On one line."""
    groups = [
        {
            "resource": {"attributes": _pairs(resource)},
            "scopeSpans": [{"scope": {"name": SCOPE_NAME}, "spans": list(map(Raw, group))}],
        }
        for resource, group in by_resource(spans)
    ]
    return _encode({"resourceSpans": groups}) + b"\n"


OTLP_JSON = Writer(_span, _request)
