"""What the Python SDK's `ConsoleSpanExporter` prints."""

from msgspec import Struct, json

from skillspec_otel.formats.common import Members, hex_id
from skillspec_otel.model.spans import Attributes, Span, SpanEvent
from skillspec_otel.model.times import parse_time


class _Event(Struct, gc=False):
    name: str = ""
    timestamp: str | None = None
    attributes: Attributes | None = None


class _Resource(Struct):
    attributes: Attributes = {}


class _Link(Struct):
    context: Attributes = {}


class _Span(Struct):
    context: Attributes
    name: str = ""
    parent_id: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    status: Attributes = {}
    attributes: Attributes | None = None
    events: list[_Event] = []
    links: list[_Link] = []
    resource: _Resource | None = None


_decode = json.Decoder(_Span).decode


def is_span(members: Members) -> bool:
    return "name" in members and b'"span_id"' in bytes(members.get("context", b""))


def read_span(text: bytes) -> Span:
    span = _decode(text)
    return Span(
        span.name,
        parse_time(span.start_time) or 0,
        parse_time(span.end_time) or 0,
        span.attributes or {},
        [SpanEvent(event.name, parse_time(event.timestamp) or 0, event.attributes or {}) for event in span.events],
        hex_id(span.context.get("trace_id"), 32),
        hex_id(span.context.get("span_id"), 16),
        hex_id(span.parent_id, 16),
        span.resource.attributes if span.resource else {},
        str(span.status.get("description", "")) if span.status.get("status_code") == "ERROR" else None,
        tuple(
            (hex_id(link.context.get("trace_id"), 32), hex_id(link.context.get("span_id"), 16)) for link in span.links
        ),
    )
