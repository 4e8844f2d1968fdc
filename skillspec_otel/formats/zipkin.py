"""Zipkin v2 JSON, as the Collector's exporter and Python's each fill it."""

from contextlib import suppress

from msgspec import Struct, json

from skillspec_otel.formats.common import Members, hex_id
from skillspec_otel.model.spans import Attributes, Span, SpanEvent

# Zipkin has no resource: exporters mix it into the tags. Tags that are known to be a span's own are kept out of it.
_SPAN_TAGS = (
    *("skillspec.", "harness_rsi.", "gen_ai.", "openinference.span.", "input.", "output."),
    *("otel.", "otlp.", "span.kind", "error", "w3c."),
)


class _Annotation(Struct, gc=False):
    timestamp: int = 0
    value: str = ""


class _Span(Struct, rename="camel"):
    trace_id: str
    id: str
    parent_id: str | None = None
    name: str | None = None
    timestamp: int | None = None
    duration: int | None = None
    local_endpoint: Attributes | None = None
    annotations: list[_Annotation] | None = None
    tags: Attributes | None = None


_MEMBERS = {*_Span.__struct_encode_fields__, "kind", "remoteEndpoint", "debug", "shared"}
_decode_span = json.Decoder(_Span, strict=False).decode
_decode_attributes = json.Decoder(Attributes).decode
_decode_named = json.Decoder(dict[str, Attributes]).decode


def is_span(members: Members) -> bool:
    """Other tools' records have those two ids too, so it must be plainly Zipkin's or have no member that is not."""
    return "traceId" in members and "id" in members and ("localEndpoint" in members or members.keys() <= _MEMBERS)


def read_span(text: bytes) -> Span:
    span = _decode_span(text)
    tags = span.tags or {}
    resource = {key: value for key, value in tags.items() if not key.startswith(_SPAN_TAGS)}
    resource.setdefault("service.name", (span.local_endpoint or {}).get("serviceName", ""))
    start_ns = (span.timestamp or 0) * 1000
    return Span(
        span.name or "",
        start_ns,
        start_ns + (span.duration or 0) * 1000,
        tags,
        [_event(annotation.value, annotation.timestamp * 1000) for annotation in span.annotations or ()],
        hex_id(span.trace_id, 32),
        hex_id(span.id, 16),
        hex_id(span.parent_id, 16),
        resource,
        str(tags["error"]) if "error" in tags else None,
    )


def _event(text: str, time_ns: int) -> SpanEvent:
    if text.endswith("}"):  # Python's: {"name": {attributes}}
        with suppress(ValueError):
            ((name, attributes),) = _decode_named(text).items()
            return SpanEvent(name, time_ns, attributes)
    # The Collector's: name|{attributes}|dropped. Pipes are not escaped, so the name may hold any.
    end, start = text.rfind("|"), text.find("|{")
    for _ in range(128):  # no name of ours has room for more
        if start < 0:
            break
        try:
            return SpanEvent(text[:start], time_ns, _decode_attributes(text[start + 1 : end]))
        except ValueError:
            start = text.find("|{", start + 1)
    return SpanEvent(text, time_ns, {})
