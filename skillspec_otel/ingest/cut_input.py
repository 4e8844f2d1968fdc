"""Input that is cut short. What it held is unknown, but it may still show whose it was."""

from collections.abc import Iterator
from contextlib import suppress

from skillspec_otel.model.lazy import lazy_pattern
from skillspec_otel.model.records import parse_json
from skillspec_otel.wire.escaping import ESCAPE

_ID_IN_JSON = lazy_pattern(
    rb'"skillspec\.run\.id"[^"]*(?:"(?:type|string|value|stringValue|string_value)"[^"]*)*+("(?:[^"\\]|\\.)++")'
)
# An attribute's key, then its value: a message whose one field is a string. Each has its length before it.
_ID_IN_PROTOBUF = lazy_pattern(rb"\x10skillspec\.run\.id\x12[\x80-\xff]?[\x00-\x7f]\x0a([\x80-\xff])?([\x00-\x7f])")


def run_ids_named_in(text: bytes) -> set[str]:
    return {run_id.removeprefix(ESCAPE) for run_id in (*_ids_in_json(text), *_ids_in_protobuf(text))}


def _ids_in_json(text: bytes) -> Iterator[str]:
    for quoted in set(_ID_IN_JSON().findall(text)):
        with suppress(ValueError):
            yield parse_json(quoted)


def _ids_in_protobuf(text: bytes) -> Iterator[str]:
    for found in _ID_IN_PROTOBUF().finditer(text):
        low, high = found.groups()
        length = (low[0] & 0x7F) | high[0] << 7 if low else high[0]
        if found.end() + length <= len(text):
            yield text[found.end() : found.end() + length].decode(errors="replace")
