"""Rows of ClickHouse's `otel_traces` table, as `FORMAT JSONEachRow` or `FORMAT JSON` prints them."""

from itertools import zip_longest

from msgspec import Struct, field, json

from skillspec_otel.formats.common import Members, hex_id
from skillspec_otel.model.spans import Attributes, Span, SpanEvent
from skillspec_otel.model.times import parse_time


class _Row(Struct, rename="pascal"):
    trace_id: str
    span_id: str = ""
    parent_span_id: str = ""
    span_name: str = ""
    service_name: str = ""
    timestamp: str = ""
    duration: int = 0
    status_code: str = ""
    status_message: str = ""
    resource_attributes: Attributes = {}
    span_attributes: Attributes = {}
    event_times: list[str] = field(name="Events.Timestamp", default=[])
    event_names: list[str] = field(name="Events.Name", default=[])
    event_attributes: list[Attributes] = field(name="Events.Attributes", default=[])
    linked_traces: list[str] = field(name="Links.TraceId", default=[])
    linked_spans: list[str] = field(name="Links.SpanId", default=[])


_decode_row = json.Decoder(_Row, strict=False).decode


def is_span(members: Members) -> bool:
    return "TraceId" in members and ("SpanAttributes" in members or "SpanName" in members)


def _dotted(attributes: Attributes, prefix: str = "") -> Attributes:
    """The table's JSON schema hands dotted keys back as nested objects."""
    if not prefix and dict not in map(type, attributes.values()):
        return attributes
    flat: Attributes = {}
    for key, value in attributes.items():
        flat |= _dotted(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value}
    return flat


def read_span(text: bytes) -> Span:
    row = _decode_row(text)
    start_ns = parse_time(row.timestamp) or 0
    events = zip_longest(row.event_names, row.event_times, row.event_attributes)
    return Span(
        row.span_name,
        start_ns,
        start_ns + row.duration,
        _dotted(row.span_attributes),
        [SpanEvent(name or "", parse_time(time) or 0, _dotted(attributes or {})) for name, time, attributes in events],
        hex_id(row.trace_id, 32),
        hex_id(row.span_id, 16),
        hex_id(row.parent_span_id, 16),
        {"service.name": row.service_name} | _dotted(row.resource_attributes),
        row.status_message if row.status_code.lower().endswith("error") else None,
        tuple(zip(row.linked_traces, row.linked_spans, strict=False)),
    )
