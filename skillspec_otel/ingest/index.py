"""Holds decoded spans by run id until all input is read, since any later span may change a run's status.

Past a few megabytes they go to a scratch file, so memory stays flat however many runs there are, and however large.
"""

import pickle
import re
from collections.abc import Collection, Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.conventions.stored import UnsealedSpan, read_unsealed
from skillspec_otel.ingest.claims import Claims, claims_in
from skillspec_otel.ingest.unused import UnusedSpans
from skillspec_otel.model.errors import file_errors
from skillspec_otel.model.records import RSI
from skillspec_otel.model.run import NEVER_NS, SpanOrigin
from skillspec_otel.model.seal import Claim
from skillspec_otel.model.spans import Span
from skillspec_otel.system.files import FilePart, read_parts
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, Scratch
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import Damage, DecodedSpan, decode, is_ours
from skillspec_otel.wire.identity import trace_id_of

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary

_MOST_BYTES_IN_MEMORY = 2**21
_TRACE_ID = re.compile("[0-9a-f]{32}")


class _Entry(Struct, array_like=True, gc=False):
    """Some spans, pickled, and what the index must know of them without loading them."""

    pickles: list[FilePart]
    trace_ids: tuple[str, ...]
    leads: tuple[str, ...]
    """Of our spans, the traces that they point to. Of another producer's, the runs that they name."""
    has_intact_span: bool = False
    has_items: bool = False
    has_resource: bool = False

    def add(self, other: _Entry) -> None:
        self.pickles += other.pickles
        self.trace_ids = tuple({*self.trace_ids, *other.trace_ids})
        self.leads = tuple({*self.leads, *other.leads})
        self.has_intact_span |= other.has_intact_span
        self.has_items |= other.has_items
        self.has_resource |= other.has_resource


class IndexEntries(Struct):
    """The spans of one chunk of input, decoded and grouped. A worker makes these, and `RunIndex.add` takes them."""

    sealed: dict[str, _Entry]
    """Our own spans, by run id."""
    unsealed: dict[str, _Entry]
    """Other producers' spans, by trace id."""
    claims: Claims
    unused: UnusedSpans

    def trace_ids(self) -> set[str]:
        return {trace_id for entry in self.sealed.values() for trace_id in entry.trace_ids}


def index_entries(spans: Iterable[Span], boundary: Boundary | None, cut_by: str = "") -> IndexEntries:
    """`cut_by` says why the runs among these spans cannot be whole, if the backend admits that it left spans out."""
    sealed: dict[str, list[DecodedSpan]] = {}
    unsealed: dict[str, list[UnsealedSpan]] = {}
    pointers: dict[str, set[str]] = {}
    unused = UnusedSpans()
    for span in spans:
        if is_ours(span):
            decoded = decode(span)
            unused.scrubbed += bool(decoded.damage) and "logfire.scrubbed" in span.attributes
            sealed.setdefault(decoded.run_id, []).append(decoded)
            if pointer := span.attributes.get(keys.POINTER):
                pointers.setdefault(decoded.run_id, set()).add(str(pointer))
        else:
            unused.count_if_unused(span, other := read_unsealed(span, boundary))
            if other and (other.origin.trace_id or not span.is_log_record):
                unsealed.setdefault(other.origin.trace_id, []).append(other)
    if cut_by:
        for run_id, own in sealed.items():
            own += [_lost_span(run_id, key, cut_by) for key in {span.key for span in own}]
    return IndexEntries(
        {run_id: _sealed_entry(own, pointers.get(run_id, ())) for run_id, own in sealed.items()},
        {trace_id: _unsealed_entry(trace_id, own) for trace_id, own in unsealed.items()},
        claims_in(span for own in sealed.values() for span in own),
        unused,
    )


def _lost_span(run_id: str, key: str, cause: str) -> DecodedSpan:
    """Stands for spans that are known to have been sent, and are not here. They may be of any time."""
    return DecodedSpan(run_id, key, SpanOrigin(start_ns=0, end_ns=NEVER_NS), damage=Damage(cause))


def _sealed_entry(spans: list[DecodedSpan], pointers: Iterable[str] = ()) -> _Entry:
    return _Entry(
        [pickle.dumps(spans, pickle.HIGHEST_PROTOCOL)],
        tuple({span.origin.trace_id for span in spans}),
        tuple(pointers),
        has_intact_span=any(not span.damage for span in spans),
        has_items=any(span.stream == RSI for span in spans),
        has_resource=any(span.origin.resource for span in spans),
    )


