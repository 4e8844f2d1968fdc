"""Turns what the user names (files, folders, standard input; packed, or in any Unicode encoding) into chunks."""

from __future__ import annotations

import io
import json
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from skillspec_otel.formats.chunks import ZSTD_MAGIC, Chunk, cut, framing_of
from skillspec_otel.model.errors import InputError, file_errors

NewFile = Callable[[], IO[bytes]]
"""Opens a named scratch file, which lasts until the chunks have been read."""

_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 2**16
# Spans pack about 20 to 1. Past both limits, a file is a bomb.
_MAX_RATIO = 400
_ALWAYS_UNPACKED_BYTES = 128 * 2**20


def chunks_of(paths: Iterable[str], new_file: NewFile, *, is_guess: bool = False) -> Iterator[Chunk | InputError | str]:
    """Chunks, errors about what cannot be read, and notes."""
    for path in paths:
        if os.path.isdir(path):
            yield from _folder(path, new_file)
        else:
            yield from _file(path, new_file, is_guess=is_guess)


def _folder(top: str, new_file: NewFile) -> Iterator[Chunk | InputError | str]:
    failures: list[OSError] = []
    for folder, folders, files in os.walk(top, onerror=failures.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (os.path.join(folder, name) for name in sorted(files) if not name.startswith(".")):
            if os.path.isfile(path):
                yield from _file(path, new_file, is_guess=True)
    for failure in failures:
        yield InputError(failure.filename, f"cannot read: {failure.strerror}", "Check its permissions")


def _file(path: str, new_file: NewFile, *, is_guess: bool) -> Iterator[Chunk | InputError | str]:
    name = "standard input" if path == "-" else path
    try:
        with file_errors(name, "read"):
            if path == "-" or not os.path.isfile(path):
                path = copy_of_pipe(path, new_file)
            if start_of(path).startswith((_GZIP_MAGIC, ZSTD_MAGIC)):
                with open(path, "rb") as packed, new_file() as plain:
                    if not unpack(name, packed, plain):
                        yield f"{name} ends early, so it may still be being written. What is whole of it was read."
                    path = plain.name
            yield from cut(name, as_utf8(path, new_file), is_guess=is_guess)
    except InputError as error:
        yield error


def start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(4096)


def copy_of_pipe(path: str, new_file: NewFile) -> str:
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as pipe, new_file() as copy:
        shutil.copyfileobj(pipe, copy)
        return copy.name


def as_utf8(path: str, new_file: NewFile) -> str:
    start = start_of(path)
    if framing_of(start) != "json" or (encoding := json.detect_encoding(start)) == "utf-8":
        return path
    with open(path, encoding=encoding, errors="replace", newline="") as text, new_file() as copy:
        with io.TextIOWrapper(copy, encoding="utf-8", newline="") as utf8:
            shutil.copyfileobj(text, utf8)
        return copy.name


def unpack(name: str, packed: IO[bytes], plain: IO[bytes], most_bytes: int | None = None) -> bool:
    """Unpack gzip or zstd. Returns whether the end was there."""
    import gzip

    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    is_gzip = packed.read(2) == _GZIP_MAGIC
    packed.seek(0)
    try:
        with gzip.GzipFile(fileobj=packed) if is_gzip else zstd.ZstdFile(packed) as stream:
            while block := stream.read1(_BLOCK_BYTES):
                plain.write(block)
                if plain.tell() > (most_bytes or max(_ALWAYS_UNPACKED_BYTES, _MAX_RATIO * packed.tell())):
                    problem = "it unpacks to far more than spans do, so it looks like a compression bomb"
                    raise InputError(name, problem, "If you trust it, unpack it yourself and import the result")
    except EOFError:
        return False
    except (zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise InputError(name, f"it cannot be unpacked ({error})", "Fetch it again") from None
    return True
