"""Where exported spans go: a file of OTLP JSON lines, or a backend."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Protocol

from skillspec_otel.backends.retry import PATIENCE_S
from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.formats import otlp_json_writer
from skillspec_otel.formats.common import requests
from skillspec_otel.model.errors import BackendError, file_errors
from skillspec_otel.model.spans import Span

_RECORDS_A_REQUEST = 2500  # about 1 MB of JSON
_LINE_START = b'{"resourceSpans":'


class Sink(Protocol):
    def send(self, spans: list[Span]) -> None: ...


class Outbox:
    """Gathers spans into requests, and remembers whose spans a failed one held."""

    def __init__(self, sink: Sink) -> None:
        self.failures: dict[int, BackendError] = {}
        self._sink = sink
        self._spans: list[Span] = []
        self._owners: set[int] = set()
        self._weight = 0

    def add(self, owner: int, spans: Iterable[Span]) -> None:
        for span in spans:
            self._spans.append(span)
            self._owners.add(owner)
            self._weight += len(span.events) + len(span.attributes) // 4
            if self._weight >= _RECORDS_A_REQUEST:
                self.flush()

    def flush(self) -> None:
        spans, owners, self._spans, self._owners, self._weight = self._spans, self._owners, [], set(), 0
        try:
            if spans:
                self._sink.send(spans)
        except BackendError as error:
            self.failures |= dict.fromkeys(owners, error)


class LineSink:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name

    def send(self, spans: list[Span]) -> None:
        with file_errors(self._name, "write"):
            self._file.writelines(line for _, line in requests(spans, otlp_json_writer.encode))
            self._file.flush()


class AppendingSink:
    """Opens the file for each write, so that it can be rotated, and mends what an interrupted write left."""

    def __init__(self, path: str) -> None:
        self._path = path

    def send(self, spans: list[Span]) -> None:
        with file_errors(self._path, "write"), open(self._path, "ab+") as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                last_line = os.pread(file.fileno(), 2**22, max(size - 2**22, 0)).rpartition(b"\n")[2]
                if last_line.startswith(_LINE_START[: len(last_line)]) and not last_line.endswith(b"]}]}]}"):
                    file.truncate(size - len(last_line))  # never acknowledged, so it is sent again
                else:
                    file.write(b"\n")
            LineSink(file, self._path).send(spans)


def is_stream(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path)) or path.startswith("/dev/")


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole, and only if anything was written."""
    with file_errors("standard output" if path == "-" else path, "write"):
        if is_stream(path):
            with open(sys.stdout.fileno() if path == "-" else path, "ab", closefd=path != "-") as stream:
                yield stream
            return
        folder, name = os.path.split(path := os.path.realpath(path))
        os.makedirs(folder, exist_ok=True)
        temporary = os.path.join(folder, f".{name[:100]}.{os.getpid()}.tmp")
        try:
            with open(temporary, "wb") as file:
                yield file
            if os.path.getsize(temporary):
                os.replace(temporary, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)


@contextmanager
def open_growing(to: str | SendSettings, patience_s: float = PATIENCE_S) -> Iterator[Sink]:
    """A destination that keeps what it already holds."""
    if not isinstance(to, str):
        with closing(open_sender(to, patience_s)) as sender:
            yield sender
    elif is_stream(to):
        with replacing(to) as stream:
            yield LineSink(stream, to)
    else:
        yield AppendingSink(to)
