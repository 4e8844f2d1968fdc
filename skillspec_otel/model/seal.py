"""A seal: what a sender says a run held, so that the receiver can tell whether all of it arrived."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import batched

from msgspec import Struct

from skillspec_otel.model.records import RECORDS_A_BATCH, Stream


class Extent(Struct, frozen=True, order=True, array_like=True, gc=False):
    """How far a run had grown. It never shrinks, so of two versions of a run the later has the greater extent."""

    records: int = 0
    trailing: int = 0
    """Breaks ties, since a run can grow without gaining a record: see `FileEnds.trailing`."""


class FileEnds(Struct):
    """How a run's files end, past their last whole record."""

    tails: dict[Stream, str]
    """One for each stream that has a file."""
    half_written_bytes: int = 0

    @property
    def trailing(self) -> int:
        """One for each file, and one for each byte that belongs to no record yet."""
        return sum(1 + len(tail.encode()) for tail in self.tails.values()) + self.half_written_bytes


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
    rules: frozenset[str] = frozenset()
    """The names of the rules that masked something."""

    def __or__(self, other: Marks) -> Marks:
        return Marks(
            self.masked | other.masked,
            self.withheld | other.withheld,
            self.unsealed or other.unsealed,
            self.rewritten or other.rewritten,
            self.rules | other.rules,
        )

    def apart_from_masking(self) -> Marks:
        """Those that hold for the run however it is masked."""
        lost = LOST_EVIDENCE | LOST_ITEM | ANOTHER_LEDGER
        return Marks(self.masked & lost.masked, self.withheld & lost.withheld, self.unsealed, self.rewritten)

    def includes(self, other: Marks) -> bool:
        return self | other == self


LOST_EVIDENCE = Marks(withheld=frozenset(["unrecorded_evidence"]))
LOST_ITEM = Marks(masked=frozenset(["unrecorded_item"]))
ANOTHER_LEDGER = Marks(withheld=frozenset(["another_ledger"]))
MASKED_LATE_SCORE = Marks(masked=frozenset(["late_score"]))

TASK_FIELDS = frozenset(["decision.data.input", "decision.input_sha256"])

_PLAIN_WORDS = {
    "run_id": "the run's id",
    "decision.data.input": "the task text",
    "decision.input_sha256": "the task's hash",
    "unrecorded_evidence": "evidence that the Recorder could not record, or that a forked process recorded elsewhere",
    "unrecorded_item": "an item that the Recorder could not record",
    "another_ledger": "a ledger that alignment.json names",
    "late_score": "a late score",
}


def in_plain_words(fields: Iterable[str]) -> str:
    """Marks, as a person would say them."""
    return ", ".join(_PLAIN_WORDS.get(field, field) for field in sorted(fields))


def by_rule(rules: Iterable[str]) -> str:
    """What to say after something that was masked."""
    return f" (by rule: {', '.join(sorted(rules))})" if rules else ""


class StreamSeal(Struct, frozen=True):
    count: int
    sha256: str
    """Of the records and then the tail: for a file of lines, of the file."""
    tail: str = ""


class StreamHash:
    """The running hash of one stream's records, which can be sealed at any point and then go on."""

    def __init__(self) -> None:
        self.count = 0
        self._hash = sha256()

    def add(self, records: Sequence[bytes]) -> None:
        self._hash.update(b"".join(records))
        self.count += len(records)

    def add_all(self, records: Iterable[bytes]) -> None:
        """The same, for more records than memory should hold."""
        for batch in batched(records, RECORDS_A_BATCH):
            self.add(batch)

    def seal(self, tail: str) -> StreamSeal:
        with_tail = self._hash.copy()
        with_tail.update(tail.encode(errors="replace"))
        return StreamSeal(self.count, with_tail.hexdigest(), tail)


def seal_stream(records: Iterable[bytes], tail: str) -> StreamSeal:
    running = StreamHash()
    running.add_all(records)
    return running.seal(tail)


class LastWrite(Struct, frozen=True, array_like=True, gc=False):
    """The state of a run's files on the sender's disk: when they were last written, and how large they were."""

    time_ms: int = 0
    size: int = 0


class Claim(Struct, frozen=True, gc=False):
    """A sender's word that it sent a run, this far and at this time. A run must live up to every claim on it."""

    run_id: str
    key: str
    """Empty if the sender could not tell; then the claim is on every run with the id."""
    extent: Extent
    time_ms: int
    unreadable_at: LastWrite | None = None
    """Set if all that the sender could send was that the run's files, in this state, cannot be read."""

    @property
    def run(self) -> tuple[str, str]:
        return self.run_id, self.key

    def is_met_by(self, seal: Seal) -> bool:
        if seal.unreadable or seal.extent < self.extent:
            return False
        if self.unreadable_at is None or self.unreadable_at == LastWrite():
            return True
        # Mending a run writes to it. If only its permissions were mended, the very same files were read after all.
        written = seal.last_write or LastWrite()
        return written.time_ms > self.unreadable_at.time_ms or written == self.unreadable_at


class Seal(Struct, omit_defaults=True):
    streams: dict[Stream, StreamSeal]
    """One for each stream that has a file, even an empty one."""
    closed: bool
    """It covers all that the run held. Under an open seal, records are still on their way."""
    extent: Extent
    marks: Marks = Marks()
    unfinished: bool = False
    """It is closed, but the run had not ended, so its ledger may be only the start of the one that counts."""
    policy: str = ""
    """The name of the masking that was in force."""
    replayable: bool = False
    """The task was masked, but in a way that cannot have changed the verdict."""
    last_write: LastWrite | None = None
    unreadable: str = ""
    """Why the sender could not read the run. Such a seal covers nothing."""
    neighbours: tuple[Claim, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.closed and not self.unfinished

    @property
    def rank(self) -> tuple[Extent, bool, bool, int]:
        """Of a run's seals, the one with the highest decides."""
        return self.extent, self.closed, self.has_ended, self.last_write.time_ms if self.last_write else 0

    def claim(self, run_id: str, key: str, time_ns: int) -> Claim:
        return Claim(run_id, key, self.extent, time_ns // 10**6, self.last_write if self.unreadable else None)
