"""What the dialects' readers share."""

from __future__ import annotations

import binascii
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, TypeVar

import msgspec

from skillspec_otel.model.spans import MAX_REQUEST_BYTES, Attributes, Batch, Span

S = TypeVar("S")
"""A span: ours, or the SDK's."""

SpanFilter = Callable[[bytes], object]
"""Tells from a span's undecoded bytes whether to decode it. Most spans in a dump are other services'."""

_MOST_REMEMBERED = 8192
_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]*)")
_skim_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def hex_id(value: Any, digits: int) -> str:
    """An id from hex in either case, with or without its leading zeros, or from base64."""
    text = str(value or "")
    if found := _HEX.fullmatch(text):
        return found[1].lower().zfill(digits) if found[1].strip("0") else ""
    try:
        return binascii.a2b_base64(text.replace("-", "+").replace("_", "/") + "==").hex().zfill(digits)
    except ValueError:
        return ""


def only_wanted(spans: list[msgspec.Raw], wanted: SpanFilter) -> list[bytes]:
    """Looks at a handful at a time, since wanted spans are either few or all."""
    handfuls = (spans[start : start + 16] for start in range(0, len(spans), 16))
    return [text for some in handfuls if wanted(b"".join(some)) for text in map(bytes, some) if wanted(text)]


def rows_of(document: bytes) -> Iterator[bytes]:
    """The document, or what its arrays hold."""
    if document.startswith(b"["):
        for row in _skim_array(document):
            yield from rows_of(bytes(row))
    else:
        yield document


def read_rows(
    document: bytes, wanted: SpanFilter, convert: Callable[[bytes], Span], *, is_backends_reply: bool
) -> Batch:
    """Read a dialect in which each JSON object is one span."""
    rows = list(rows_of(document))
    return Batch([convert(row) for row in rows if wanted(row)], seen=len(rows), is_backends_reply=is_backends_reply)


def by_resource(spans: list[Span]) -> Iterator[tuple[Attributes, Iterator[Span]]]:
    return groupby(spans, key=lambda span: span.resource)


def requests(spans: list[S], encode: Callable[[list[S]], bytes]) -> Iterator[tuple[list[S], bytes]]:
    """The spans in as few requests of at most 3 MiB as halving finds."""
    body = encode(spans)
    if len(body) <= MAX_REQUEST_BYTES or len(spans) == 1:
        yield spans, body
    else:
        for half in halves(spans):
            yield from requests(half, encode)


def halves(spans: list[S]) -> tuple[list[S], list[S]]:
    return spans[: len(spans) // 2], spans[len(spans) // 2 :]


class Encodings(dict[tuple[str, Any], bytes]):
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
