"""Splits one huge JSON document into small ones of the same shape, each with a share of its spans.

The document is never in memory whole. To cut an array we guess where an element starts, from how the first one does,
and let the JSON parser prove the guess: a prefix of an array is valid JSON only if it ends between two elements.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from skillspec_otel.model.errors import InputError

Parts = list[bytes | tuple[int, int]]
"""Text, and ranges of the file, that together are one JSON value."""

MAX_VALUE_BYTES = 64 * 2**20

_WINDOW_BYTES = 2**20
_MAX_DEPTH = 16
_MAX_LONE_VALUES = 2**16  # between two proven guesses: more can only be something other than spans
# What stands beside an envelope says nothing of its spans, so those need not wait for the rest of it.
_HOLDS_SPANS = re.compile(
    rb'"(?:(?P<envelope>resource_?spans|batches|data|result|trace)|(?:scope|instrumentation_?library|)_?spans)"', re.I
)
_FIRST_KEYS = re.compile(rb'([\[\s]*\{\s*"[^"]{0,64}")(?:\s*:\s*"[^"]{0,64}"\s*,\s*("[^"]{0,64}"))?')
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_raw_decode = json.JSONDecoder().raw_decode


def too_large(name: str, offset: int) -> InputError:
    problem = "one span, value or message is larger than 64 MiB"
    return InputError(f"{name}, byte {offset:,}", problem, "Check that the file holds spans, and write smaller batches")


class Splitter:
    def __init__(self, name: str, descriptor: int) -> None:
        self.end = 0
        """Where the value that was last split ends."""
        self._name = name
        self._descriptor = descriptor
        self._lone_values = 0

    def documents(self, start: int) -> Iterator[Parts]:
        """The small documents that stand for the JSON value at `start`, as they are found."""
        self.end, first = self.next_byte(start)
        if first:
            yield from self._whole_or_shares(self.end, 0)
            self.end = self.next_byte(self.end)[0]

    def next_byte(self, offset: int) -> tuple[int, bytes]:
        length = 64
        while window := self._read(offset, length):
            if rest := window.lstrip(b" \t\r\n\0"):
                return offset + len(window) - len(rest), rest[:1]
            offset, length = offset + len(window), _WINDOW_BYTES
        return offset, b""

    def _shares(self, start: int, depth: int) -> Iterator[Parts]:
        """None, if the value is small."""
        first = self._read(start, 1)
        self._lone_values += 1
        if depth > _MAX_DEPTH or self._lone_values > _MAX_LONE_VALUES or first not in (b"{", b"["):
            raise self._malformed(start)
        return (self._object if first == b"{" else self._array)(start, depth + 1)

    def _whole_or_shares(self, start: int, depth: int) -> Iterator[Parts]:
        shares = self._shares(start, depth)
        first = next(shares, None)
        yield first or [(start, self.end)]
        yield from shares

    def _object(self, start: int, depth: int) -> Iterator[Parts]:
        small: Parts = []  # repeated in every share: the resource, say, which may come last
        held: list[Parts] = []
        offset, byte = self.next_byte(start + 1)
        while byte != b"}":
            key = self._read(offset, self._end_of_plain_value(offset) - offset)
            colon, byte = self.next_byte(offset + len(key))
            if byte != b":":
                raise self._malformed(colon)
            value_start, byte = self.next_byte(colon + 1)
            is_small, holder = True, _HOLDS_SPANS.fullmatch(key) if byte in (b"{", b"[") else None
            if not holder:
                self.end = self._end_of_plain_value(value_start)
            for share in self._shares(value_start, depth) if holder else ():
                is_small = False
                if holder and holder["envelope"]:
                    yield [b"{", *small, key + b":", *share, b"}"]
                else:
                    held.append([key + b":", *share])
            small += [(offset, self.end), b","] if is_small else []
            offset, byte = self._after_element(self.end, b"}")
        yield from ([b"{", *small, *member, b"}"] for member in held)
        self.end = offset + 1

    def _array(self, start: int, depth: int) -> Iterator[Parts]:
        held: list[Parts] = []  # until the array is known to be large
        length = _WINDOW_BYTES
        offset, byte = self.next_byte(start + 1)
        while byte != b"]":
            end, length = self._end_of_elements(offset, length)
            whole: Parts = [(offset, end or 0)]
            for share in [whole] if end else self._whole_or_shares(offset, depth):
                held.append([b"[", *share, b"]"])
                if (end or self.end) - start > _WINDOW_BYTES:
                    yield from held
                    held = []
            offset, byte = self._after_element(end or self.end, b"]")
        yield from held if offset - start > _WINDOW_BYTES else ()
        self.end = offset + 1

    def _end_of_elements(self, start: int, length: int) -> tuple[int | None, int]:
        """The end of some whole elements, if a guess finds one, and how far to look next time."""
        window = self._read(start, length)
        # The second key tells a Jaeger trace from a span within it, which starts alike.
        first, second = found.groups(b"") if (found := _FIRST_KEYS.match(window)) else (b"", b"")
        while first and (guess := window.rfind(first, 1, max(window.rfind(second, 0, length), 0))) > 0:
            comma = window.rfind(b",", 0, guess)
            with suppress(ValueError, RecursionError):
                if comma > 0 and not window[comma + 1 : guess].strip():
                    _skim(b"".join([b"[", memoryview(window)[:comma], b"]"]))
                    self._lone_values = 0
                    return start + comma, min(length * 2, _WINDOW_BYTES)
            length = min(length, guess) // 2
        return None, min(max(length * 2, 2**14), _WINDOW_BYTES)

    def _after_element(self, end: int, closer: bytes) -> tuple[int, bytes]:
        offset, byte = self.next_byte(end)
        if byte not in (b",", closer):
            raise self._malformed(offset)
        return self.next_byte(offset + 1) if byte == b"," else (offset, byte)

    def _end_of_plain_value(self, start: int) -> int:
        self._lone_values += 1
        if self._lone_values > _MAX_LONE_VALUES:
            raise self._malformed(start)
        for length in 2**9, 2**14, 2**19, 2**23:
            try:
                return start + _raw_decode(self._read(start, length).decode("latin-1"))[1]
            except ValueError:
                continue
            except RecursionError:
                break
        raise self._malformed(start)

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, length, offset)

    def _malformed(self, offset: int) -> InputError:
        problem = "the JSON here is cut, malformed, over 8 MiB in one field, or not spans"
        return InputError(f"{self._name}, byte {offset:,}", problem, "Check the file, or fetch it again")
