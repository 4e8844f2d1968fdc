"""Writes OTLP JSON."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw, Struct, json

from skillspec_otel.formats.common import EncodedSpan, Writer, by_resource
from skillspec_otel.model.spans import SCOPE_NAME, Attributes, Span, SpanEvent

_encoder = json.Encoder()
_encode = _encoder.encode
_VALUES = {
    str: b'"stringValue":%b',
    bool: b'"boolValue":%b',
    int: b'"intValue":"%b"',
    float: b'"doubleValue":%b',
    tuple: b'"arrayValue":{"values":%b}',
}
_MOST_TEMPLATES = 1024


class _Template(Struct, gc=False):
    """The text of a list of attributes, with a gap for each value. Also that of an event with those attributes."""

    text: bytes
    event_text: bytes
    has_lists: bool


_templates: dict[tuple[str, ...], _Template] = {}
"""By the attributes' names, which is enough because each attribute that we send has one type."""


def _new_template(attributes: Attributes) -> _Template:
    pairs = (
        b'{"key":%b,"value":{%b}}' % (_encode(key).replace(b"%", b"%%"), _VALUES[type(value)])
        for key, value in attributes.items()
    )
    text = b"[%b]" % b",".join(pairs)
    event_text = b'{"timeUnixNano":"%b","name":%b,"attributes":' + text + b"}"
    if len(_templates) >= _MOST_TEMPLATES:
        _templates.clear()
    template = _templates[tuple(attributes)] = _Template(text, event_text, tuple in map(type, attributes.values()))
    return template


def _with_lists_spelled_out(attributes: Attributes) -> list[Any]:
    return [[{"stringValue": item} for item in v] if type(v) is tuple else v for v in attributes.values()]


def _filled(text: bytes, values: Iterable[Any]) -> Raw:
    """All the values are encoded in one call, a line each, which is several times quicker than one by one."""
    return Raw(text % tuple(_encoder.encode_lines(values).splitlines()))


def _pairs(attributes: Attributes) -> Raw:
    template = _templates.get(tuple(attributes)) or _new_template(attributes)
    return _filled(template.text, _with_lists_spelled_out(attributes) if template.has_lists else attributes.values())


def _events(events: list[SpanEvent]) -> Raw:
    texts = []
    values: list[Any] = []
    for event in events:
        attributes = event.attributes
        template = _templates.get(tuple(attributes)) or _new_template(attributes)
        texts.append(template.event_text)
        values += event.time_ns, event.name
        values += _with_lists_spelled_out(attributes) if template.has_lists else attributes.values()
    return _filled(b"[%b]" % b",".join(texts), values)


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
        "events": span.events and _events(span.events),
        "links": span.links and [{"traceId": trace_id, "spanId": span_id} for trace_id, span_id in span.links],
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
