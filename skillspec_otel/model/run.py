"""A run in memory, its seal, and how far it can be trusted."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from skillspec_otel.model.records import DECISION, Fields, Segment, Stream, fields_of
from skillspec_otel.model.spans import Attributes

Status = Literal["complete", "masked", "unsealed", "open", "incomplete"]
WHOLE: tuple[Status, ...] = ("complete", "masked", "unsealed")

Extent = tuple[int, int]
"""How far a run had grown: its records, then its files and the bytes after their last whole record."""


class Marks(Struct, frozen=True, omit_defaults=True):
    """What was done to a run before it was sent. Marks only ever add up."""

    masked: frozenset[str] = frozenset()
    """Fields in which a value was masked, such as `ledger.command`."""
    withheld: frozenset[str] = frozenset()
    """What the verdict turns on and did not travel as it was. Such a run must not reach the aligner."""
    unsealed: bool = False
    """It began as another producer's spans, so nobody knows whether it is whole."""
    rewritten: bool = False
    """Its files were changed, not appended to, after they were sent."""

    def __or__(self, other: Marks) -> Marks:
        return Marks(
            self.masked | other.masked,
            self.withheld | other.withheld,
            self.unsealed or other.unsealed,
            self.rewritten or other.rewritten,
        )

    @property
    def status(self) -> Status:
        """The status of a run with these marks that is otherwise whole."""
        if self.masked or self.withheld:
            return "masked"
        return "unsealed" if self.unsealed else "complete"


_PLAIN_WORDS = {
    "decision.data.input": "the task text",
    "decision.input_sha256": "the task's hash",
    "unrecorded_evidence": "evidence that the Recorder could not record",
    "unrecorded_item": "an item that the Recorder could not record",
    "another_ledger": "a ledger that alignment.json names",
}


def in_plain_words(fields: Iterable[str]) -> str:
    """Marks, as a person would say them."""
    return ", ".join(_PLAIN_WORDS.get(field, field) for field in sorted(fields))


class StreamSeal(Struct, frozen=True):
    count: int
    sha256: str
    """Of the records and then the tail: for a file of lines, of the file."""
    tail: str = ""

    @classmethod
    def of(cls, records: Iterable[bytes], tail: str = "") -> StreamSeal:
        digest, count = sha256(), 0
        for record in records:
            digest.update(record)
            count += 1
        digest.update(tail.encode())
        return cls(count, digest.hexdigest(), tail)


class Ending(Struct):
    """How a run's files end, past their last whole record."""

    tails: dict[Stream, str]
    """One for each stream that has a file."""
    closed: bool = True
    half_written_bytes: int = 0

    @property
    def trailing(self) -> int:
        return sum(1 + len(tail.encode()) for tail in self.tails.values()) + self.half_written_bytes


class Seal(Struct):
    streams: dict[Stream, StreamSeal]
    """One for each stream that has a file, even an empty one."""
    closed: bool
    extent: Extent
    marks: Marks = Marks()


class Run(Struct, kw_only=True):
    run_id: str
    key: str
    status: Status
    records: Segment = {}
    tails: dict[Stream, str] = {}
    late: list[bytes] = []
    """Late scores: RSI evaluation items, each one line of JSON without a line end."""
    marks: Marks = Marks()
    seal: Seal | None = None
    """The longest seal that the records match."""
    extent: Extent = (0, 0)
    """The furthest that any span says the run had grown."""
    resource: Attributes = {}
    problems: list[str] = []
    """Why it is not whole."""
    notes: list[str] = []
    path: str | None = None
    """Its directory or RSI file, unless it came straight from telemetry."""
    changed: bool = False
    """Its directory no longer holds what was imported into it."""

    @property
    def could_mislead(self) -> bool:
        """Whether the aligner might give this a verdict that the original would not get."""
        return self.status not in WHOLE or bool(self.marks.withheld) or self.changed

    def fields(self, stream: Stream) -> list[Fields]:
        return [fields_of(stream, record) for record in self.records.get(stream, ())]

    def first_event(self) -> Fields:
        return next((fields_of(DECISION, record) for record in self.records.get(DECISION, ())), {})

    def text(self, stream: Stream) -> bytes:
        """The file that holds the ledger or the RSI items."""
        return b"".join(self.records.get(stream, ())) + self.tails.get(stream, "").encode()
