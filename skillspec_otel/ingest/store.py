"""Writes imported runs into a folder. A run appears whole or not at all, and never shrinks."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from msgspec.structs import replace

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import DECISION, LEDGER, RSI, event_file, fields_of
from skillspec_otel.model.run import WHOLE, Run
from skillspec_otel.runs import names
from skillspec_otel.runs.derived import derive
from skillspec_otel.runs.files import list_folder, write_new_file
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import load_run
from skillspec_otel.runs.receipt import Receipt, read_receipt, receipt_for

_KEYED_FOLDER = re.compile(r"(.+)-[0-9a-f]{8}(?:[0-9a-f]{24})?")


@contextmanager
def writing_to(out: str) -> Iterator[None]:
    """Be the only import at work in `out`. The system frees the lock of one that is killed."""
    staging = os.path.join(out, names.STAGING)
    with file_errors(out, "write"):
        os.makedirs(out, exist_ok=True)
        lock = os.open(out, os.O_RDONLY)
    try:
        with file_errors(out, "write"):
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(staging, ignore_errors=True)
            os.mkdir(staging)
        yield
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        os.close(lock)


class Store:
    """Use it inside `writing_to`."""

    def __init__(self, out: str, *, partial: bool) -> None:
        self._out = out
        self._partial = partial

    def earlier(self, run_id: str, key: str) -> Run | None:
        """What an earlier import wrote of this run."""
        for path in self._places(run_id, key):
            if (receipt := _import_receipt(path)) and (receipt.run_id, receipt.key) == (run_id, key):
                return load_run(Location(path))
        return None

    def keys(self, run_id: str) -> set[str]:
        """The keys of the runs with this id that were imported before."""
        folder = names.folder_name(run_id)
        receipts = (_import_receipt(os.path.join(self._out, f)) for f in [folder, *self._keyed_folders.get(folder, ())])
        return {receipt.key for receipt in receipts if receipt and receipt.run_id == run_id}

    def save(self, run: Run, earlier: Run | None) -> str | None:
        """Write the run if it should be written, and return where it then is. Adds to its notes."""
        with file_errors(earlier.path if earlier else os.path.join(self._out, names.folder_name(run.run_id)), "write"):
            if earlier:
                return self._update(run, earlier, str(earlier.path))
            return self._create(run) if self._partial or run.status in WHOLE else None

    @cached_property
    def _keyed_folders(self) -> dict[str, list[str]]:
        folders: dict[str, list[str]] = {}
        for name in os.listdir(self._out):
            if found := _KEYED_FOLDER.fullmatch(name):
                folders.setdefault(found[1], []).append(name)
        return folders

    def _places(self, run_id: str, key: str) -> list[str]:
        plain = os.path.join(self._out, names.folder_name(run_id))
        suffix = re.sub("[^0-9a-f]", "0", key[:32]).ljust(32, "0")  # a key, too, comes from telemetry
        return [plain, f"{plain}-{suffix[: names.SHORT_KEY]}", f"{plain}-{suffix}"]

    def _create(self, run: Run) -> str:
        for path in self._places(run.run_id, run.key):
            if not os.path.lexists(path):
                with self._staged(run) as staged:
                    os.rename(staged, path)
                return path
            if _is_the_original(path, run):
                return path
        raise InputError(path, "another run is in the way", "Move it, or choose another --out")

    def _update(self, run: Run, earlier: Run, path: str) -> str | None:
        known = {fields_of(RSI, score).get("item_id") for score in earlier.late}
        run.late = earlier.late + [s for s in run.late if fields_of(RSI, s).get("item_id") not in known]
        if earlier.changed and not (run.status in WHOLE and _extends(run, earlier)):
            problem = "it was changed after it was imported, so it is left as it is"
            raise InputError(path, problem, "Move it away, or choose another --out")
        has_news = run.extent > earlier.extent or run.marks != earlier.marks
        if run.status in WHOLE or (self._partial and (has_news or earlier.could_mislead) and _holds(run, earlier)):
            kept = run
        elif has_news:
            kept = replace(run, records=earlier.records, tails=earlier.tails, seal=earlier.seal)
            run.notes.append(f"The earlier import in {path} is no longer the whole run, and is now marked as partial.")
        else:
            kept = replace(earlier, late=run.late)
            run.notes.append(f"The earlier import in {path} is left as it is.")

        if (kept.changed != earlier.changed) or receipt_for(kept).to_bytes() != receipt_for(earlier).to_bytes():
            with self._staged(kept) as staged:
                _swap_in(staged, path)
        elif kept.late != earlier.late:
            with self._staged(replace(kept, records={})) as staged:
                os.replace(os.path.join(staged, names.LATE), os.path.join(path, names.LATE))
        return path if kept is run else None

    @contextmanager
    def _staged(self, run: Run) -> Iterator[str]:
        """The run, written out of sight, so that a full disk or a kill harms nothing."""
        folder = os.path.join(self._out, names.STAGING, os.urandom(8).hex())
        os.mkdir(folder)
        try:
            _write(folder, run)
            yield folder
        finally:
            if os.path.exists(folder):
                shutil.rmtree(folder, ignore_errors=True)


def _import_receipt(path: str) -> Receipt | None:
    if not os.path.isdir(path) or os.path.islink(path):
        return None
    with file_errors(path, "read"):
        receipt = read_receipt(list_folder(path))
    return receipt if receipt and receipt.written_by == "import" else None


def _is_the_original(path: str, run: Run) -> bool:
    """Whether this very run was already there, and not by an import."""
    with suppress(InputError):
        if not (run.could_mislead or run.late or os.path.islink(path) or _import_receipt(path)):
            found = load_run(Location(path))
            return (found.records, found.tails, found.status) == (run.records, run.tails, "complete")
    return False


def _extends(run: Run, earlier: Run) -> bool:
    return all(run.records.get(stream, [])[: len(old)] == old for stream, old in earlier.records.items())


def _holds(run: Run, earlier: Run) -> bool:
    return all(Counter(old) <= Counter(run.records.get(stream, ())) for stream, old in earlier.records.items())


def record_files(run: Run) -> dict[str, bytes]:
    """The files that hold the run's three streams, by their paths within it."""
    file_names = names.PARTIAL_FILES if run.could_mislead else names.FILES
    files = {file_names[stream]: run.text(stream) for stream in (LEDGER, RSI) if stream in run.records}
    for name, content in map(event_file, run.records.get(DECISION, ())):
        if names.is_event_file_name(name) and name.isprintable() and "/" not in name:
            files[f"{file_names[DECISION]}/{name}"] = content
        elif run.status in WHOLE:
            raise InputError(f"run {run.run_id}", f"{name[:80]!r} is no event file's name", "Check its producer")
    return files