def _unsealed_entry(trace_id: str, spans: list[UnsealedSpan]) -> _Entry:
    run_ids = {span.run_id for span in spans} - {""}
    return _Entry(
        [pickle.dumps(spans, pickle.HIGHEST_PROTOCOL)],
        (trace_id,),
        tuple(run_ids),
        has_items=any(span.has_items for span in spans),
        has_resource=any(span.origin.resource for span in spans),
    )


class SpansOfRun(Struct):
    """Everything that arrived under one run id. It can be read in any process, for as long as the index lasts."""

    run_id: str
    path: str | None
    sealed_pickles: list[FilePart] = []
    unsealed_pickles: list[FilePart] = []
    recorded_traces: list[str] = []
    """Its traces in which a Recorder has already made items of other instrumentation's spans."""
    claims: list[Claim] = []
    """What other runs' seals say was sent under this id, and may not have arrived."""
    is_named_in_cut_input: bool = False
    boundary: Boundary | None = None
    scored_traces: dict[str, bool] = {}
    """The traces of this Recorder's run that may hold others' scores of it, and whether it is their only run."""
    score_pickles: list[FilePart] = []

    @property
    def size(self) -> int:
        parts = self.sealed_pickles + self.unsealed_pickles
        return sum(len(part) if isinstance(part, bytes) else part[1] - part[0] for part in parts)

    def sealed(self) -> Iterator[DecodedSpan]:
        return self._load(self.sealed_pickles)

    def unsealed(self) -> list[UnsealedSpan]:
        spans: Iterator[UnsealedSpan] = self._load(self.unsealed_pickles)
        return [replace(span, facts=None) if span.origin.trace_id in self.recorded_traces else span for span in spans]

    def late_scores(self, *, in_own_trace: bool) -> list[UnsealedSpan]:
        spans: Iterator[UnsealedSpan] = self._load(self.score_pickles)
        return [
            span for span in spans if span.is_late_score and self.scored_traces[span.origin.trace_id] == in_own_trace
        ]

    def _load(self, parts: list[FilePart]) -> Iterator[Any]:
        in_memory = [part for part in parts if isinstance(part, bytes)]
        with file_errors(TEMPORARY_FOLDER, "read"):
            for content in read_parts(self.path, parts) if self.path and len(in_memory) < len(parts) else in_memory:
                yield from pickle.loads(content)  # safe: this very job wrote it, to memory or to its private folder


