"""Phoenix's own form of a span, which its `/spans` API gives. Its `/spans/otlpv1` gives OTLP's."""

from msgspec import Struct, json

from skillspec_otel.formats.common import Members, SpanFilter, hex_id
from skillspec_otel.model.spans import Attributes, Batch, Span, SpanEvent
from skillspec_otel.model.times import parse_time


class _Event(Struct, gc=False):
    name: str = ""
    timestamp: str | None = None
    attributes: Attributes = {}


class _Span(Struct):
    context: Attributes
    span_kind: str
    name: str = ""
    parent_id: str | None = None
    start_time: str | None = None
    end_time: str | None = None
    status_code: str = ""
    status_message: str | None = None
    attributes: Attributes = {}
    events: list[_Event] = []


_decode = json.Decoder(_Span).decode


def is_span(members: Members) -> bool:
    return "context" in members and "span_kind" in members


def has_next_page(members: Members) -> bool:
    return bytes(members.get("next_cursor", b"null")) != b"null"


def read(text: bytes, wanted: SpanFilter) -> Batch:
    """Every span is decoded, since the attribute that shows an agent's is no longer in its text."""
    return Batch([_span(_decode(text))], seen=1)


def _span(span: _Span) -> Span:
    if span.span_kind != "UNKNOWN":
        span.attributes["openinference.span.kind"] = span.span_kind
    return Span(
        span.name,
        parse_time(span.start_time) or 0,
        parse_time(span.end_time) or 0,
        span.attributes,
        [SpanEvent(event.name, parse_time(event.timestamp) or 0, event.attributes) for event in span.events],
        hex_id(span.context.get("trace_id"), 32),
        hex_id(span.context.get("span_id"), 16),
        hex_id(span.parent_id, 16),
        error=(span.status_message or "") if span.status_code == "ERROR" else None,
    )
