"""Writes imported runs into a folder. A run appears whole or not at all, and never shrinks."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec.structs import replace

from skillspec_otel.ingest.swap import remove_import, swap_in
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.problems import kinds_of
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import Extent, Marks, seal_stream
from skillspec_otel.runs import names, trust
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import load_run
from skillspec_otel.runs.receipt import Receipt, read_receipt, receipt_for
from skillspec_otel.runs.writer import write_imported_run, write_receipt
from skillspec_otel.system.files import move, move_if_free
from skillspec_otel.system.flushing import CAN_FLUSH_FILE_SYSTEM, FileSystemFlush, flush_folder, flush_tree
from skillspec_otel.system.locks import locked
from skillspec_otel.system.names import as_file_name
from skillspec_otel.system.scratch import new_name, remove_folder
from skillspec_otel.system.stopping import IfStopped
from skillspec_otel.system.time_limits import time_limit_s

_LOCK_LIMIT_S = 120.0
_MOST_RUNS_FLUSHED_SINGLY = 8


@contextmanager
def open_store(
    out: str, run_ids: set[str], *, write_partial: bool, on_wait: Callable[[], None]
) -> Iterator[tuple[Store, FileSystemFlush | None]]:
    """Be the only import at work in `out`, for runs with these ids. Only many runs are flushed together."""
    staging = os.path.join(out, names.STAGING)
    with file_errors(out, "write"):
        os.makedirs(out, exist_ok=True)
        with locked(out, time_limit_s(_LOCK_LIMIT_S), on_wait), IfStopped(lambda: remove_folder(staging)):
            try:
                remove_folder(staging)  # an import that was killed leaves one
                os.mkdir(staging)
                are_many = len(run_ids) > _MOST_RUNS_FLUSHED_SINGLY
                flush = FileSystemFlush(out) if are_many and CAN_FLUSH_FILE_SYSTEM else None
                yield Store(out, run_ids, write_partial=write_partial, flushes_new_runs=not flush), flush
                if flush:
                    flush.finish()
                for folder in out, os.path.dirname(os.path.abspath(out)):
                    with suppress(PermissionError):  # the folder above need not be ours to read
                        flush_folder(folder)
            finally:
                remove_folder(staging)


class Store:
    """Made by `open_store`. Copies of it may work side by side in other processes, on different run ids."""

    def __init__(self, out: str, run_ids: set[str], *, write_partial: bool, flushes_new_runs: bool) -> None:
        self._out = out
        self._flushes_new_runs = flushes_new_runs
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
        if "nothing_intact" in kinds_of(run.problems):  # its id, key and extent may all be wrong
            run_id = run.run_id if names.is_usable_run_id(run.run_id) else run.trace_id
            key = run.key if run.key in earlier or run.unmet_claims else ""
            run = replace(run, run_id=run_id, key=key, extent=Extent(), records={})
            earlier = self.earlier_imports(run_id)
        names.check_run_id(run.run_id, f"trace {run.trace_id}")
        # One that holds records comes first, and stays where it is.
        versions = sorted(
            (earlier[key] for key in (run.key, *run.former_keys) if key in earlier), key=_is_only_a_receipt
        )
        # Another run with this id may just have taken the place of a receipt that had no key.
        versions = [each for each in versions if each.key or _has_no_key_yet(str(each.path))]
        if not versions:
            kept = self._as_new(run)
            with file_errors(os.path.join(self._out, as_file_name(run.run_id)), "write"):
                path = self._create(kept)
            return None if _is_only_a_receipt(kept) else path, []
        latest, *others = versions
        with file_errors(latest.path, "write"):
            kept, notes = self._what_to_keep(run, latest)
            self._replace(latest, kept)
            for other in others:
                if (trust.is_whole(run) or _is_only_a_receipt(other)) and not trust.is_changed(other):
                    remove_import(str(other.path))
        return latest.path if kept is run and not _is_only_a_receipt(kept) else None, notes

    def _as_new(self, run: RecordedRun) -> RecordedRun:
        """A run that is not whole leaves a receipt even so, or `align` on the folder would never know of it."""
        if trust.is_whole(run) or self._write_partial:
            return run
        return replace(run, records={}, tails={}, seal=None, marks=Marks(rewritten=run.marks.rewritten))

    def _what_to_keep(self, run: RecordedRun, earlier: RecordedRun) -> tuple[RecordedRun, list[str]]:
        """What the directory of an earlier import should hold, now that `run` has arrived. The first case counts.

        1. Somebody changed it, and not just into a longer prefix of this whole run: refuse, and lose no edit.
        2. This run is whole, or only a receipt is there: it takes the place.
        3. `--partial` asks for this run, it says something new or the earlier one is partial too, and no record would
           be lost: it takes the place.
        4. The run has grown or may have, or has new marks: the earlier records stay, under partial names.
        5. This is only a worse copy: the earlier import stays as it is, but for late scores.
        """
        if trust.is_changed(earlier) and not (trust.is_whole(run) and _begins_with(run, earlier)):
            problem = "it was changed after it was imported, so it is left as it is"
            raise InputError(earlier.path, problem, "Move it away, or choose another --out")
        if trust.is_whole(run):
            return run, []
        if _is_only_a_receipt(earlier):
            return self._as_new(run), []
        may_have_grown = bool(run.unmet_claims) or "cut_input" in kinds_of(run.problems)
        has_news = run.extent > earlier.extent or run.marks != earlier.marks or may_have_grown
        if self._write_partial and (has_news or trust.could_mislead(earlier)) and _holds_all_of(run, earlier):
            return run, []
        if has_news:
            note = f"The earlier import in {earlier.path} is no longer the whole run, and is now marked as partial."
            return replace(run, records=earlier.records, tails=earlier.tails, seal=earlier.seal), [note]
        return replace(earlier, late=run.late), [f"The earlier import in {earlier.path} is left as it is."]

    def _create(self, run: RecordedRun) -> str:
        with self._staging() as staged:
            write_imported_run(staged, run)
            if self._flushes_new_runs:
                flush_tree(staged)
            for name in names.folder_names(run.run_id, run.key):
                path = os.path.join(self._out, name)
                if move_if_free(staged, path) or _is_the_original(path, run):
                    return path
        raise InputError(path, "another run is in the way", "Move it, or choose another --out")

    def _replace(self, earlier: RecordedRun, run: RecordedRun) -> None:
        """What is new is on the disk before anything old is given up."""
        path, old, new = str(earlier.path), receipt_for(earlier), receipt_for(run)
        has_new_files = replace(new, seal=old.seal, resource=old.resource) != old
        if new == old:
            return
        with self._staging() as staged:
            if has_new_files:
                write_imported_run(staged, run)
            else:
                write_receipt(staged, run)
            flush_tree(staged)
            if has_new_files:
                swap_in(staged, path)
            else:
                move(os.path.join(staged, names.RECEIPT), os.path.join(path, names.RECEIPT))
            flush_folder(path)

    @contextmanager
    def _staging(self) -> Iterator[str]:
        """A folder out of sight, so that a full disk or a kill while writing harms nothing."""
        folder = os.path.join(self._out, names.STAGING, new_name())
        os.mkdir(folder)
        try:
            yield folder
        finally:
            remove_folder(folder)


def _is_only_a_receipt(run: RecordedRun) -> bool:
    return not run.records and not trust.is_whole(run)


def _receipt_of_import(path: str) -> Receipt | None:
    if not os.path.isdir(path) or os.path.islink(path):
        return None
    with file_errors(path, "read"):
        receipt = read_receipt(list_folder(path))
    return receipt if receipt and receipt.is_of_import else None


def _has_no_key_yet(path: str) -> bool:
    receipt = _receipt_of_import(path)
    return receipt is not None and not receipt.key


def _is_the_original(path: str, run: RecordedRun) -> bool:
    """Whether this very run was already there, and not by an import."""
    with suppress(InputError):
        if not (trust.could_mislead(run) or run.late or os.path.islink(path) or _receipt_of_import(path)):
            found = load_run(Location(path))
            return found.run_id == run.run_id and trust.is_whole(found) and found.stream_seals() == run.stream_seals()
    return False


def _begins_with(run: RecordedRun, earlier: RecordedRun) -> bool:
    return set(earlier.late) <= set(run.late) and all(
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
