"""Splits one huge JSON document into small ones of the same shape, each with some of its spans.

The document is never in memory whole. To cut an array we guess where an element starts, from how the first one does,
and let the JSON parser prove the guess: a prefix of an array is valid JSON only if it ends between two elements.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.lazy import lazy_pattern
from skillspec_otel.system.files import FilePart, read_at

type JsonValue = list[FilePart]
"""Text, and ranges of the file, that together are one JSON value."""

MAX_VALUE_BYTES = 64 * 2**20

_WINDOW_BYTES = 2**21
_SMALLEST_WINDOW_BYTES = 2**14
_MAX_DEPTH = 16
_MAX_LONE_VALUES = 2**16  # between two proven guesses: more can only be something other than spans
# What stands beside an envelope says nothing of its spans, so those need not wait for the rest of it.
_HOLDS_SPANS = lazy_pattern(
    rb'(?i)"(?:(?P<envelope>resource_?spans|batches|data|result|traces?|hits)|(?:scope|instrumentation_?library|)_?spans)"'
)
_FIRST_KEYS = lazy_pattern(rb'([\[\s]*\{\s*"[^"]{0,64}")(?:\s*:\s*"[^"]{0,64}"\s*,\s*("[^"]{0,64}"))?')
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_raw_decode = json.JSONDecoder().raw_decode


def too_large(name: str, offset: int) -> InputError:
    problem = "one span, value or message is larger than 64 MiB"
    return InputError(f"{name}, byte {offset:,}", problem, "Check that the file holds spans, and write smaller batches")


class Splitter:
    """A cursor that walks through a file. Each method that splits a value leaves `position` just past that value."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.position = 0
        self._name = name
        self._file = file
        self._lone_values = 0

    def documents(self, start: int) -> Iterator[JsonValue]:
        """The small documents that stand for the JSON value at `start`, as they are found."""
        self.position = start
        if self._next_byte():
            yield from self._whole_or_split(depth=0)
            self._next_byte()

    def _whole_or_split(self, depth: int) -> Iterator[JsonValue]:
        start, was_split = self.position, False
        for smaller in self._split(depth):
            was_split = True
            yield smaller
        if not was_split:
            yield [(start, self.position)]

    def _split(self, depth: int) -> Iterator[JsonValue]:
        """Smaller values of the same shape; none, if this one is small already."""
        first = self._next_byte()
        self._count_lone_value()
        if depth > _MAX_DEPTH or first not in (b"{", b"["):
            raise self._malformed()
        self.position += 1
        return self._split_object(depth + 1) if first == b"{" else self._split_array(depth + 1)

    def _split_object(self, depth: int) -> Iterator[JsonValue]:
        small_members: JsonValue = []  # repeated in every smaller object: the resource, say, which may come last
        waiting: list[JsonValue] = []  # for all of the small members to be known
        while self._next_byte() != b"}":
            start, key = self.position, self._take_key()
            holder = _HOLDS_SPANS().fullmatch(key) if self._next_byte() in (b"{", b"[") else None
            is_small = True
            if holder:
                for value in self._split(depth):
                    is_small = False
                    if holder["envelope"]:
                        yield [b"{", *small_members, key + b":", *value, b"}"]
                    else:
                        waiting.append([key + b":", *value])
            else:
                self._skip_value()
            if is_small:
                small_members += [(start, self.position), b","]
            self._skip_comma(closer=b"}")
        self.position += 1
        for member in waiting:
            yield [b"{", *small_members, *member, b"}"]

    def _split_array(self, depth: int) -> Iterator[JsonValue]:
        array_start, window_bytes = self.position, _WINDOW_BYTES
        waiting: list[JsonValue] = []  # for the array to prove large
        while self._next_byte() != b"]":
            start = self.position
            end, window_bytes = self._end_of_elements(window_bytes)
            found: Iterable[JsonValue]
            if end:
                found, self.position = [[(start, end)]], end
            else:
                found = self._whole_or_split(depth)
            for elements in found:
                waiting.append([b"[", *elements, b"]"])
                if self.position - array_start > _WINDOW_BYTES:
                    yield from waiting
                    waiting = []
            self._skip_comma(closer=b"]")
        if self.position - array_start > _WINDOW_BYTES:
            yield from waiting
        self.position += 1

    def _end_of_elements(self, length: int) -> tuple[int | None, int]:
        """The end of some whole elements within `length` bytes, if a guess finds one, and how far to look next time."""
        window = read_at(self._file, self.position, length)
        # The second key tells a Jaeger trace from a span within it, which starts alike.
        first_key, second_key = found.groups(b"") if (found := _FIRST_KEYS().match(window)) else (b"", b"")
        while first_key:
            guess = window.rfind(first_key, 1, max(window.rfind(second_key, 0, length), 0))
            if guess <= 0:
                break
            comma = window.rfind(b",", 0, guess)
            if comma > 0 and not window[comma + 1 : guess].strip() and _are_whole_elements(memoryview(window)[:comma]):
                self._lone_values = 0
                return self.position + comma, min(length * 2, _WINDOW_BYTES)
            length = min(length, guess) // 2
        return None, min(max(length * 2, _SMALLEST_WINDOW_BYTES), _WINDOW_BYTES)

    def _next_byte(self) -> bytes:
        """Move past blank space, and return the byte there; none at the end of the file."""
        length = 64
        while window := read_at(self._file, self.position, length):
            rest = window.lstrip(b" \t\r\n\0")
            self.position += len(window) - len(rest)
            if rest:
                return rest[:1]
            length = _WINDOW_BYTES
        return b""

    def _take_key(self) -> bytes:
        start = self.position
        self._skip_value()
        key = read_at(self._file, start, self.position - start)
        if self._next_byte() != b":":
            raise self._malformed()
        self.position += 1
        return key

    def _skip_comma(self, closer: bytes) -> None:
        byte = self._next_byte()
        if byte == b",":
            self.position += 1
        elif byte != closer:
            raise self._malformed()

    def _skip_value(self) -> None:
        """For one that holds no spans. Latin-1 has a character for each byte, so the parser's offsets are ours."""
        self._count_lone_value()
        for length in 2**9, 2**14, 2**19, 2**23:
            try:
                self.position += _raw_decode(read_at(self._file, self.position, length).decode("latin-1"))[1]
                return
            except ValueError:
                continue
            except RecursionError:
                break
        raise self._malformed()

    def _count_lone_value(self) -> None:
        self._lone_values += 1
        if self._lone_values > _MAX_LONE_VALUES:
            raise self._malformed()

    def _malformed(self) -> InputError:
        problem = "the JSON here is cut, malformed, over 8 MiB in one field, or not spans"
        return InputError(f"{self._name}, byte {self.position:,}", problem, "Check the file, or fetch it again")


def _are_whole_elements(text: memoryview) -> bool:
    with suppress(ValueError, RecursionError):
        _skim(b"".join([b"[", text, b"]"]))
        return True
    return False
