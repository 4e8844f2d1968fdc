"""Reads a run that an agent wrote: checked, in segments, and again from where it stopped as the run grows."""

import os
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any, BinaryIO

import msgspec

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.observed import Owner, owner_in
from skillspec_otel.model.problems import Problem
from skillspec_otel.model.records import (
    DECISION,
    LEDGER,
    MAX_NESTING,
    RSI,
    Segment,
    Stream,
    event_record,
    fields_of,
    parse_json,
)
from skillspec_otel.model.seal import ANOTHER_LEDGER, FileEnds, Marks
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS
from skillspec_otel.runs.checks import check_encoding, check_limits, checked_json
from skillspec_otel.runs.files import Entries, list_events, list_folder, open_file, read_small_file
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.lines import LineReader
from skillspec_otel.runs.names import FILES, LATE, PARTIAL_FILES, SUMMARY, check_run_id
from skillspec_otel.runs.other_ledgers import names_another_ledger
from skillspec_otel.runs.receipt import Receipt, read_receipt
from skillspec_otel.system.files import read_parts

# An RSI item finds its parent's span only in the same block or an earlier one, so those blocks are larger.
_BLOCK_BYTES: dict[Stream, int] = {LEDGER: 2**20, RSI: 2**23}
_RUN_ID_FIELDS: dict[Stream, str] = {DECISION: "run_id", RSI: "trace_id", LEDGER: "run_id"}