def write_files(folder: str, files: dict[str, bytes]) -> None:
    for subfolder in {name.partition("/")[0] for name in files if "/" in name}:
        os.mkdir(f"{folder}/{subfolder}")
    for name, content in files.items():
        write_new_file(f"{folder}/{name}", content)


def _write(folder: str, run: Run) -> None:
    files = record_files(run)
    events = [content for name, content in files.items() if name.startswith(f"{names.FILES[DECISION]}/")]
    if events and (derived := derive(events)):
        files[names.TRACE], files[names.SUMMARY] = derived
    if run.late:
        files[names.LATE] = b"".join(score + b"\n" for score in run.late)
    files[names.RECEIPT] = receipt_for(run).to_bytes()
    write_files(folder, files)


def _swap_in(staged: str, path: str) -> None:
    """Replace our files and keep the user's. `events/` goes first and comes last, so a kill leaves a partial run."""
    new = os.listdir(staged)
    for stream in DECISION, LEDGER:
        whole, partial = (os.path.join(path, table[stream]) for table in (names.FILES, names.PARTIAL_FILES))
        if os.path.lexists(whole) and not os.path.lexists(partial):
            os.rename(whole, partial)
    order = [names.TRACE, names.SUMMARY, names.LATE, names.FILES[RSI], names.PARTIAL_FILES[LEDGER], names.FILES[LEDGER]]
    for name in *order, names.RECEIPT, names.PARTIAL_FILES[DECISION], names.FILES[DECISION]:
        target = os.path.join(path, name)
        if os.path.lexists(target) and (name not in new or os.path.isdir(target)):
            os.rename(target, os.path.join(staged, f"old-{name}"))
        if name in new:
            os.replace(os.path.join(staged, name), target)
