"""Loads a whole run from disk, with all that its receipt knows."""

from __future__ import annotations

from contextlib import suppress

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import DECISION, LEDGER, RSI, STREAMS, Segment, event_record
from skillspec_otel.model.run import Run, StreamSeal
from skillspec_otel.runs.files import Entries, list_events, open_file, read_small_file
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.lines import split_records
from skillspec_otel.runs.names import FILES, PARTIAL_FILES
from skillspec_otel.runs.reader import RunReader
from skillspec_otel.runs.receipt import Receipt, digests


def load_run(location: Location) -> Run:
    """The key is empty unless a receipt gives it, because it follows from the records as sent."""
    reader = RunReader(location)
    if reader.receipt and reader.receipt.written_by == "import":
        run = _imported(reader, reader.receipt)
    elif has_partial_names(reader.entries):
        problem = "it is a partial run, and its receipt is gone"
        run = _as_found(reader, Run(run_id=reader.run_id({}), key="", status="incomplete", problems=[problem]))
    else:
        run = _original(reader)
    run.path, run.late, run.marks = location.path, reader.late_scores(), reader.marks()
    return run


def has_partial_names(entries: Entries) -> bool:
    return PARTIAL_FILES[DECISION] in entries or PARTIAL_FILES[LEDGER] in entries


def check_exportable(reader: RunReader) -> None:
    """A second trip must not make a run look better than it came back from the first."""
    receipt = reader.receipt
    if has_partial_names(reader.entries) or (receipt and receipt.status in ("open", "incomplete")):
        problem = "it is a partial run: some of it was lost or withheld on an earlier trip"
        raise InputError(reader.path, problem, "Export the original instead")
    if receipt and receipt.seal:
        records = _as_found(reader, Run(run_id=receipt.run_id, key=receipt.key, status=receipt.status)).records
        for stream, sealed in receipt.seal.streams.items():
            if stream not in records or StreamSeal.of(records[stream][: sealed.count], sealed.tail) != sealed:
                problem = f"{FILES[stream]} was changed after it was imported"
                raise InputError(reader.path, problem, "Export the original, or import the run afresh")


def _original(reader: RunReader) -> Run:
    records: Segment = {}
    for segment, ending in reader.segments():
        for stream, more in segment.items():
            records.setdefault(stream, []).extend(more)
        tails = ending.tails if ending else {}
    return Run(
        run_id=reader.run_id(records),
        key=reader.receipt.key if reader.receipt else "",
        status="open" if reader.notes else "complete",
        records={stream: records.get(stream, []) for stream in tails},
        tails=tails,
        resource=reader.receipt.resource if reader.receipt else {},
        notes=reader.notes,
    )


def _imported(reader: RunReader, receipt: Receipt) -> Run:
    run = Run(
        run_id=receipt.run_id,
        key=receipt.key,
        status=receipt.status,
        marks=receipt.marks,
        seal=receipt.seal,
        extent=receipt.extent,
        resource=receipt.resource,
        problems=receipt.problems,
    )
    should_be_partial = run.could_mislead
    _as_found(reader, run)
    found = {stream: digest.sha256 for stream, digest in digests(run).items()}
    run.changed = found != {stream: digest.sha256 for stream, digest in receipt.files.items()}
    run.changed |= has_partial_names(reader.entries) and not should_be_partial
    return run


def _as_found(reader: RunReader, run: Run) -> Run:
    """Fill in the records unchecked, under either set of names."""
    with file_errors(reader.path, "read"):
        for stream in STREAMS:
            entry = reader.entries.get(FILES[stream]) or reader.entries.get(PARTIAL_FILES[stream])
            if entry and stream == DECISION:
                records = [event_record(file.name, read_small_file(file)) for file in list_events(entry)[0]]
                if records:
                    run.records[stream], run.tails[stream] = records, ""
            elif entry and stream in (LEDGER, RSI):
                with open_file(entry) as file:
                    text = file.read()
                run.records[stream], run.tails[stream] = [text], ""
                with suppress(ValueError, RecursionError):
                    records, tail = split_records(text)
                    run.records[stream], run.tails[stream] = records, tail.decode()
                    continue
                run.seal = None  # part of a JSON array cannot be told into rows again
    return run
