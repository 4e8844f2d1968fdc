"""Loads a run from disk, with all that its receipt knows. A huge stream stays in its file, and is read when needed."""

import os
from collections.abc import Iterator
from itertools import chain, islice

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.problems import Problem
from skillspec_otel.model.records import (
    DECISION,
    MOST_STREAM_BYTES_IN_MEMORY,
    STREAMS,
    Records,
    Segment,
    Stream,
    event_record,
)
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.runs import trust
from skillspec_otel.runs.files import list_events, open_file, read_small_file
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.lines import split_unchecked
from skillspec_otel.runs.names import FILES, PARTIAL_FILES
from skillspec_otel.runs.reader import RunReader
from skillspec_otel.runs.receipt import Receipt, hash_of_late_scores


class RecordsInFile:
    """The first `count` records of a ledger or an RSI file, read from it each time."""

    def __init__(self, file: os.DirEntry[str], count: int) -> None:
        self._file = file
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return islice(chain.from_iterable(self._blocks()), self._count)

    def _blocks(self) -> Iterator[list[bytes]]:
        with file_errors(self._file.path, "read"), open_file(self._file) as file:
            yield from (records for records, _ in split_unchecked(file))


def load_run(location: Location) -> RecordedRun:
    """Raises InputError."""
    reader = RunReader(location)
    run = _load_unless_original(reader) or _load_original(reader)
    run.path, run.late, run.marks = location.path, reader.late_scores(), reader.marks()
    if reader.receipt:
        run.content, run.mask = reader.receipt.content, reader.receipt.mask
    return run


def check_exportable(reader: RunReader) -> None:
    """A second trip must not make a run look better than it came back from the first. Raises InputError."""
    run = _load_unless_original(reader)
    if run and trust.is_changed(run):
        advice = "Export the original, or import the run afresh"
        raise InputError(reader.path, "it was changed after it was imported", advice)
    if run and trust.could_mislead(run):
        problem = "it is a partial run: some of it was lost or withheld on an earlier trip"
        raise InputError(reader.path, problem, "Export the original instead")


def _load_unless_original(reader: RunReader) -> RecordedRun | None:
    """A directory that `import` wrote, or one with partial names. Its records are taken as they are found."""
    if reader.receipt and reader.receipt.is_of_import:
        return _load_imported(reader, reader.receipt)
    if reader.has_partial_names:
        records, tails = _read_unchecked(reader)
        problem = Problem("not_all_written" if reader.receipt else "no_receipt")
        return RecordedRun(run_id=reader.run_id({}), key="", records=records, tails=tails, problems=[problem])
    return None


def _load_imported(reader: RunReader, receipt: Receipt) -> RecordedRun:
    records, tails = _read_unchecked(reader)
    run = RecordedRun(
        run_id=receipt.run_id,
        key=receipt.key,
        records=records,
        tails=tails,
        marks=receipt.marks,
        problems=list(receipt.typed_problems),
        seal=receipt.seal,
        extent=receipt.extent,
        unmet_claims=receipt.unmet_claims,
        resource=receipt.resource,
    )
    # A decision of which no event arrived has no folder.
    written = {stream: sealed for stream, sealed in receipt.files.items() if sealed.count or stream != DECISION}
    hashes_now = {stream: sealed.sha256 for stream, sealed in run.stream_seals().items()}
    hashes_written = {stream: sealed.sha256 for stream, sealed in written.items()}
    was_renamed = reader.has_partial_names and not trust.could_mislead(run)
    has_other_scores = receipt.late_sha256 not in ("", hash_of_late_scores(reader.late_scores()))
    if hashes_now != hashes_written or was_renamed or has_other_scores:
        run.problems.append(Problem("changed_since_import"))
    elif any(len(records[stream]) != sealed.count for stream, sealed in written.items()):
        run.seal = None  # what was saved of a damaged stream cannot always be told into its records again
    return run


def _load_original(reader: RunReader) -> RecordedRun:
    in_memory: Segment = {}
    counts = dict.fromkeys(STREAMS, 0)
    huge: set[Stream] = set()
    for segment, _ in reader.segments():
        for stream, more in segment.items():
            if counts[stream] and _is_huge(reader.entries.get(FILES[stream])):
                huge.add(stream)  # its first block stays, to name the run by
            else:
                in_memory.setdefault(stream, []).extend(more)
            counts[stream] += len(more)
    records: dict[Stream, Records] = {stream: in_memory.get(stream, []) for stream in reader.ends.tails}
    records |= {stream: RecordsInFile(reader.entries[FILES[stream]], counts[stream]) for stream in huge}
    return RecordedRun(
        run_id=reader.run_id(in_memory),
        key=reader.receipt.key if reader.receipt else "",
        records=records,
        tails=reader.ends.tails,
        problems=reader.problems,
        resource=reader.receipt.resource if reader.receipt else {},
    )


def _is_huge(file: os.DirEntry[str] | None) -> bool:
    return file is not None and file.stat().st_size > MOST_STREAM_BYTES_IN_MEMORY


def _read_unchecked(reader: RunReader) -> tuple[dict[Stream, Records], dict[Stream, str]]:
    """Each stream's records and tail, under either set of names."""
    records: dict[Stream, Records] = {}
    tails: dict[Stream, str] = {}
    with file_errors(reader.path, "read"):
        for stream in STREAMS:
            entry = reader.entries.get(FILES[stream]) or reader.entries.get(PARTIAL_FILES[stream])
            if entry and stream != DECISION:
                records[stream], tails[stream] = _read_lines_unchecked(entry)
            elif entry and (files := list_events(entry)[0]):
                records[stream] = [event_record(file.name, read_small_file(file)) for file in files]
                tails[stream] = ""
    return records, tails


def _read_lines_unchecked(entry: os.DirEntry[str]) -> tuple[Records, str]:
    is_huge = _is_huge(entry)
    in_memory: list[bytes] = []
    count, tail = 0, b""
    with open_file(entry) as file:
        for records, rest in split_unchecked(file):
            count, tail = count + len(records), rest
            if not is_huge:
                in_memory += records
    return RecordsInFile(entry, count) if is_huge else in_memory, tail.decode(errors="replace")