class RunReader:
    def __init__(self, location: Location) -> None:
        self.path = location.path
        self._location = location
        self._event_count = 0
        self._last_kind: Any = None
        self._lines: dict[Stream, LineReader] = {}
        self.entries: Entries = {}
        self.receipt: Receipt | None = None
        self.ends = FileEnds({})
        """As of the last segment that was read."""
        self.problems: list[Problem] = []
        """What was half written then."""
        self.refresh()

    @property
    def has_partial_names(self) -> bool:
        return PARTIAL_FILES[DECISION] in self.entries or PARTIAL_FILES[LEDGER] in self.entries

    @property
    def was_imported(self) -> bool:
        return self.receipt is not None and self.receipt.is_of_import

    def run_id(self, first: Segment) -> str:
        """The run's id, given its first segment. A directory may have been renamed, so its name comes last."""
        named = self.receipt.run_id if self.receipt else self._location.trace_id
        if self.receipt or self._location.ranges:
            return check_run_id(named, self.path)
        given = run_id_in(first)
        return check_run_id(os.path.basename(os.path.abspath(self.path)) if given is None else given, self.path)

    def modified_ns(self) -> int:
        """A time for records that give none."""
        with file_errors(self.path, "read"):
            return min(max(os.stat(self.path).st_mtime_ns, EARLIEST_NS), LATEST_NS)

    def refresh(self) -> None:
        """Look again at which files there are, and at the receipt."""
        if not self._location.ranges:
            with file_errors(self.path, "read"):
                self.entries = list_folder(self.path)
                self.receipt = read_receipt(self.entries)

    def segments(self) -> Iterator[tuple[Segment, FileEnds | None]]:
        """What is new since the last call. The last segment, which may be empty, comes with how the files end."""
        self.ends, self.problems = FileEnds({}), []
        with file_errors(self.path, "read"):
            segment: Segment = {DECISION: self._new_events()} if FILES[DECISION] in self.entries else {}
            for stream in LEDGER, RSI:
                for records in self._new_lines(stream):
                    if stream in segment:
                        yield segment, None
                        segment = {}
                    segment[stream] = records
        yield segment, self.ends

    def marks(self) -> Marks:
        """What the receipt says, and whether the aligner last judged this run by a ledger that does not travel."""
        marks = self.receipt.marks if self.receipt else Marks()
        with file_errors(self.path, "read"):
            return marks | ANOTHER_LEDGER if names_another_ledger(self.entries) else marks

    def owner(self) -> Owner:
        """Whose run it is, if a hook has said."""
        if FILES[RSI] not in self.entries:
            return Owner()
        with file_errors(self.path, "read"), open_file(self.entries[FILES[RSI]]) as file:
            return owner_in(fields_of(RSI, line) for line in file)

    def late_scores(self) -> list[bytes]:
        if LATE not in self.entries:
            return []
        reader = LineReader(self.entries[LATE].path, _BLOCK_BYTES[RSI])
        with file_errors(reader.path, "read"), open_file(self.entries[LATE]) as file:
            return [record.strip() for records in reader.read(file) for record in records]

    def _new_events(self) -> list[bytes]:
        files, unfinished = list_events(self.entries[FILES[DECISION]])
        records: list[bytes] = []
        for entry in files[self._event_count :]:
            content = read_small_file(entry)
            self._last_kind = _checked_kind(entry, content, self._event_count + len(records) + 1)
            records.append(event_record(entry.name, content))
        self._event_count += len(records)
        if self._event_count:
            self.ends.tails[DECISION] = ""
        self.ends.half_written_bytes += unfinished
        # SkillSpec writes the summary last. A spec can leave the outcome unrecorded, and a harness the summary.
        if unfinished or not (self._last_kind == "outcome_recorded" or self._is_summed_up() or self.was_imported):
            detail = "the decision has neither an outcome nor a summary.json to match"
            self.problems.append(Problem("half_written", DECISION, detail=detail))
        return records

    def _is_summed_up(self) -> bool:
        with suppress(LookupError, ValueError, TypeError, RecursionError):
            return bool(parse_json(read_small_file(self.entries[SUMMARY]))["event_count"] <= self._event_count)
        return False

    def _new_lines(self, stream: Stream) -> Iterator[list[bytes]]:
        file: BinaryIO
        if stream == RSI and self._location.ranges:
            path, file = self.path, BytesIO(b"".join(read_parts(self.path, self._location.ranges)))
        elif entry := self.entries.get(FILES[stream]):
            path, file = entry.path, open_file(entry)
        else:
            return
        # An RSI file was checked when its traces were told apart.
        new = LineReader(path, _BLOCK_BYTES[stream], is_known_good=bool(self._location.ranges))
        reader = self._lines.setdefault(stream, new)
        with file:
            yield from reader.read(file)
        self.ends.tails[stream] = reader.tail
        self.ends.half_written_bytes += reader.half_written_bytes
        if reader.half_written_bytes:
            self.problems.append(Problem("half_written", stream, detail=f"the last line of {path}"))


def run_id_in(first: Segment) -> str | None:
    for stream, field in _RUN_ID_FIELDS.items():
        if first.get(stream) and type(given := fields_of(stream, first[stream][0]).get(field)) is str:
            return given
    return None


class _EventHead(msgspec.Struct, gc=False):
    seq: Any = None
    event: Any = None


_decode_head = msgspec.json.Decoder(_EventHead).decode


def _checked_kind(entry: os.DirEntry[str], content: bytes, seq: int) -> Any:
    if not entry.name.isprintable():
        raise InputError(entry.path, "its name is not printable text", "Rename it")
    if len(content) > 2 * MAX_NESTING:
        check_limits(content, entry.path)
    try:
        head = _decode_head(content.decode())
    except ValueError, RecursionError:
        check_encoding(content[:4], entry.path)
        check_limits(content, entry.path)
        event = checked_json(content, entry.path)
        head = msgspec.convert(event if isinstance(event, dict) else {}, _EventHead)
    if type(head.seq) is not int:
        raise InputError(entry.path, "it is not a decision event: it has no seq", "Move it out of events/")
    if head.seq != seq:
        problem = f"its seq is {head.seq} where {seq} belongs, so an event is missing, repeated or out of order"
        raise InputError(entry.path, problem, "Restore the run's own event files")
    return head.event
