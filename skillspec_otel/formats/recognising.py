"""Whether a file that nobody named holds spans, or held them before it was cut short."""

from __future__ import annotations

import re

from skillspec_otel.formats.chunks import ZSTD_MAGIC, framing_of
from skillspec_otel.formats.dialects import has_marker
from skillspec_otel.formats.packing import GZIP_MAGIC
from skillspec_otel.system.files import read_start

# A file is read if this much of it shows a dialect. Most show it at once.
_LOOKS_FOR_A_MARKER_BYTES = (2**16, 2**24)
_USUAL_STARTS = (b'{"resourceSpans":', GZIP_MAGIC, ZSTD_MAGIC)
_ONLY_A_LENGTH = re.compile(rb"\0.{0,6}|\n[\x80-\xff].{0,28}", re.DOTALL)  # of a frame, or of a protobuf field


def may_hold_spans(path: str) -> bool:
    return framing_of(path) != "json" or any(has_marker(read_start(path, size)) for size in _LOOKS_FOR_A_MARKER_BYTES)


def is_only_remains(path: str) -> bool:
    """Whether a power cut has left NUL bytes where its dialect would show, or it ends before that."""
    start = read_start(path, 32)
    if not start:
        return False
    if not start.strip(b"\0"):
        rest = read_start(path, _LOOKS_FOR_A_MARKER_BYTES[-1]).strip(b"\0")
        return not rest or (b"skillspec." in rest and not has_marker(rest))
    return bool(_ONLY_A_LENGTH.fullmatch(start)) or any(usual.startswith(start) for usual in _USUAL_STARTS)


def is_file_of_spans(path: str) -> bool:
    """A page or a report can quote spans, so this goes by how the file starts as well."""
    start = read_start(path, 64).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return start.startswith((GZIP_MAGIC, ZSTD_MAGIC)) or (not start.startswith((b"<", b"#")) and may_hold_spans(path))
