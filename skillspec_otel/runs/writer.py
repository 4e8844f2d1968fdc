"""Writes a run's files into a new folder."""

import os
from collections.abc import Iterable, Iterator
from itertools import batched

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION, LEDGER, RECORDS_A_BATCH, RSI, Stream, event_file
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.text import first_words
from skillspec_otel.runs import names, trust
from skillspec_otel.runs.derived import derived_files
from skillspec_otel.runs.receipt import receipt_for
from skillspec_otel.system.files import write_new_file
from skillspec_otel.system.names import is_file_name


def write_imported_run(folder: str, run: RecordedRun) -> None:
    """All of it, with its receipt. A run that could mislead the aligner gets names that the aligner does not read."""
    could_mislead = trust.could_mislead(run)
    file_names = names.PARTIAL_FILES if could_mislead else names.FILES
    events = write_events(f"{folder}/{file_names[DECISION]}", run)
    if not could_mislead:
        for name, content in derived_files(events).items():
            write_new_file(f"{folder}/{name}", [content])
    for stream in LEDGER, RSI:
        if stream in run.records:
            write_lines(f"{folder}/{file_names[stream]}", run, stream)
    write_late_scores(folder, run.late)
    write_receipt(folder, run)


def write_receipt(folder: str, run: RecordedRun) -> None:
    write_new_file(f"{folder}/{names.RECEIPT}", [receipt_for(run).to_bytes()])


def write_events(folder: str, run: RecordedRun) -> list[bytes]:
    """Make the folder, unless there are no events. Returns what the files hold."""
    files = {}
    for name, content in map(event_file, run.records.get(DECISION, ())):
        if names.is_event_file_name(name) and is_file_name(name):  # names, too, come from telemetry
            files[name] = content
        elif trust.is_whole(run):
            problem = f"an event file cannot be named {first_words(name, 200)!r} here"
            raise InputError(f"run {run.run_id}", problem, "Check its producer")
    if files:
        os.mkdir(folder)
    for name, content in files.items():
        write_new_file(f"{folder}/{name}", [content])
    return list(files.values())


def write_lines(path: str, run: RecordedRun, stream: Stream) -> None:
    write_new_file(path, _blocks(run.records[stream], run.tails[stream]))


def write_late_scores(folder: str, scores: list[bytes]) -> None:
    if scores:
        write_new_file(f"{folder}/{names.LATE}", [b"".join(score + b"\n" for score in scores)])


def _blocks(records: Iterable[bytes], tail: str) -> Iterator[bytes]:
    yield from map(b"".join, batched(records, RECORDS_A_BATCH))
    yield tail.encode()
