"""Opening files inside a run directory, where an agent may have put anything."""

from __future__ import annotations

import os
from typing import BinaryIO

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import MAX_RECORD_BYTES
from skillspec_otel.runs.names import is_event_file_name

Entries = dict[str, os.DirEntry[str]]

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_FIRST_READ_BYTES = 2**14


def list_folder(path: str) -> Entries:
    with os.scandir(path) as entries:
        return {entry.name: entry for entry in entries}


def _refuse(entry: os.DirEntry[str], expected: str) -> InputError:
    # Following a link could send any file on this machine to the backend.
    problem = "it is a symbolic link" if entry.is_symlink() else f"it is not a {expected}"
    return InputError(entry.path, problem, f"Put the {expected} itself there")


def _descriptor(entry: os.DirEntry[str]) -> int:
    if not entry.is_file(follow_symlinks=False):
        raise _refuse(entry, "file")
    return os.open(entry.path, _READ)


def open_file(entry: os.DirEntry[str]) -> BinaryIO:
    return open(_descriptor(entry), "rb")


def read_small_file(entry: os.DirEntry[str]) -> bytes:
    """The file, or a byte more than a record may be. Runs hold many tiny files, and `open()` doubles their cost."""
    descriptor = _descriptor(entry)
    try:
        content = os.read(descriptor, _FIRST_READ_BYTES)
        if len(content) == _FIRST_READ_BYTES:
            with open(descriptor, "rb", closefd=False) as file:
                content += file.read(MAX_RECORD_BYTES + 1 - len(content))
        return content
    finally:
        os.close(descriptor)


def list_events(folder: os.DirEntry[str]) -> tuple[list[os.DirEntry[str]], int]:
    """The event files in the aligner's order, and how many more are being written."""
    if not folder.is_dir(follow_symlinks=False):
        raise _refuse(folder, "folder")
    entries = list_folder(folder.path)
    files = [entries[name] for name in sorted(entries) if is_event_file_name(name)]
    return files, sum(name.endswith(".json.tmp") and name[:-4] not in entries for name in entries)


def write_new_file(path: str, content: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)
