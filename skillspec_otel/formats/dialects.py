"""Reads a chunk: tells each document's dialect from its content, and names the place of whatever is broken."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from itertools import pairwise

import msgspec

from skillspec_otel.formats.chunks import ZSTD_MAGIC, Chunk, document_starts
from skillspec_otel.formats.common import Wanted
from skillspec_otel.formats.large_json import MAX_VALUE_BYTES
from skillspec_otel.formats.sources import unpack
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import BOM
from skillspec_otel.model.spans import Batch

HOLDS_NO_SPANS = ", which holds no spans."

_Failure = tuple[int, bytes, Exception]  # a document, after its offset in the chunk
_Reader = Callable[[bytes, Wanted, Batch], None]

# The first of these in a document tells its dialect. A dialect's module is loaded when it is first met.
_SIGNS = {
    rb'(?:resource(?:Spans|Logs|Metrics|Profiles)|batches)"\s*:': "otlp_json.read",
    rb'resource_(?:spans|logs|metrics|profiles)"\s*:': "otlp_json.read_snake_case",
    rb'traces"\s*:\s*\[\s*\{\s*"traceID"\s*:\s*"\w+"\s*,\s*"root': "",  # Tempo's search results
    rb'traceID"\s*:': "jaeger_ui.read",
    rb'traceId"\s*:': "zipkin.read",
    rb'TraceId"\s*:': "clickhouse.read",
    rb'name"\s*:\s*"TraceId"\s*,\s*"type"': "clickhouse.read_result",
    rb'context"\s*:\s*\{\s*"(?:trace|span)_id"': "console.read",
}
_first_sign = re.compile(b'"(?:%b)' % b"|".join(b"(%b)" % sign for sign in _SIGNS)).search
_READERS = list(_SIGNS.values())
_NO_SPANS = re.compile(rb'\[\s*\]|\{\s*(?:\}|"(?:data|trace|result)"\s*:\s*(?:null|\[\s*\]|\{\s*\}))')
_JSON_START = re.compile(rb"\{|\[\s*[{\[\]]")
_SPACE = b" \t\r\n\0"  # Zipkin's replies can end in NUL bytes
_MOST_ERRORS_A_CHUNK = 5
_skim_all = msgspec.json.Decoder(msgspec.Raw).decode_lines


class _NotSpansError(ValueError):
    pass


def read_chunk(chunk: Chunk, wanted: Wanted) -> Batch:
    batch = Batch()
    try:
        with file_errors(chunk.name, "read"):
            text = chunk.load()
            if chunk.framing == "json":
                _read_documents(chunk, text, wanted, batch)
            else:
                _read_messages(chunk, text, wanted, batch)
    except InputError as error:
        batch.errors.append(error)
    return batch


def _reader(name: str) -> _Reader:
    module, _, function = name.partition(".")
    reader: _Reader = getattr(import_module(f"skillspec_otel.formats.{module}"), function)
    return reader


def _read_document(document: bytes, wanted: Wanted, batch: Batch) -> None:
    """All of it or nothing. Raises ValueError or RecursionError."""
    if not _JSON_START.match(document):
        raise _NotSpansError
    if (sign := _first_sign(document)) and (reader := _READERS[(sign.lastindex or 1) - 1]):
        found = Batch()
        _reader(reader)(document, wanted, found)
        batch.spans += found.spans
        batch.seen += found.seen
    elif not _NO_SPANS.match(document):
        raise _NotSpansError


def _read_leniently(document: bytes, wanted: Wanted, batch: Batch) -> None:
    """Also takes documents back to back, and what the fast parser refuses: NaN, lone surrogates, split characters."""
    try:
        return _read_document(document, wanted, batch)
    except (msgspec.ValidationError, _NotSpansError):
        raise
    except ValueError:
        pass
    documents = []
    with suppress(ValueError):
        documents = [bytes(text) for text in _skim_all(document)]
    if len(documents) < 2:
        plain = json.loads(document.decode(errors="replace"), parse_constant=str)
        documents = [json.dumps(plain, ensure_ascii=False).encode(errors="replace")]
    for text in documents:
        _read_document(text, wanted, batch)
    return None


def _documents(text: bytes, starts: Iterator[int]) -> Iterator[tuple[int, bytes]]:
    for start, end in pairwise([0, *starts, len(text)]):
        if document := text[start:end].removeprefix(BOM).lstrip(_SPACE):
            yield end - len(document), document.rstrip(_SPACE)


def _read_documents(chunk: Chunk, text: bytes, wanted: Wanted, batch: Batch) -> None:
    failures: list[_Failure] = []
    for offset, document in _documents(text, document_starts(text)):
        try:
            _read_leniently(document, wanted, batch)
        except (ValueError, OverflowError, RecursionError) as failure:
            failures += _salvage(offset, document, failure, wanted, batch)
    if failures:
        _report(chunk, text, failures, wanted, batch)


def _report(chunk: Chunk, text: bytes, failures: list[_Failure], wanted: Wanted, batch: Batch) -> None:
    is_among_spans = batch.seen or chunk.offset
    if not is_among_spans and all(isinstance(error, _NotSpansError) for _, _, error in failures):
        _refuse_file(chunk, batch)
        return
    offset, document, error = failures[-1]
    is_last_line = chunk.is_last and text.endswith(document) and b"\n" not in document
    if is_last_line and is_among_spans and _is_cut(document, error):
        failures.pop()
        batch.unfinished = document
        batch.notes.append(f"{_place(chunk, offset)} is cut short, or still being written, and was left out.")
    # A console exporter shares its file with whatever else the program prints.
    strays = {at for at, document, error in failures if isinstance(error, _NotSpansError) and not wanted(document)}
    if strays and batch.seen:
        batch.notes.append(f"Passed over text that is not spans, from {_place(chunk, min(strays))}.")
    broken = [failure for failure in failures if failure[0] not in strays]
    batch.errors += [_explain(chunk, *failure) for failure in broken[:_MOST_ERRORS_A_CHUNK]]


def _salvage(offset: int, document: bytes, error: Exception, wanted: Wanted, batch: Batch) -> list[_Failure]:
    """A broken line, or a stray one, runs into its neighbours. Read those, and return what is really broken."""
    edges = (found.end() for found in re.finditer(rb"\n(?=[^\s}\]])|\n[}\]]\r?\n", document))
    pieces = list(_documents(document, edges))
    failures: list[_Failure] = []
    found = Batch()
    for start, piece in pieces if len(pieces) > 1 and _first_sign(document) else ():
        try:
            _read_leniently(piece, wanted, found)
        except (ValueError, OverflowError, RecursionError) as piece_error:
            failures.append((offset + start, piece, piece_error))
    if not found.seen:
        return [(offset, document, error)]
    batch.spans += found.spans
    batch.seen += found.seen
    return failures


def _is_cut(document: bytes, error: Exception) -> bool:
    if isinstance(error, _NotSpansError):
        return document.startswith(b"{") and not document.endswith(b"}")
    return isinstance(error, json.JSONDecodeError)


def _place(chunk: Chunk, offset: int) -> str:
    if len(chunk.parts) > 1:
        return f"{chunk.name}, after byte {chunk.offset:,}"
    line, left = 1, chunk.offset + offset
    with open(chunk.path, "rb") as file:
        while left and (block := file.read(min(left, 2**20))):
            line, left = line + block.count(b"\n"), left - len(block)
    return f"{chunk.name}, line {line}"


def _explain(chunk: Chunk, offset: int, document: bytes, error: Exception) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        place = f"{_place(chunk, offset + len(error.doc[: error.pos].encode()))}, column {error.colno}"
        return InputError(place, f"the JSON is cut or malformed ({error.msg})", "Fetch or export it again")
    if isinstance(error, RecursionError):
        problem = "the JSON is nested too deep to be spans"
    elif isinstance(error, msgspec.ValidationError):
        problem = f"a span is not as its format says ({error})"
    else:
        problem = "this is not a batch of spans"
    return InputError(_place(chunk, offset), problem, "Mend or remove it, and import again")


def _refuse_file(chunk: Chunk, batch: Batch) -> None:
    if chunk.is_guess:
        batch.notes.append(f"Passed over {chunk.name}{HOLDS_NO_SPANS}")
        return
    advice = "Give OTLP (JSON or protobuf), or traces from Jaeger, Tempo, Grafana, Zipkin or ClickHouse"
    advice += ". An RSI file, which `import` does not take, is JSON Lines with the header first"
    batch.errors.append(InputError(chunk.name, "it is not a trace file in any format that this tool knows", advice))


def _read_messages(chunk: Chunk, text: bytes, wanted: Wanted, batch: Batch) -> None:
    start = 0
    while start < len(text):
        end = start + 4 + int.from_bytes(text[start : start + 4]) if chunk.framing == "frames" else len(text)
        place = f"{chunk.name}, byte {chunk.offset + start:,}"
        message = text[start + 4 * (chunk.framing == "frames") : end]
        if end > len(text) and (start or chunk.offset):
            batch.unfinished = message
            batch.notes.append(f"The message at {place} is cut short, or still being written, and was left out.")
            return
        try:
            if message.startswith(ZSTD_MAGIC):
                unpack(place, BytesIO(message), plain := BytesIO(), MAX_VALUE_BYTES)
                message = plain.getvalue()
            read = _read_leniently if message.startswith(b"{") else _reader("otlp_protobuf.read")
            read(message, wanted, batch)
        except (ValueError, RecursionError):
            batch.errors.append(InputError(place, "the message is cut, or is not OTLP", "Fetch or export it again"))
        if len(batch.errors) >= _MOST_ERRORS_A_CHUNK:
            return
        start = end
