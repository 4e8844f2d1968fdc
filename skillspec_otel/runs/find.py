"""Finds runs: run directories, the runs under a folder, and the traces in an RSI file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from skillspec_otel.model.errors import InputError, NotFoundError, file_errors
from skillspec_otel.model.records import RSI, fields_of
from skillspec_otel.runs.files import Entries, list_folder
from skillspec_otel.runs.lines import LineReader
from skillspec_otel.runs.names import ALIGNMENT, FILES, LATE, RECEIPT, RUN_SIGNS, STAGING, SUMMARY, TRACE

DEFAULT_FOLDER = ".skillspec/traces"

_NEVER_SEARCHED = frozenset([STAGING, ".git", "node_modules", ".venv", "__pycache__"])
_OWN_FILES = RUN_SIGNS | {LATE, TRACE, SUMMARY, ALIGNMENT}
_EVENT_FILE = re.compile(r"\d+\..+\.json")
_BLOCK_BYTES = 2**20


class Location(msgspec.Struct, gc=False):
    """A run directory, or with `ranges`, one trace's bytes in an RSI file."""

    path: str
    trace_id: str = ""
    ranges: list[int] | None = None
    """Start, end, start, end..."""


def default_paths() -> tuple[str]:
    if not os.path.isdir(DEFAULT_FOLDER):
        raise NotFoundError(DEFAULT_FOLDER, "no runs found: there is no such folder", "Name a run, or a folder of runs")
    return (DEFAULT_FOLDER,)


def find_runs(paths: Iterable[str], loose_files: list[str] | None = None) -> Iterator[Location | InputError]:
    """Files in the folders that belong to no run are added to `loose_files`."""
    seen = set()
    for path in paths:
        try:
            with file_errors(path, "read"):
                if (real := os.path.realpath(path, strict=True)) not in seen:
                    seen.add(real)
                    yield from _search(path, loose_files) if os.path.isdir(path) else rsi_traces(path)
        except InputError as error:
            yield error


def last_written_ns(location: Location) -> int:
    """When the run last grew; 0 if it is gone."""
    names = [] if location.ranges else [*FILES.values(), LATE]
    latest = 0
    for path in [os.path.join(location.path, name) for name in names] or [location.path]:
        with suppress(OSError):
            latest = max(latest, os.stat(path).st_mtime_ns)
    return latest


def is_run(entries: Entries) -> bool:
    signs = RUN_SIGNS.intersection(entries)
    if signs != {"events"} or SUMMARY in entries:
        return bool(signs)
    # Many projects have a folder of this name.
    return entries["events"].is_dir() and any(map(_EVENT_FILE.match, os.listdir(entries["events"].path)))


def _search(top: str, loose_files: list[str] | None) -> Iterator[Location | InputError]:
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        entries: Entries = {}
        try:
            with file_errors(folder, "read"):
                entries = list_folder(folder)
                yield from _runs_in(folder, entries)
        except InputError as error:
            yield error
        # A run's own folder is searched too, in case a stray ledger makes a folder of runs look like one.
        is_in_run = not RUN_SIGNS.isdisjoint(entries.keys() - {"events"}) or SUMMARY in entries
        for name, entry in sorted(entries.items(), reverse=True):
            if entry.is_dir(follow_symlinks=False):
                waiting += [] if name in _NEVER_SEARCHED or (name in RUN_SIGNS and is_in_run) else [entry.path]
            elif entry.is_symlink():
                if _links_to_run_elsewhere(entry.path, top):
                    yield InputError(entry.path, "it is a symbolic link to a run", "Name it as a PATH of its own")
            elif loose_files is not None and name not in _OWN_FILES and not _EVENT_FILE.match(name):
                loose_files.append(entry.path)


def _runs_in(folder: str, entries: Entries) -> list[Location]:
    alone = entries.get(FILES[RSI]) if entries.keys() & {*RUN_SIGNS, LATE} == {FILES[RSI]} else None
    if alone and alone.is_file(follow_symlinks=False):
        return rsi_traces(alone.path)  # which may be several
    if is_run(entries):
        return [Location(folder)]
    if TRACE in entries and SUMMARY in entries:
        raise InputError(folder, "the run has no events/ folder, the only thing that the aligner reads", "Restore it")
    return []


def _links_to_run_elsewhere(link: str, top: str) -> bool:
    is_inside = os.path.realpath(link).startswith(os.path.realpath(top) + os.sep)
    return not is_inside and os.path.isdir(os.path.join(link, "events"))


class _Head(msgspec.Struct, gc=False):
    trace_id: Any = None
    item_id: Any = msgspec.UNSET
    kind: Any = msgspec.UNSET


_decode_head = msgspec.json.Decoder(_Head).decode


def _head(record: bytes) -> _Head:
    try:
        return _decode_head(record)
    except ValueError:
        return msgspec.convert(fields_of(RSI, record), _Head)


def is_rsi_file(path: str) -> bool:
    """Whether the file starts as an RSI trace does, in whatever encoding."""
    with file_errors(path, "read"), open(path, "rb") as file:
        start = file.read(2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").partition(b"\n")[0]
    # The first test also knows a line that is broken or very long.
    return start.replace(b" ", b"").startswith(b'{"trace_id":') or "trace_id" in fields_of(RSI, start)


def rsi_traces(path: str) -> list[Location]:
    """Each trace in the file. A line goes with the trace that it names, and a header starts a new one."""
    folder, name = os.path.split(path)
    if name in (FILES[RSI], LATE) and os.path.exists(os.path.join(folder, RECEIPT)):
        return [Location(folder or ".")]  # its receipt's marks must go with it
    traces: list[Location] = []
    by_id: dict[str, Location] = {}
    current: Location | None = None
    ranges: list[int] = []
    reader, offset = LineReader(path, _BLOCK_BYTES), 0
    with open(path, "rb") as file:
        for records in reader.read(file):
            for record in records:
                head = _head(record)
                is_header = head.item_id is head.kind is msgspec.UNSET
                names_trace = type(head.trace_id) is str
                if current is None and (not names_trace or record.lstrip().startswith(b"[")):
                    advice = "Give a run directory, a folder of runs, or JSON Lines that start with an RSI header"
                    raise InputError(
                        f"{path}, line 1", "it is not an RSI trace: its first line has no trace_id", advice
                    )
                if names_trace and (current is None or is_header or head.trace_id != current.trace_id):
                    if is_header or head.trace_id not in by_id:
                        traces.append(Location(path, head.trace_id, []))
                        by_id[head.trace_id] = traces[-1]
                    start = offset + record.rfind(b"\n") + 1 if current else 0
                    ranges += [start] if current else []
                    current = by_id[head.trace_id]
                    ranges = current.ranges if current.ranges is not None else []
                    ranges.append(start)
                offset += len(record)
    if not traces and reader.half_written_bytes:
        raise InputError(
            f"{path}, line 1", "it is not valid JSON", "Give a run directory, a folder of runs or an RSI file"
        )
    ranges.append(offset + len(reader.tail.encode()) + reader.half_written_bytes)
    return traces
