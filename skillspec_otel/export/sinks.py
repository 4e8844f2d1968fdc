"""Where exported spans go: a file of OTLP JSON lines, or a backend."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Protocol

from skillspec_otel.backends.retry import PATIENCE_S
from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.formats.common import EncodedSpan, Writer, requests
from skillspec_otel.formats.otlp_json_writer import OTLP_JSON
from skillspec_otel.model.errors import BackendError, RejectedError, file_errors
from skillspec_otel.model.spans import Span
from skillspec_otel.system.files import read_at
from skillspec_otel.system.output import STANDARD_OUTPUT, is_stream, replacing

type Destination = str | SendSettings
"""A file, `-` for standard output, or a backend."""

_BYTES_A_REQUEST = 2**20
_LONGEST_LINE_BYTES = 2**22
_LINE_START, _LINE_END = b'{"resourceSpans":', b"]}]}]}"


def name_of(to: Destination) -> str:
    if isinstance(to, str):
        return STANDARD_OUTPUT if to == "-" else to
    return to.target.shown


def identity_of(to: Destination) -> object:
    """What state is kept by. Headers count, since they choose a tenant, a project or an experiment."""
    return os.path.abspath(to) if isinstance(to, str) else (to.target.url, to.target.headers)


class Sink(Protocol):
    writer: Writer

    def send(self, spans: list[EncodedSpan]) -> None:
        """Raises BackendError or, for a file, OSError."""


class Outbox[Owner]:
    """Gathers spans into requests, and remembers whose spans a failed one held."""

    def __init__(self, sink: Sink) -> None:
        self.failures: dict[Owner, BackendError] = {}
        self.outage: BackendError | None = None
        """Once the backend is down, nothing more is tried."""
        self._sink = sink
        self._spans: list[EncodedSpan] = []
        self._owners: dict[Owner, None] = {}
        self._bytes = 0

    def add(self, owner: Owner, spans: Iterable[Span]) -> None:
        for span in map(self._sink.writer.span, spans):  # at once, while it is still in the processor's cache
            self._spans.append(span)
            self._owners[owner] = None
            self._bytes += len(span.content)
            if self._bytes >= _BYTES_A_REQUEST:
                self.flush()

    def flush(self) -> None:
        spans, owners = self._spans, self._owners
        self._spans, self._owners, self._bytes = [], {}, 0
        failure = self.outage
        if spans and not failure:
            try:
                self._sink.send(spans)
            except RejectedError as error:
                failure = error
            except BackendError as error:
                failure = self.outage = error
        if failure:
            self.failures |= dict.fromkeys(owners, failure)


class LineSink:
    writer = OTLP_JSON

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def send(self, spans: list[EncodedSpan]) -> None:
        self._file.writelines(line for _, line in requests(spans, self.writer.request))
        self._file.flush()


class AppendingSink:
    """Opens the file for each write, so that it can be rotated, and mends what an interrupted write left."""

    writer = OTLP_JSON

    def __init__(self, path: str) -> None:
        self._path = path

    def send(self, spans: list[EncodedSpan]) -> None:
        os.makedirs(os.path.dirname(os.path.abspath(self._path)), exist_ok=True)
        with open(self._path, "ab+") as file:
            size = file.tell()
            if size and read_at(file, size - 1, 1) != b"\n":
                end = read_at(file, max(size - _LONGEST_LINE_BYTES, 0), _LONGEST_LINE_BYTES)
                last_line = end.rpartition(b"\n")[2]
                if last_line.startswith(_LINE_START[: len(last_line)]) and not last_line.endswith(_LINE_END):
                    file.truncate(size - len(last_line))  # never acknowledged, so it is sent again
                else:
                    file.write(b"\n")
            LineSink(file).send(spans)
            os.fsync(file.fileno())  # before any bookmark says that they were delivered


@contextmanager
def open_growing(to: Destination, *, is_patient: bool = True) -> Iterator[Sink]:
    """A destination that keeps what it already holds. A failure to write leaves the block as an InputError."""
    if not isinstance(to, str):
        with closing(open_sender(to, PATIENCE_S if is_patient else 0)) as sender:
            yield sender
    elif is_stream(to):
        with replacing(to) as stream:
            yield LineSink(stream)
    else:
        with file_errors(to, "write"):
            yield AppendingSink(to)
