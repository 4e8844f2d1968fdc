"""Writes OTLP protobuf.

A message is its fields one after another, so remembered attributes can simply be joined, which takes a third of the
time of filling in the generated classes. The field numbers are those of opentelemetry-proto's trace.proto and
common.proto, and the tests read every request back with its classes.
"""

from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from typing import Any

from skillspec_otel.formats.common import EncodedSpan, Writer, by_resource
from skillspec_otel.model.spans import SCOPE_NAME, Span

_fixed64 = Struct("<BQ").pack
_double = Struct("<Bd").pack
_VARINT, _FIXED64, _SIZED = 0, 1, 2
_INTERNAL, _ERROR = 1, 2
_MOST_REMEMBERED = 8192


class _Encodings(dict[tuple[str, Any], bytes]):
    """Attributes as they are written, remembered, since most recur: an event's name, a position, a millisecond.

    To a dict, 1, 1.0 and True are one key, and telling them apart would slow every export. So each attribute that we
    send has one type, which a test checks, and the spans of other code never come here.
    """

    def __init__(self, encode: Callable[[str, Any], bytes]) -> None:
        self._encode = encode

    def __missing__(self, pair: tuple[str, Any]) -> bytes:
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        self[pair] = encoded = self._encode(*pair)
        return encoded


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


@lru_cache(maxsize=4096)
def _attribute_start(field: int, key: str, value_length: int) -> bytes:
    before_value = _sized(1, key.encode()) + _start(2, value_length)
    return _start(field, len(before_value) + value_length) + before_value


def _attributes_in(field: int) -> _Encodings:
    def attribute(key: str, value: Any) -> bytes:
        content = _any_value(value)
        return _attribute_start(field, key, len(content)) + content

    return _Encodings(attribute)


_TRACE_ID_START, _SPAN_ID_START, _INTERNAL_KIND = _start(1, 16), _start(2, 8), _integer(6, _INTERNAL)
_of_resource, _of_event, _of_span = (_attributes_in(field).__getitem__ for field in (1, 3, 9))
_event_start = _Encodings(lambda name, time_ns: _time(1, time_ns) + _sized(2, name.encode()))


def _span(span: Span) -> EncodedSpan:
    events = [_event_start[e.name, e.time_ns] + b"".join(map(_of_event, e.attributes.items())) for e in span.events]
    fields = [
        _TRACE_ID_START,
        bytes.fromhex(span.trace_id),
        _SPAN_ID_START,
        bytes.fromhex(span.span_id),
        _sized(4, bytes.fromhex(span.parent_id)),
        _sized(5, span.name.encode()),
        _INTERNAL_KIND,
        _time(7, span.start_ns),
        _time(8, span.end_ns),
        *map(_of_span, span.attributes.items()),
        *[_start(11, len(event)) + event for event in events],
        *[_sized(13, _sized(1, bytes.fromhex(trace)) + _sized(2, bytes.fromhex(at))) for trace, at in span.links],
        b"" if span.error is None else _sized(15, _sized(2, span.error.encode()) + _integer(3, _ERROR)),
    ]
    return EncodedSpan(_sized(2, b"".join(fields)), span.resource)


def _request(spans: list[EncodedSpan]) -> bytes:
    """One ExportTraceServiceRequest."""
    scope, groups = _sized(1, _sized(1, SCOPE_NAME.encode())), []
    for resource, group in by_resource(spans):
        described = _sized(1, b"".join(map(_of_resource, resource.items())))
        groups.append(_sized(1, described + _sized(2, b"".join([scope, *group]))))
    return b"".join(groups)


OTLP_PROTOBUF = Writer(_span, _request)