class RunIndex:
    def __init__(self, scratch: Scratch, boundary: Boundary | None) -> None:
        self.claims = Claims()
        self.named_in_cut_input: set[str] = set()
        self.unused = UnusedSpans()
        self._scratch, self._boundary = scratch, boundary
        self._sealed: dict[str, _Entry] = {}
        self._unsealed: dict[str, _Entry] = {}
        self._bytes_in_memory = 0
        self._file: IO[bytes] | None = None

    def __bool__(self) -> bool:
        return bool(self._sealed or self._unsealed or self.named_in_cut_input)

    def add(self, entries: IndexEntries) -> None:
        self.claims.add(entries.claims)
        self.unused.add(entries.unused)
        with file_errors(TEMPORARY_FOLDER, "write"):
            for known, new in (self._sealed, entries.sealed), (self._unsealed, entries.unsealed):
                for name, entry in new.items():
                    entry.pickles = list(map(self._put_away, entry.pickles))
                    if name in known:
                        known[name].add(entry)
                    else:
                        known[name] = entry
            if self._file:
                self._file.flush()

    def has_spans_of(self, run_id: str) -> bool:
        return run_id in self._sealed

    def run_ids(self) -> set[str]:
        """Every id that a run among these spans can have."""
        return {
            *self._sealed,
            *self._unsealed,
            *self.named_in_cut_input,
            *(claim.run_id for claim in self.claims.still_unmet()),
            *(run_id for entry in self._unsealed.values() for run_id in entry.leads),
        }

    def trace_ids(self) -> set[str]:
        return {trace_id for entry in self._sealed.values() for trace_id in entry.trace_ids} | self._unsealed.keys()

    def related_traces(self, only_run_ids: Collection[str] | None) -> set[str]:
        """Where more of these runs may be: late scores in the computed trace, and whatever a pointer names."""
        pointers_by_run: dict[str, tuple[str, ...]] = {}
        for trace_id, entry in self._unsealed.items():
            if entry.has_items:
                pointers_by_run |= dict.fromkeys(entry.leads or [trace_id], ())
        pointers_by_run |= {run_id: entry.leads for run_id, entry in self._sealed.items()}
        related = set()
        for run_id, pointers in pointers_by_run.items():
            if only_run_ids is None or run_id in only_run_ids:
                related |= {trace_id_of(run_id), *filter(_TRACE_ID.fullmatch, pointers)}
        return related

    def runs(self) -> Iterator[SpansOfRun]:
        """In the order of their ids. Most have only their own spans, and are made as they are asked for."""
        path = self._file.name if self._file else None
        runs = self._apart_from_intact_entries(path)
        intact = (run_id for run_id, entry in self._sealed.items() if entry.has_intact_span and run_id not in runs)
        for run_id in sorted([*intact, *runs]):
            run = runs.get(run_id) or SpansOfRun(run_id, path)
            if (entry := self._sealed.get(run_id)) and entry.has_intact_span:
                run.sealed_pickles = entry.pickles + run.sealed_pickles
            yield run

    def _apart_from_intact_entries(self, path: str | None) -> dict[str, SpansOfRun]:
        runs: dict[str, SpansOfRun] = {}
        owners = self._owners_of_computed_traces()
        for run_id, entry in self._sealed.items():
            if not entry.has_intact_span:  # the id itself may be what was damaged
                run_id = next((owners[trace_id] for trace_id in entry.trace_ids if trace_id in owners), run_id)
                runs.setdefault(run_id, SpansOfRun(run_id, path)).sealed_pickles += entry.pickles
        recorded = self.recorded_traces()
        for trace_id, entry in self._unsealed.items():
            if not entry.has_items:
                continue
            run_id = min(entry.leads, default=trace_id)
            run = runs.setdefault(run_id, SpansOfRun(run_id, path))
            run.unsealed_pickles += entry.pickles
            run.boundary = self._boundary
            if trace_id in recorded:
                run.recorded_traces.append(trace_id)
            for each in recorded.get(trace_id, ()) if self._boundary else ():
                if each not in runs and not self._sealed[each].has_intact_span:
                    continue
                scored = runs.setdefault(each, SpansOfRun(each, path))
                scored.boundary, scored.scored_traces[trace_id] = self._boundary, len(recorded[trace_id]) == 1
                scored.score_pickles += entry.pickles
        for claim in self.claims.still_unmet():
            runs.setdefault(claim.run_id, SpansOfRun(claim.run_id, path)).claims.append(claim)
        for run_id in self.named_in_cut_input:
            runs.setdefault(run_id, SpansOfRun(run_id, path)).is_named_in_cut_input = True
        return runs

    def recorded_traces(self) -> dict[str, list[str]]:
        """The traces in which a Recorder has made items, and its runs in each."""
        recorded: dict[str, list[str]] = {}
        for run_id, entry in self._sealed.items():
            for trace_id in entry.trace_ids if entry.has_items else ():
                recorded.setdefault(trace_id, []).append(run_id)
        return recorded

    def without_resource(self) -> set[str]:
        """The sealed runs, and the traces of other producers, of which no span says whose they are."""
        sealed = {run_id for run_id, _ in self.claims.sealed}
        recorded = self.recorded_traces()
        others = {name: entry for name, entry in self._unsealed.items() if entry.has_items and name not in recorded}
        entries = {run_id: self._sealed[run_id] for run_id in sealed} | others
        return {name for name, entry in entries.items() if not entry.has_resource}

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _owners_of_computed_traces(self) -> dict[str, str]:
        intact = [run_id for run_id, entry in self._sealed.items() if entry.has_intact_span]
        return {trace_id_of(run_id): run_id for run_id in intact} if len(intact) < len(self._sealed) else {}

    def _put_away(self, content: FilePart) -> FilePart:
        assert isinstance(content, bytes)
        if self._bytes_in_memory + len(content) <= _MOST_BYTES_IN_MEMORY:
            self._bytes_in_memory += len(content)
            return content
        self._file = self._file or self._scratch.new_file()
        start = self._file.tell()
        self._file.write(content)
        return start, start + len(content)
