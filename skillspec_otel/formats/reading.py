"""Reads one chunk of a file. Whatever in it is broken is named by its place, and costs only itself."""

import json
import re
from collections.abc import Iterator
from io import BytesIO
from itertools import pairwise
from typing import NamedTuple

import msgspec

from skillspec_otel.formats.chunks import (
    FRAME_HEADER_BYTES,
    ZSTD_MAGIC,
    Chunk,
    document_starts,
    end_of_whole_fields,
    hole_in,
)
from skillspec_otel.formats.common import SpanFilter
from skillspec_otel.formats.dialects import NotSpansError, UnknownShapeError, read_document
from skillspec_otel.formats.large_json import MAX_VALUE_BYTES
from skillspec_otel.formats.packing import unpack
from skillspec_otel.formats.recognising import has_sign_of_spans, mentions_runs
from skillspec_otel.model.errors import CutShortError, InputError, file_errors
from skillspec_otel.model.records import BOM
from skillspec_otel.model.spans import Batch

_SPACE = b" \t\r\n\0"  # Zipkin's replies can end in NUL bytes
_MOST_ERRORS_A_CHUNK = 5
_HOLE = b"\0" * 16  # what a power cut leaves in the place of data that had not reached the disk
_ERRORS_OF_BAD_TEXT = (ValueError, OverflowError, RecursionError)
# A line that starts at the margin, or the one after a bracket that closes a pretty-printed document.
_POSSIBLE_DOCUMENT_START = re.compile(rb"\n(?=[^\s}\]])|\n[}\]]\r?\n")


class _Failure(NamedTuple):
    offset: int
    """In the chunk."""
    document: bytes
    error: Exception

    @property
    def is_other_text(self) -> bool:
        return isinstance(self.error, NotSpansError)

    @property
    def looks_cut(self) -> bool:
        if self.is_other_text:
            return self.document.startswith(b"{") and not self.document.endswith(b"}")
        return isinstance(self.error, json.JSONDecodeError)


def read_chunk(chunk: Chunk, wanted: SpanFilter) -> Batch:
    """Never raises: errors are in the batch."""
    reader = _ChunkReader(chunk, wanted)
    try:
        with file_errors(chunk.name, "read"):
            reader.read()
    except InputError as error:
        reader.batch.errors.append(error)
    return reader.batch


def cut_short(place: str) -> CutShortError:
    advice = "Fetch or export the file again; if it is still being written, add --wait"
    return CutShortError(
        place, "it is cut short or damaged, so runs may be missing. What is whole of it was read", advice
    )


def unknown_format(place: str) -> InputError:
    advice = "Give OTLP (JSON or protobuf), or what Jaeger, Tempo, Grafana, Zipkin, Phoenix, MLflow or ClickHouse saves"
    advice += ". An RSI file, which `import` does not take, is JSON Lines with the header first"
    return InputError(place, "it is not a trace file in any format that this tool knows", advice)


