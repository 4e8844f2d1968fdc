"""Cuts a file of spans, of any size, into chunks that can each be read alone, in any process."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from skillspec_otel.formats.large_json import MAX_VALUE_BYTES, Parts, Splitter, too_large
from skillspec_otel.model.errors import InputError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CHUNK_BYTES = 2**21
_USUAL_PACKING = 16
_LONGEST_WHOLE_DOCUMENT = 2**22
_LONGEST_BROKEN_TEXT = 2**24

# In valid JSON, a value can follow another without a comma only at the top level.
_DOCUMENT_START = re.compile(rb"\n[{\[]")
_CONTROL_BYTE = re.compile(rb"[\x01-\x08\x0e-\x1a]")

Framing = Literal["json", "protobuf", "frames"]


class Chunk(Struct):
    name: str
    """The file as the user knows it."""
    path: str
    framing: Framing
    parts: Parts
    """Ranges of the file, and the brackets that make a document of them."""
    is_last: bool = False
    is_guess: bool = False
    """The file was found in a folder, so it need not hold spans at all."""

    def load(self) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            read = (os.pread(file.fileno(), p[1] - p[0], p[0]) if isinstance(p, tuple) else p for p in self.parts)
            return b"".join(read)

    @property
    def offset(self) -> int:
        return max((part for part in self.parts if isinstance(part, tuple)), key=lambda part: part[1] - part[0])[0]


def framing_of(start: bytes) -> Framing:
    if start[:1] < b"\x08" and start[4:].startswith((b"{", b"\n", ZSTD_MAGIC)):
        return "frames"  # the Collector's file exporter: a 4-byte length before each message
    # Protobuf starts with the byte of a newline.
    return "protobuf" if start.startswith(b"\n") and _CONTROL_BYTE.search(start) else "json"


def document_starts(text: bytes) -> Iterator[int]:
    """Where a JSON document begins at the start of a line, right after another."""
    at = 0
    # `find` crosses a long line many times faster than a pattern does.
    while (at := text.find(b"\n", at)) >= 0 and (found := _DOCUMENT_START.search(text, at)):
        at = found.start() + 1
        if text[max(at - 256, 0) : at].rstrip(b" \t\r\n\0").endswith((b"}", b"]")):
            yield at


def cut(name: str, path: str, *, is_guess: bool = False) -> Iterator[Chunk]:
    with open(path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        size = os.fstat(descriptor).st_size
        framing = framing_of(os.pread(descriptor, 4096, 0))
        start = 0
        while start < size:
            if size - start <= CHUNK_BYTES and framing == "json":
                end: int | None = size
            elif framing == "json":
                end = _end_of_documents(descriptor, start, size)
            else:
                end = _end_of_messages(name, descriptor, start, size, framing)
            if end is None:
                splitter = Splitter(name, descriptor)
                try:
                    yield from (
                        Chunk(name, path, framing, parts, False, is_guess) for parts in splitter.documents(start)
                    )
                except InputError:
                    # Broken text that is not too long goes to the reader, which saves the lines around it.
                    if not (end := _end_of_broken_text(descriptor, start, size)):
                        raise
                else:
                    start = splitter.end
                    continue
            yield Chunk(name, path, framing, [(start, end)], end == size, is_guess)
            start = end


def _end_of_broken_text(descriptor: int, start: int, size: int) -> int | None:
    text = os.pread(descriptor, _LONGEST_BROKEN_TEXT, start)
    length = len(text) if start + len(text) == size else text.rfind(b"\n{") + 1
    return start + length if length else None


def _end_of_documents(descriptor: int, start: int, size: int) -> int | None:
    """Where to end a chunk, or None if the next document alone is too large for one."""
    for skip, length in (CHUNK_BYTES // 2, 2**19), (CHUNK_BYTES // 2, CHUNK_BYTES), (0, _LONGEST_WHOLE_DOCUMENT):
        if found := next(document_starts(os.pread(descriptor, length, start + skip)), None):
            return start + skip + found
    return size if size - start <= _LONGEST_WHOLE_DOCUMENT else None


def _end_of_messages(name: str, descriptor: int, start: int, size: int, framing: Framing) -> int:
    end, weight = start, 0
    while end < size and weight < CHUNK_BYTES // 2:
        head = os.pread(descriptor, 11, end)
        if framing == "frames":
            length = 4 + int.from_bytes(head[:4])
        else:  # a tag, then a length in 7-bit digits
            digits = head[1 : 2 + next((index for index, byte in enumerate(head[1:]) if byte < 0x80), 0)]
            length = 1 + len(digits) + sum((byte & 0x7F) << 7 * index for index, byte in enumerate(digits))
        if length > MAX_VALUE_BYTES:
            raise too_large(name, end)
        end += length
        weight += length * (_USUAL_PACKING if head[4:8] == ZSTD_MAGIC else 1)
    return min(end, size)
