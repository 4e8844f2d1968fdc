"""A run's records, and all that is known about them. `runs.trust` says how far such a run can be trusted."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from skillspec_otel.model.problems import Problem
from skillspec_otel.model.records import DECISION, Fields, Records, Stream, fields_of
from skillspec_otel.model.seal import Claim, Extent, Marks, Seal, StreamSeal, seal_stream
from skillspec_otel.model.spans import Attributes

Status = Literal["complete", "masked", "unsealed", "open", "incomplete", "changed"]

NEVER_NS = 2**63


class SpanOrigin(Struct, array_like=True, gc=False):
    """Where and when one span was, and of which skill."""

    trace_id: str = ""
    skill_id: str = ""
    start_ns: int = NEVER_NS
    end_ns: int = 0
    resource: Attributes = {}


class Origin(Struct, gc=False):
    """The same for all of a run's spans. Filters go by this."""

    trace_ids: set[str] = set()
    skill_ids: set[str] = set()
    start_ns: int = NEVER_NS
    end_ns: int = 0
    resources: list[Attributes] = []

    def add_span(self, span: SpanOrigin) -> None:
        self.trace_ids.add(span.trace_id)
        if span.skill_id:
            self.skill_ids.add(span.skill_id)
        self.start_ns, self.end_ns = min(self.start_ns, span.start_ns), max(self.end_ns, span.end_ns)
        if not self.resources or self.resources[-1] != span.resource:
            self.resources.append(span.resource)

    def add(self, other: Origin) -> None:
        self.trace_ids |= other.trace_ids
        self.skill_ids |= other.skill_ids
        self.start_ns, self.end_ns = min(self.start_ns, other.start_ns), max(self.end_ns, other.end_ns)
        self.resources += other.resources


class RecordedRun(Struct, kw_only=True):
    run_id: str
    key: str
    """Tells apart runs with one id. Empty for a run on disk with no receipt, since it follows from what is sent."""
    records: dict[Stream, Records] = {}
    """One entry for each stream that has a file, even an empty one."""
    tails: dict[Stream, str] = {}
    late: list[bytes] = []
    """Late scores: RSI evaluation items, each one line of JSON without a line end."""
    marks: Marks = Marks()
    problems: list[Problem] = []
    """Why it is not whole."""
    notes: list[str] = []
    seal: Seal | None = None
    """The longest seal that the records match."""
    extent: Extent = Extent()
    """The furthest that any span says the run had grown."""
    unmet_claims: list[Claim] = []
    """What seals say was sent of it, and is not here."""
    resource: Attributes = {}
    path: str | None = None
    """Its directory or RSI file, unless it came straight from telemetry."""
    content: Literal["full", "none"] = "full"
    mask: tuple[str, ...] = ()
    """With `content`, how its Recorder masked what it sent. The Recorder's own files are unmasked."""

    # Only a run that came straight from telemetry has these.
    trace_id: str = ""
    origin: Origin | None = None
    former_keys: list[str] = []
    """The keys of versions that were sent before the records that make its key were there."""

    def fields(self, stream: Stream) -> Iterator[Fields]:
        return (fields_of(stream, record) for record in self.records.get(stream, ()))

    def first_event(self) -> Fields:
        return next(self.fields(DECISION), {})

    def counts(self) -> dict[str, int]:
        return {stream: len(records) for stream, records in self.records.items()}

    def stream_seals(self) -> dict[Stream, StreamSeal]:
        """The count and hash of what each stream holds now."""
        return {stream: seal_stream(records, self.tails[stream]) for stream, records in self.records.items()}