class _ChunkReader:
    def __init__(self, chunk: Chunk, wanted: SpanFilter) -> None:
        self.batch = Batch()
        self._chunk = chunk
        self._wanted = wanted

    def read(self) -> None:
        text = self._chunk.load()
        if self._chunk.framing == "json":
            self._read_documents(text)
        else:
            self._read_messages(text)

    def _read_documents(self, text: bytes) -> None:
        failures: list[_Failure] = []
        hole_at = text.find(_HOLE) if b"\0" in text else -1  # one byte is found many times faster
        if hole_at >= 0:
            text = re.sub(_HOLE + b"+", lambda hole: b"\n" + b" " * (len(hole[0]) - 2) + b"\n", text)
        for offset, document in _documents(text, document_starts(text)):
            try:
                self.batch.add(read_document(document, self._wanted))
            except _ERRORS_OF_BAD_TEXT as error:
                failures += self._salvage(_Failure(offset, document, error))
        if failures:
            self._report(text, failures)
        if hole_at >= 0 and not (self.batch.is_backends_reply or self.batch.is_not_spans):
            self.batch.errors.append(hole_in(self._place(hole_at)))

    def _salvage(self, failure: _Failure) -> list[_Failure]:
        """A broken line, or a stray one, runs into its neighbours. Read those, and return what is really broken."""
        starts = (found.end() for found in _POSSIBLE_DOCUMENT_START.finditer(failure.document))
        smaller = list(_documents(failure.document, starts))
        if len(smaller) < 2 or not has_sign_of_spans(failure.document):
            return [failure]
        saved, failures = Batch(), []
        for offset, document in smaller:
            try:
                saved.add(read_document(document, self._wanted))
            except _ERRORS_OF_BAD_TEXT as error:
                failures.append(_Failure(failure.offset + offset, document, error))
        if not saved.seen:
            return [failure]
        self.batch.add(saved)
        return failures

    def _report(self, text: bytes, failures: list[_Failure]) -> None:
        batch, last = self.batch, failures[-1]
        is_among_spans = batch.seen > 0 or self._chunk.offset > 0
        if not is_among_spans and all(failure.is_other_text for failure in failures):
            batch.is_not_spans = True
            batch.of_unknown_shape = [each.document for each in failures if isinstance(each.error, UnknownShapeError)]
            return
        is_last_line = self._chunk.is_last and text.endswith(last.document) and b"\n" not in last.document
        if is_last_line and is_among_spans and last.looks_cut:
            failures = failures[:-1]
            self._report_cut(self._place(last.offset), last.document)
        # A console exporter shares its file with whatever else the program prints.
        strays = {each.offset for each in failures if each.is_other_text and not mentions_runs(each.document)}
        if strays and batch.seen:
            batch.notes.append(f"Passed over text that is not spans, from {self._place(min(strays))}.")
        broken = [failure for failure in failures if failure.offset not in strays]
        batch.errors += map(self._explain, broken[:_MOST_ERRORS_A_CHUNK])
        batch.unreadable += [failure.document for failure in broken]

    def _report_cut(self, place: str, rest: bytes) -> None:
        self.batch.errors.append(cut_short(place))
        self.batch.unreadable.append(rest)

    def _explain(self, failure: _Failure) -> InputError:
        error = failure.error
        if isinstance(error, json.JSONDecodeError):
            place = f"{self._place(failure.offset + len(error.doc[: error.pos].encode()))}, column {error.colno}"
            return InputError(place, f"the JSON is cut or malformed ({error.msg})", "Fetch or export it again")
        if isinstance(error, UnknownShapeError):
            return unknown_format(self._place(failure.offset))
        if isinstance(error, RecursionError):
            problem = "the JSON is nested too deep to be spans"
        elif isinstance(error, msgspec.ValidationError):
            problem = f"a span is not as its format says ({error})"
        else:
            problem = "this is not a batch of spans"
        return InputError(self._place(failure.offset), problem, "Mend or remove it, and import again")

    def _place(self, offset: int) -> str:
        chunk = self._chunk
        if len(chunk.parts) > 1:
            return f"{chunk.name}, after byte {chunk.offset:,}"
        line, left = 1, chunk.offset + offset
        with open(chunk.path, "rb") as file:
            while left and (block := file.read(min(left, 2**20))):
                line, left = line + block.count(b"\n"), left - len(block)
        return f"{chunk.name}, line {line}"

    def _read_messages(self, text: bytes) -> None:
        if self._chunk.framing == "protobuf":
            self._read_or_report(0, text)
            return
        start = 0
        while start < len(text) and len(self.batch.errors) < _MOST_ERRORS_A_CHUNK:
            body = start + FRAME_HEADER_BYTES
            end = body + int.from_bytes(text[start:body])
            if end > len(text):
                place = self._byte_place(start)
                self._report_cut(place, _unpacked_message(place, text[body:]))
            else:
                self._read_or_report(start, text[body:end])
            start = end

    def _read_or_report(self, offset: int, packed: bytes) -> None:
        place = self._byte_place(offset)
        message = _unpacked_message(place, packed)
        try:
            self.batch.add(self._read_message(message))
        except ValueError, RecursionError:
            self.batch.errors.append(
                InputError(place, "the message is cut, or is not OTLP", "Fetch or export it again")
            )
            end = 0 if message.startswith(b"{") else end_of_whole_fields(message)
            try:
                self.batch.add(self._read_message(message[:end]))
            except ValueError, RecursionError:
                end = 0
            self.batch.unreadable.append(message[end:])

    def _read_message(self, message: bytes) -> Batch:
        if message.startswith(b"{"):
            return read_document(message, self._wanted)
        from skillspec_otel.formats import otlp_protobuf  # the protobuf library is slow to import

        return otlp_protobuf.read(message, self._wanted)

    def _byte_place(self, offset: int) -> str:
        return f"{self._chunk.name}, byte {self._chunk.offset + offset:,}"


def _unpacked_message(place: str, message: bytes) -> bytes:
    if not message.startswith(ZSTD_MAGIC):
        return message
    plain = BytesIO()
    unpack(place, BytesIO(message), plain, MAX_VALUE_BYTES)
    return plain.getvalue()


def _documents(text: bytes, starts: Iterator[int]) -> Iterator[tuple[int, bytes]]:
    """What lies between the starts, less the blank space around it, each after its offset."""
    for start, end in pairwise([0, *starts, len(text)]):
        if document := text[start:end].removeprefix(BOM).lstrip(_SPACE):
            yield end - len(document), document.rstrip(_SPACE)
