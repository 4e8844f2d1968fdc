"""Writes OTLP protobuf.

A message is its fields one after another, so remembered attributes can simply be joined, which takes a third of the
time of filling in the generated classes. The field numbers are those of opentelemetry-proto's trace.proto and
common.proto, and the tests read every request back with its classes.
"""

from __future__ import annotations

from functools import lru_cache
from struct import Struct
from typing import Any

from skillspec_otel.formats.common import Encodings, by_resource
from skillspec_otel.model.spans import SCOPE_NAME, Span

_fixed64 = Struct("<BQ").pack
_double = Struct("<Bd").pack
_VARINT, _FIXED64, _SIZED = 0, 1, 2
_INTERNAL, _ERROR = 1, 2


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


@lru_cache(maxsize=4096)
def _start(field: int, length: int) -> bytes:
    return bytes([field << 3 | _SIZED]) + _varint(length)


def _sized(field: int, content: bytes) -> bytes:
    return _start(field, len(content)) + content


def _integer(field: int, number: int) -> bytes:
    return bytes([field << 3 | _VARINT]) + _varint(number % 2**64)


def _time(field: int, time_ns: int) -> bytes:
    return _fixed64(field << 3 | _FIXED64, time_ns)


def _any_value(value: Any) -> bytes:
    kind = type(value)
    if kind is str:
        return _sized(1, value.encode())
    if kind is float:
        return _double(4 << 3 | _FIXED64, value)
    if kind is tuple:
        return _sized(5, b"".join(_sized(1, _any_value(item)) for item in value))
    return _integer(2 if kind is bool else 3, value)


def _attributes_in(field: int) -> Encodings:
    return Encodings(lambda key, value: _sized(field, _sized(1, key.encode()) + _sized(2, _any_value(value))))


_of_resource, _of_event, _of_span = (_attributes_in(field).__getitem__ for field in (1, 3, 9))
_event_start = Encodings(lambda name, time_ns: _time(1, time_ns) + _sized(2, name.encode()))


def _span(span: Span) -> bytes:
    events = [_event_start[e.name, e.time_ns] + b"".join(map(_of_event, e.attributes.items())) for e in span.events]
    fields = [
        _sized(1, bytes.fromhex(span.trace_id)),
        _sized(2, bytes.fromhex(span.span_id)),
        _sized(4, bytes.fromhex(span.parent_id)),
        _sized(5, span.name.encode()),
        _integer(6, _INTERNAL),
        _time(7, span.start_ns),
        _time(8, span.end_ns),
        *map(_of_span, span.attributes.items()),
        *[_start(11, len(event)) + event for event in events],
        *[_sized(13, _sized(1, bytes.fromhex(trace)) + _sized(2, bytes.fromhex(at))) for trace, at in span.links],
        b"" if span.error is None else _sized(15, _sized(2, span.error.encode()) + _integer(3, _ERROR)),
    ]
    return _sized(2, b"".join(fields))


def encode(spans: list[Span]) -> bytes:
    """One ExportTraceServiceRequest."""
    scope, groups = _sized(1, _sized(1, SCOPE_NAME.encode())), []
    for resource, group in by_resource(spans):
        described = _sized(1, b"".join(map(_of_resource, resource.items())))
        groups.append(_sized(1, described + _sized(2, b"".join([scope, *map(_span, group)]))))
    return b"".join(groups)
