"""Writes imported runs into a folder. A run appears whole or not at all, and never shrinks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec.structs import replace

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.problems import kinds_of
from skillspec_otel.model.records import DECISION, LEDGER, RSI
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import seal_stream
from skillspec_otel.runs import names, trust
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import load_run
from skillspec_otel.runs.receipt import Receipt, read_receipt, receipt_for
from skillspec_otel.runs.writer import write_imported_run, write_late_scores
from skillspec_otel.system.files import move, move_if_free
from skillspec_otel.system.locks import locked
from skillspec_otel.system.names import as_file_name
from skillspec_otel.system.scratch import new_name, remove_folder
from skillspec_otel.system.stopping import IfStopped
from skillspec_otel.system.time_limits import time_limit_s

_LOCK_LIMIT_S = 120.0
# `events/` comes last. Until it is there the aligner stops with an error, so a kill leaves no run that could mislead.
_ORDER_OF_SWAPPING = (
    names.TRACE,
    names.SUMMARY,
    names.LATE,
    names.FILES[RSI],
    names.PARTIAL_FILES[LEDGER],
    names.FILES[LEDGER],
    names.RECEIPT,
    names.PARTIAL_FILES[DECISION],
    names.FILES[DECISION],
)


@contextmanager
def open_store(out: str, run_ids: set[str], *, write_partial: bool, on_wait: Callable[[], None]) -> Iterator[Store]:
    """Be the only import at work in `out`, for runs with these ids."""
    staging = os.path.join(out, names.STAGING)
    with file_errors(out, "write"):
        os.makedirs(out, exist_ok=True)
        with locked(out, time_limit_s(_LOCK_LIMIT_S), on_wait), IfStopped(lambda: remove_folder(staging)):
            try:
                remove_folder(staging)  # an import that was killed leaves one
                os.mkdir(staging)
                yield Store(out, run_ids, write_partial=write_partial)
            finally:
                remove_folder(staging)


class Store:
    """Made by `open_store`. Copies of it may work side by side in other processes, on different run ids."""

    def __init__(self, out: str, run_ids: set[str], *, write_partial: bool) -> None:
        self._out = out
        self._write_partial = write_partial
        self._further_folders: dict[str, list[str]] = {}
        plain_names = {as_file_name(run_id) for run_id in run_ids if names.is_usable_run_id(run_id)}
        for name in sorted(os.listdir(out)):
            plain_name = names.plain_folder_name(name)
            if plain_name in plain_names:
                self._further_folders.setdefault(plain_name, []).append(name)

    def earlier_imports(self, run_id: str) -> dict[str, RecordedRun]:
        """The runs with this id that are here already, by key. Raises InputError."""
        if not names.is_usable_run_id(run_id):
            return {}
        plain_name, runs = as_file_name(run_id), {}
        for name in plain_name, *self._further_folders.get(plain_name, ()):
            path = os.path.join(self._out, name)
            receipt = _receipt_of_import(path)
            if receipt and receipt.run_id == run_id and receipt.key not in runs:
                runs[receipt.key] = load_run(Location(path))
        return runs

    def save(self, run: RecordedRun, earlier: dict[str, RecordedRun]) -> tuple[str | None, list[str]]:
        """Write the run if it should be written. Returns where it then is, and notes. Raises InputError."""
        if "nothing_intact" in kinds_of(run.problems):
            return None, []
        names.check_run_id(run.run_id, f"trace {run.trace_id}")
        versions = [earlier[key] for key in (run.key, *run.former_keys) if key in earlier]
        if not versions:
            if not (trust.is_whole(run) or self._write_partial):
                return None, []
            with file_errors(os.path.join(self._out, as_file_name(run.run_id)), "write"):
                return self._create(run), []
        latest, *younger = versions
        with file_errors(latest.path, "write"):
            kept, notes = self._what_to_keep(run, latest)
            self._replace(latest, kept)
            for stub in younger:
                if trust.is_whole(run) and not trust.is_changed(stub):
                    _remove_import(str(stub.path))
        return latest.path if kept is run else None, notes

    def _what_to_keep(self, run: RecordedRun, earlier: RecordedRun) -> tuple[RecordedRun, list[str]]:
        """What the directory of an earlier import should hold, now that `run` has arrived. The first case counts.

        1. Somebody changed it, and not just into a longer prefix of this whole run: refuse, and lose no edit.
        2. This run is whole: it takes the place.
        3. `--partial` asks for this run, it says something new or the earlier one is partial too, and no record would
           be lost: it takes the place.
        4. The run is known to have grown, or has new marks: the earlier records stay, under partial names.
        5. This is only a worse copy: the earlier import stays as it is, but for late scores.
        """
        if trust.is_changed(earlier) and not (trust.is_whole(run) and _begins_with(run, earlier)):
            problem = "it was changed after it was imported, so it is left as it is"
            raise InputError(earlier.path, problem, "Move it away, or choose another --out")
        if trust.is_whole(run):
            return run, []
        has_news = run.extent > earlier.extent or run.marks != earlier.marks
        if self._write_partial and (has_news or trust.could_mislead(earlier)) and _holds_all_of(run, earlier):
            return run, []
        if has_news:
            note = f"The earlier import in {earlier.path} is no longer the whole run, and is now marked as partial."
            return replace(run, records=earlier.records, tails=earlier.tails, seal=earlier.seal), [note]
        return replace(earlier, late=run.late), [f"The earlier import in {earlier.path} is left as it is."]

    def _create(self, run: RecordedRun) -> str:
        with self._staging() as staged:
            write_imported_run(staged, run)
            for name in names.folder_names(run.run_id, run.key):
                path = os.path.join(self._out, name)
                if move_if_free(staged, path) or _is_the_original(path, run):
                    return path
        raise InputError(path, "another run is in the way", "Move it, or choose another --out")

    def _replace(self, earlier: RecordedRun, run: RecordedRun) -> None:
        path = str(earlier.path)
        if receipt_for(run).to_bytes() != receipt_for(earlier).to_bytes():
            with self._staging() as staged:
                write_imported_run(staged, run)
                _swap_in(staged, path)
        elif run.late != earlier.late:
            with self._staging() as staged:
                write_late_scores(staged, run.late)
                move(os.path.join(staged, names.LATE), os.path.join(path, names.LATE))

    @contextmanager
    def _staging(self) -> Iterator[str]:
        """A folder out of sight, so that a full disk or a kill while writing harms nothing."""
        folder = os.path.join(self._out, names.STAGING, new_name())
        os.mkdir(folder)
        try:
            yield folder
        finally:
            remove_folder(folder)


def _receipt_of_import(path: str) -> Receipt | None:
    if not os.path.isdir(path) or os.path.islink(path):
        return None
    with file_errors(path, "read"):
        receipt = read_receipt(list_folder(path))
    return receipt if receipt and receipt.is_of_import else None


def _is_the_original(path: str, run: RecordedRun) -> bool:
    """Whether this very run was already there, and not by an import."""
    with suppress(InputError):
        if not (trust.could_mislead(run) or run.late or os.path.islink(path) or _receipt_of_import(path)):
            found = load_run(Location(path))
            return found.run_id == run.run_id and trust.is_whole(found) and found.stream_seals() == run.stream_seals()
    return False


def _begins_with(run: RecordedRun, earlier: RecordedRun) -> bool:
    return all(
        seal_stream(islice(run.records.get(stream, ()), len(old)), "") == seal_stream(old, "")
        for stream, old in earlier.records.items()
    )


def _holds_all_of(run: RecordedRun, earlier: RecordedRun) -> bool:
    """Whether each of the earlier records is among the run's, in the same order."""
    for stream, old in earlier.records.items():
        remaining = iter(run.records.get(stream, ()))
        if not all(record in remaining for record in old):  # `in` moves past what it has looked at
            return False
    return True


def _swap_in(staged: str, path: str) -> None:
    """Replace our files in `path`, and keep the user's."""
    new = os.listdir(staged)
    for stream in DECISION, LEDGER:
        whole, partial = os.path.join(path, names.FILES[stream]), os.path.join(path, names.PARTIAL_FILES[stream])
        if os.path.lexists(whole) and not os.path.lexists(partial):
            move(whole, partial)
    for name in _ORDER_OF_SWAPPING:
        target = os.path.join(path, name)
        if os.path.lexists(target) and (name not in new or os.path.isdir(target)):
            move(target, os.path.join(staged, f"old-{name}"))
        if name in new:
            move(os.path.join(staged, name), target)


def _remove_import(path: str) -> None:
    """Remove our files, whose records another directory now holds, and the folder unless the user has files in it."""
    for name in _ORDER_OF_SWAPPING:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(path, name))  # a run that was too young for its key has no events/
    with suppress(OSError):
        os.rmdir(path)
