"""Where results go: a file that appears whole, or a stream whose reader may leave and whose disk may fill."""

import errno
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TextIO

from skillspec_otel.model.errors import ClosedPipeError, file_errors
from skillspec_otel.system.files import move
from skillspec_otel.system.stopping import IfStopped

STANDARD_OUTPUT = "standard output"
_STANDARD_OUTPUT_DESCRIPTOR = 1
# These can lead to a regular file, but it is one that the shell has opened for us.
_DESCRIPTOR_PATH = re.compile(r"/dev/(?:stdout|stderr|fd/\d+)|/proc/[\w-]+/fd/\d+")
_UNFINISHED_OUTPUT = re.compile(r"\..*\.\d+\.tmp")


def is_stream(path: str) -> bool:
    """Whether it can only be appended to: standard output, a pipe or a device."""
    if path == "-" or _DESCRIPTOR_PATH.fullmatch(os.path.abspath(path)):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def is_unfinished_output(name: str) -> bool:
    """Whether this is the name of a file that `replacing` is writing, or was killed while writing."""
    return _UNFINISHED_OUTPUT.fullmatch(name) is not None


def _is_closed_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole, and only if anything was written."""
    name = STANDARD_OUTPUT if path == "-" else path
    with file_errors(name, "write"), _appending(path, name) if is_stream(path) else _swapped_in(path) as file:
        yield file


@contextmanager
def _appending(path: str, name: str) -> Iterator[IO[bytes]]:
    try:
        # Standard output is open already, so nothing cuts it; and appending would seek, which a Windows pipe refuses.
        with open(_STANDARD_OUTPUT_DESCRIPTOR, "wb", closefd=False) if path == "-" else open(path, "ab") as stream:
            yield stream
    except OSError as error:
        if _is_closed_pipe(error):
            raise ClosedPipeError(name, "its reader left before all was written", "Check the reader") from None
        raise


@contextmanager
def _swapped_in(path: str) -> Iterator[IO[bytes]]:
    path = os.path.realpath(path)
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    unfinished = os.path.join(folder, f".{name[:100]}.{os.getpid()}.tmp")
    opened: list[IO[bytes]] = []

    def remove() -> None:
        for file in opened:  # Windows removes no file that is open
            with suppress(OSError, RuntimeError):
                file.close()
        with suppress(FileNotFoundError):
            os.unlink(unfinished)

    with IfStopped(remove):
        try:
            with open(unfinished, "wb") as file:
                opened.append(file)
                yield file
            if os.path.getsize(unfinished):
                move(unfinished, path)
        finally:
            remove()


class StandardStream(io.RawIOBase):
    """Standard output or error. After a failed write it remembers why and drops the rest, so the work can finish."""

    def __init__(self, descriptor: int) -> None:
        self.failure: OSError | None = None
        self._descriptor = descriptor

    def raise_if_output_was_lost(self) -> None:
        """A reader that leaves, as `head` does, has had all that it wants. A full disk has not."""
        if self.failure and not _is_closed_pipe(self.failure):
            raise self.failure

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return os.write(self._descriptor, data)
            except OSError as error:
                self.failure = error
        return len(data)


standard_output = StandardStream(_STANDARD_OUTPUT_DESCRIPTOR)


def guard_standard_streams() -> None:
    """From now on, printing never raises. Only the command may call this."""
    sys.stdout = _guarded(sys.stdout, standard_output)
    sys.stderr = _guarded(sys.stderr, StandardStream(2))


def _guarded(stream: TextIO, raw: StandardStream) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):  # it was closed before we started
        return stream
    if stream.isatty():
        stream.reconfigure(errors="backslashreplace")
        return stream
    # For a pipe or a file, Windows would choose a code page that lacks most characters.
    encoding = "utf-8" if sys.platform == "win32" else stream.encoding
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", newline="\n", line_buffering=True)


def write_to(path: str, content: bytes) -> None:
    """A whole report. A reader of standard output that leaves early is no failure."""
    if path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    with replacing(path) as file:
        file.write(content)
