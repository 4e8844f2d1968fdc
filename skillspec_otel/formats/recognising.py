"""A glance at a file, without parsing it: whether it may hold spans or runs, or did before it was cut short."""

import re

from skillspec_otel.formats.chunks import ZSTD_MAGIC, framing_of
from skillspec_otel.formats.otlp_json import USUAL_START
from skillspec_otel.formats.packing import GZIP_MAGIC
from skillspec_otel.formats.word_search import WordSearch
from skillspec_otel.model.lazy import lazy_pattern
from skillspec_otel.system.files import read_start

LOOKS_FOR_A_SIGN_BYTES = (2**16, 2**24)
"""A file is read if this much of it has a sign of spans. Most have one at once."""
_KEY_OF_SPANS = lazy_pattern(
    rb'"(?:resource_?(?:[Ss]pans|[Ll]ogs|[Mm]etrics|[Pp]rofiles)|scopeSpans|batches|traceI[Dd]|TraceId'
    rb'|start_time_unix_nano|skillspec\.run\.key)"\s*:|"context"\s*:\s*\{\s*"(?:trace|span)_id"'
)
_OUR_PREFIX = b"skillspec."
_WORDS_OF_RUNS = WordSearch(_OUR_PREFIX, b"harness_rsi.", b"gen_ai.", b"openinference.span.kind", b"mlflow.spanType")
_START_OF_A_SPAN_BYTES = 512
_USUAL_STARTS = (USUAL_START, GZIP_MAGIC, ZSTD_MAGIC)
_RUN_KEY = lazy_pattern(rb"\b[0-9a-f]{32}\b")
# zip, xz, bzip2, 7-Zip, gzip and tar. One layer of gzip has been taken off by then.
_ARCHIVE = re.compile(rb"PK\x03\x04|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf|\x1f\x8b|.{257}ustar", re.DOTALL)
_ONLY_A_LENGTH = re.compile(rb"\0.{0,6}|\n[\x80-\xff].{0,28}", re.DOTALL)  # of a frame, or of a protobuf field


def has_sign_of_spans(text: bytes) -> bool:
    return _KEY_OF_SPANS().search(text) is not None


def mentions_runs(text: bytes) -> bool:
    """Or an agent's instrumentation, which is counted."""
    # Most of our own spans say so at once, and then the rest of the text need not be read.
    return _OUR_PREFIX in text[:_START_OF_A_SPAN_BYTES] or _WORDS_OF_RUNS.finds_any_in(text)


def may_hold_spans(path: str) -> bool:
    starts = (read_start(path, size) for size in LOOKS_FOR_A_SIGN_BYTES)
    return framing_of(path) != "json" or any(map(has_sign_of_spans, starts))


def plainly_holds_runs(path: str) -> bool:
    """In whatever format. A page that only explains our attributes has no value for a key."""
    text = read_start(path, LOOKS_FOR_A_SIGN_BYTES[-1])
    return b"skillspec.run.key" in text and b"skillspec.checksum" in text and _RUN_KEY().search(text) is not None


def is_archive(path: str) -> bool:
    return _ARCHIVE.match(read_start(path, 262)) is not None


def is_only_remains(path: str) -> bool:
    """Whether a power cut has left NUL bytes where its dialect would show, or it ends before that."""
    start = read_start(path, 32)
    if not start:
        return False
    if not start.strip(b"\0"):
        rest = read_start(path, LOOKS_FOR_A_SIGN_BYTES[-1]).strip(b"\0")
        return not rest or (_OUR_PREFIX in rest and not has_sign_of_spans(rest))
    return bool(_ONLY_A_LENGTH.fullmatch(start)) or any(usual.startswith(start) for usual in _USUAL_STARTS)


def is_file_of_spans(path: str) -> bool:
    """A page or a report can quote spans, so this goes by how the file starts as well."""
    start = read_start(path, 64).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return start.startswith((GZIP_MAGIC, ZSTD_MAGIC)) or (not start.startswith((b"<", b"#")) and may_hold_spans(path))
