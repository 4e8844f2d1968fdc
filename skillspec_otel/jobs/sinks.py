"""Where exported spans go: a file of OTLP JSON lines, or a backend."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Protocol

from skillspec_otel.formats import otlp_json_writer
from skillspec_otel.formats.common import requests
from skillspec_otel.model.errors import file_errors
from skillspec_otel.model.spans import Span

_LINE_START = b'{"resourceSpans":'


class Sink(Protocol):
    def send(self, spans: list[Span]) -> None: ...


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
