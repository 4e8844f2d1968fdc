"""Cuts a file of spans, of any size, into chunks that can each be read alone, in any process."""

import os
import re
from collections.abc import Generator, Iterator
from typing import IO, Literal

from msgspec import Struct

from skillspec_otel.formats.large_json import MAX_VALUE_BYTES, Splitter, too_large
from skillspec_otel.model.errors import InputError
from skillspec_otel.system.files import FilePart, read_at, read_parts, read_start

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
FRAME_HEADER_BYTES = 4
"""The Collector's file exporter puts each message's length before it."""
CHUNK_BYTES = 2**21
_USUAL_PACKING = 16
_LONGEST_FIELD_HEADER_BYTES = 11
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
    parts: list[FilePart]
    """Ranges of the file, and the brackets that make a document of them."""
    is_last: bool = False

    def load(self) -> bytes:
        return b"".join(read_parts(self.path, self.parts))

    @property
    def offset(self) -> int:
        """Where its spans begin in the file. They are the longest range; the others are what surrounds them."""
        ranges = [part for part in self.parts if isinstance(part, tuple)]
        return max(ranges, key=lambda part: part[1] - part[0])[0]


def framing_of(path: str) -> Framing:
    start = read_start(path, 4096)
    if start[:1] < b"\x08" and start[FRAME_HEADER_BYTES:].startswith((b"{", b"\n", ZSTD_MAGIC)):
        return "frames"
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


def hole_in(place: str) -> InputError:
    problem = "NUL bytes stand where spans should be, as a power cut leaves them"
    return InputError(place, problem, "Export its runs again, and move this file away")


def cut(name: str, path: str) -> Iterator[Chunk]:
    """Raises InputError or OSError, after the chunks that come before the fault."""
    framing = framing_of(path)
    with open(path, "rb", buffering=0) as file:
        size, start = os.fstat(file.fileno()).st_size, 0
        while start < size:
            if framing == "json":
                end = _end_of_documents(file, start, size)
            else:
                end = _end_of_messages(name, file, start, size, framing)
            if end is None:
                start = yield from _cut_large_document(name, path, file, start, size)
            else:
                yield Chunk(name, path, framing, [(start, end)], is_last=end == size)
                start = end


def _cut_large_document(name: str, path: str, file: IO[bytes], start: int, size: int) -> Generator[Chunk, None, int]:
    """Returns where the next document starts."""
    splitter = Splitter(name, file)
    try:
        for parts in splitter.documents(start):
            yield Chunk(name, path, "json", parts)
    except InputError:
        # Broken text that is not too long goes to the reader, which saves the lines around it.
        text = read_at(file, start, _LONGEST_BROKEN_TEXT)
        end = size if start + len(text) == size else start + text.rfind(b"\n{") + 1
        if end == start:
            raise
        yield Chunk(name, path, "json", [(start, end)], is_last=end == size)
        return end
    return splitter.position


def _end_of_documents(file: IO[bytes], start: int, size: int) -> int | None:
    """Where to end a chunk, or None if the next document alone is too large for one."""
    if size - start <= CHUNK_BYTES:
        return size
    # Look a little way past half a chunk, then further, and last from the very start.
    for skip, length in (CHUNK_BYTES // 2, 2**19), (CHUNK_BYTES // 2, CHUNK_BYTES), (0, _LONGEST_WHOLE_DOCUMENT):
        if found := next(document_starts(read_at(file, start + skip, length)), None):
            return start + skip + found
    return size if size - start <= _LONGEST_WHOLE_DOCUMENT else None


def _end_of_messages(name: str, file: IO[bytes], start: int, size: int, framing: Framing) -> int:
    end, unpacked_bytes = start, 0
    while end < size and unpacked_bytes < CHUNK_BYTES // 2:
        head = read_at(file, end, _LONGEST_FIELD_HEADER_BYTES)
        if not head.strip(b"\0"):
            if end > start:
                break
            raise hole_in(f"{name}, byte {end:,}")
        is_frame = framing == "frames"
        length = FRAME_HEADER_BYTES + int.from_bytes(head[:FRAME_HEADER_BYTES]) if is_frame else _field_length(head)
        if length > MAX_VALUE_BYTES:
            raise too_large(name, end)
        end += length
        is_packed = head[FRAME_HEADER_BYTES:].startswith(ZSTD_MAGIC)
        unpacked_bytes += length * _USUAL_PACKING if is_packed else length
    return min(end, size)


def end_of_whole_fields(message: bytes) -> int:
    """How much can be read of a protobuf message that is cut short."""
    end = 0
    while (length := _field_length(message[end : end + _LONGEST_FIELD_HEADER_BYTES])) > 1 and end + length <= len(
        message
    ):
        end += length
    return end


def _field_length(head: bytes) -> int:
    """Of a whole protobuf field: a tag, the content's length in 7-bit digits, and the content."""
    content_bytes = digits = 0
    for byte in head[1:]:
        content_bytes |= (byte & 0x7F) << 7 * digits
        digits += 1
        if byte < 0x80:
            break
    return 1 + digits + content_bytes
