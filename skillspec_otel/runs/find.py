"""The one walker of folders. Every command sees the same files in them, and then reads the kinds that it can use."""

import os
import re
import stat
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from skillspec_otel.model.errors import InputError, NotFoundError, file_errors
from skillspec_otel.model.records import DECISION, RSI
from skillspec_otel.model.seal import LastWrite
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.runs.files import Entries, list_folder
from skillspec_otel.runs.names import FILES, LATE, RECEIPT, RUN_FILES, STAGING, SUMMARY, TRACE, is_runs_own
from skillspec_otel.runs.rsi_files import ByteRanges, is_rsi_file, split_traces
from skillspec_otel.system.files import is_link
from skillspec_otel.system.locks import LOCK_FILE
from skillspec_otel.system.output import is_unfinished_output
from skillspec_otel.system.scratch import Scratch, is_pipe

DEFAULT_FOLDER = os.path.join(".skillspec", "traces")
NEVER_SEARCHED = frozenset([STAGING, ".git", "node_modules", ".venv", "__pycache__"])

_EVENTS = FILES[DECISION]
_EVENT_FILE = re.compile(r"\d+\..+\.json")


class Input(Struct, gc=False):
    path: str
    kind: Literal["run", "rsi", "other"]
    """A run directory, an RSI file, or any other file, which may hold spans."""
    was_named: bool = False
    """The user named this very file, so it is an error if it is of no use."""
    pipe: str | None = None
    """What the user calls it, if `path` is a copy of all that a pipe gave."""

    @property
    def name(self) -> str:
        return self.pipe or self.path


class Found(Struct):
    inputs: list[Input] = []
    errors: list[InputError] = []
    links: list[str] = []
    """Links to folders elsewhere, which are not followed."""

    def add(self, other: Found) -> None:
        self.inputs += other.inputs
        self.errors += other.errors
        self.links += other.links


class Location(Struct, gc=False):
    """Where one run is: a run directory or, with `ranges`, one trace in an RSI file."""

    path: str
    trace_id: str = ""
    ranges: ByteRanges | None = None


def default_paths() -> tuple[str]:
    if not os.path.isdir(DEFAULT_FOLDER):
        raise NotFoundError(DEFAULT_FOLDER, "no runs found: there is no such folder", "Name a run, or a folder of runs")
    return (DEFAULT_FOLDER,)


def find_inputs(paths: Iterable[str], scratch: Scratch) -> Found:
    """The files and run directories that the user named, and those in the folders that the user named."""
    found, seen = Found(), set()
    for path in paths:
        name = "standard input" if path == "-" else path
        try:
            with file_errors(name, "read"):
                if is_pipe(path):
                    found.inputs.append(_named_file(scratch.copy_of_pipe(path), pipe=name))
                elif (real := os.path.realpath(path, strict=True)) not in seen:
                    seen.add(real)
                    found.add(walk(path) if os.path.isdir(path) else Found([_named_file(path)]))
        except InputError as error:
            found.errors.append(error)
    return found


def walk(top: str) -> Found:
    """All that a folder holds, in the order of names, and each folder's own files before those further down."""
    found, waiting = Found(), [top]
    while waiting:
        folder = waiting.pop()
        try:
            with file_errors(folder, "read"):
                entries = list_folder(folder)
                run = run_in(folder, entries)
        except InputError as error:
            found.errors.append(error)
            continue
        if run:
            found.inputs.append(run)
        elif TRACE in entries and SUMMARY in entries:
            problem = "the run has no events/ folder, the only thing that the aligner reads"
            found.errors.append(InputError(folder, problem, "Restore it"))
        # A run's own folder is searched too, in case a stray ledger makes a folder of runs look like one.
        others = [entries[name] for name in sorted(entries) if not _is_skipped(entries[name], run)]
        subfolders = []
        for entry in others:
            if is_link(entry):
                found.add(_at_link(entry.path, top))
            elif entry.is_dir():
                subfolders.append(entry.path)
            elif entry.is_file():
                found.add(found_file(entry.path))
        waiting += reversed(subfolders)
    return found


