"""Opening files inside a run directory, where an agent may have put anything."""

import os
from typing import BinaryIO

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import MAX_RECORD_BYTES
from skillspec_otel.runs.names import is_event_file_name
from skillspec_otel.system.files import is_link, open_unless_link, read_unless_link

type Entries = dict[str, os.DirEntry[str]]
"""What a folder holds, by name."""


def list_folder(path: str) -> Entries:
    with os.scandir(path) as entries:
        return {entry.name: entry for entry in entries}


def open_file(entry: os.DirEntry[str]) -> BinaryIO:
    if not entry.is_file(follow_symlinks=False):
        raise _refusal(entry, "file")
    return open_unless_link(entry.path)


def read_small_file(entry: os.DirEntry[str]) -> bytes:
    """The file, or a byte more than a record may be."""
    if not entry.is_file(follow_symlinks=False):
        raise _refusal(entry, "file")
    return read_unless_link(entry.path, MAX_RECORD_BYTES + 1)


def list_events(folder: os.DirEntry[str]) -> tuple[list[os.DirEntry[str]], int]:
    """The event files in the aligner's order, and how many more are being written."""
    if is_link(folder) or not folder.is_dir():
        raise _refusal(folder, "folder")
    entries = list_folder(folder.path)
    files = [entries[name] for name in sorted(entries) if is_event_file_name(name)]
    unfinished = [name for name in entries if name.endswith(".json.tmp") and name.removesuffix(".tmp") not in entries]
    return files, len(unfinished)


def _refusal(entry: os.DirEntry[str], expected: str) -> InputError:
    # Following a link could send any file on this machine to the backend.
    problem = "it is a symbolic link" if is_link(entry) else f"it is not a {expected}"
    return InputError(entry.path, problem, f"Put the {expected} itself there")
