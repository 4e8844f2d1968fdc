"""Splits one huge JSON document into small ones of the same shape, each with a share of its spans.

The document is never in memory whole. To cut an array we guess where an element starts, from how the first one does,
and let the JSON parser prove the guess: a prefix of an array is valid JSON only if it ends between two elements.
"""

from __future__ import annotations

import json
import os
import re

import msgspec

from skillspec_otel.model.errors import InputError

Parts = list[bytes | tuple[int, int]]
"""Text, and ranges of the file, that together are one JSON value."""

MAX_VALUE_BYTES = 64 * 2**20

_WINDOW_BYTES = 2**20
_MAX_DEPTH = 16
_MAX_LONE_VALUES = 2**16  # between two proven guesses: more can only be something other than spans
_HOLDS_SPANS = re.compile(
    rb'"(?:resource|scope|instrumentation_?library|)_?spans"|"(?:batches|data|result|trace)"', re.I
)
_FIRST_KEY = re.compile(rb'[\[\s]*\{\s*"[^"]{0,64}"')
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_raw_decode = json.JSONDecoder().raw_decode


def too_large(name: str, offset: int) -> InputError:
    problem = "one span, value or message is larger than 64 MiB"
    return InputError(f"{name}, byte {offset:,}", problem, "Check that the file holds spans, and write smaller batches")


def split_value(name: str, descriptor: int, start: int) -> tuple[int, list[Parts]]:
    """Where the JSON value at `start` ends, and the small documents that stand for it."""
    splitter = _Splitter(name, descriptor)
    start, first = splitter.next_byte(start)
    if not first:
        return start, []
    end, documents = splitter.value(start, 0)
    return splitter.next_byte(end)[0], documents or [[(start, end)]]


class _Splitter:
    def __init__(self, name: str, descriptor: int) -> None:
        self._name = name
        self._descriptor = descriptor
        self._lone_values = 0

    def value(self, start: int, depth: int) -> tuple[int, list[Parts]]:
        """Where the value ends and, unless it is small, its shares."""
        first = self._read(start, 1)
        self._lone_values += 1
        if depth > _MAX_DEPTH or self._lone_values > _MAX_LONE_VALUES or first not in (b"{", b"["):
            raise self._malformed(start)
        end, shares = (self._object if first == b"{" else self._array)(start, depth + 1)
        return end, shares if end - start > _WINDOW_BYTES else []

    def next_byte(self, offset: int) -> tuple[int, bytes]:
        length = 64
        while window := self._read(offset, length):
            if rest := window.lstrip(b" \t\r\n\0"):
                return offset + len(window) - len(rest), rest[:1]
            offset, length = offset + len(window), _WINDOW_BYTES
        return offset, b""

    def _object(self, start: int, depth: int) -> tuple[int, list[Parts]]:
        small: Parts = []  # repeated in every share: the resource, say
        large: list[tuple[bytes, Parts]] = []
        offset, byte = self.next_byte(start + 1)
        while byte != b"}":
            key = self._read(offset, self._end_of_plain_value(offset) - offset)
            colon, byte = self.next_byte(offset + len(key))
            if byte != b":":
                raise self._malformed(colon)
            value_start, byte = self.next_byte(colon + 1)
            if _HOLDS_SPANS.fullmatch(key) and byte in (b"{", b"["):
                end, shares = self.value(value_start, depth)
            else:
                end, shares = self._end_of_plain_value(value_start), []
            large += [(key, share) for share in shares]
            small += [] if shares else [(offset, end), b","]
            offset, byte = self._after_element(end, b"}")
        return offset + 1, [[b"{", *small, key + b":", *share, b"}"] for key, share in large]

    def _array(self, start: int, depth: int) -> tuple[int, list[Parts]]:
        shares: list[Parts] = []
        length = _WINDOW_BYTES
        offset, byte = self.next_byte(start + 1)
        while byte != b"]":
            end, length = self._end_of_elements(offset, length)
            inner: list[Parts] = []
            if end is None:
                end, inner = self.value(offset, depth)
            shares += [[b"[", *share, b"]"] for share in inner or [[(offset, end)]]]
            offset, byte = self._after_element(end, b"]")
        return offset + 1, shares

    def _end_of_elements(self, start: int, length: int) -> tuple[int | None, int]:
        """The end of some whole elements, if a guess finds one, and how far to look next time."""
        window = self._read(start, length)
        opening = _FIRST_KEY.match(window)
        while opening and (guess := window.rfind(opening[0], 1, length)) > 0:
            elements = window[:guess].rstrip()
            try:
                if elements.endswith(b","):
                    _skim(b"[%b]" % elements[:-1])
                    self._lone_values = 0
                    return start + len(elements) - 1, min(length * 2, _WINDOW_BYTES)
            except (ValueError, RecursionError):
                pass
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