def run_in(folder: str, entries: Entries) -> Input | None:
    """The folder, if it is a run directory; or its `rsi.jsonl`, if that is all there is, and may hold several runs."""
    run_files = RUN_FILES.intersection(entries)
    if run_files == {FILES[RSI]} and LATE not in entries and entries[FILES[RSI]].is_file(follow_symlinks=False):
        return Input(entries[FILES[RSI]].path, "rsi")
    if run_files == {_EVENTS} and SUMMARY not in entries:  # many projects have a folder of this name
        events = entries[_EVENTS]
        return Input(folder, "run") if events.is_dir() and any(map(_EVENT_FILE.match, os.listdir(events))) else None
    return Input(folder, "run") if run_files else None


def found_file(path: str) -> Found:
    try:
        with file_errors(path, "read"):
            return Found([Input(path, "rsi" if is_rsi_file(path, was_named=False) else "other")])
    except InputError as error:
        return Found(errors=[error])


def runs_at(found: Input) -> list[Location]:
    """The run in a directory, or the traces in a file. Raises InputError."""
    if found.kind == "run":
        return [Location(found.path)]
    with file_errors(found.name, "read"):
        return [Location(found.path, trace_id, ranges) for trace_id, ranges in split_traces(found.path)]


def last_write(location: Location) -> LastWrite:
    """Of a run directory, its own time counts too, since that is all that changes when a file in it is removed."""
    latest_ns = size = 0
    for name in "", *FILES.values(), LATE:
        try:
            status = os.stat(f"{location.path}/{name}" if name else location.path)
        except OSError:
            continue
        latest_ns = max(latest_ns, status.st_mtime_ns)
        if stat.S_ISREG(status.st_mode):
            size += status.st_size
            if not name:  # it is an RSI file
                break
    return LastWrite(latest_ns // 10**6, size)


def passed_over(paths: list[str], noun: str, why: str) -> list[str]:
    """The note, if any is due, on what a folder held that a command cannot use."""
    return [f"Passed over {counted(len(paths), noun)} {why}: {first_few(paths)}."] if paths else []


def notes_on_links(found: Found) -> list[str]:
    return passed_over(found.links, "link", "to a folder elsewhere, which can be named as a PATH of its own")


def _is_skipped(entry: os.DirEntry[str], run: Input | None) -> bool:
    name = entry.name
    if run and (is_runs_own(name) if run.kind == "run" else name == FILES[RSI]):
        return True
    if name in NEVER_SEARCHED:  # unless it is a run that has this for its id
        return not os.path.exists(os.path.join(entry.path, RECEIPT))
    return name == LOCK_FILE or is_unfinished_output(name)


def _named_file(path: str, pipe: str | None = None) -> Input:
    folder, name = os.path.split(path)
    if name in (FILES[RSI], LATE) and os.path.exists(os.path.join(folder, RECEIPT)):
        return Input(folder or ".", "run")  # what its receipt knows must go with it
    return Input(path, "rsi" if is_rsi_file(path, was_named=True) else "other", was_named=True, pipe=pipe)


def _at_link(link: str, top: str) -> Found:
    """No run is read through a link, since that could send any file on this machine. Spans only ever come in."""
    if os.path.realpath(link).startswith(os.path.join(os.path.realpath(top), "")):
        return Found()  # the walk comes to its target anyway
    if os.path.isdir(link):
        found, is_run = Found(links=[link]), os.path.isdir(os.path.join(link, _EVENTS))
    else:
        found = found_file(link) if os.path.isfile(link) else Found()
        is_run = any(file.kind == "rsi" for file in found.inputs)
    if is_run:
        return Found(errors=[InputError(link, "it is a symbolic link to a run", "Name it as a PATH of its own")])
    return found
