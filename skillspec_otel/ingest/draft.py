"""One run while its spans come in, and then the check of what came against its seals."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from itertools import islice

from skillspec_otel.ingest.record_table import RecordTable, gaps_in, ranges_of
from skillspec_otel.model.batches import in_batches
from skillspec_otel.model.problems import Problem
from skillspec_otel.model.records import DECISION, RECORDS_A_BATCH, STREAMS, Records, Stream
from skillspec_otel.model.run import Origin, RecordedRun
from skillspec_otel.model.seal import Extent, Marks, Seal, StreamHash
from skillspec_otel.model.spans import Attributes
from skillspec_otel.runs import trust
from skillspec_otel.wire.decoder import DecodedSpan

_LOST_SPANS = (
    "Whole spans are lost to sampling, full queues or size limits, or are still on their way. "
    "Import again later, or export the run again."
)


class Draft:
    def __init__(self, run_id: str, key: str) -> None:
        self.run_id = run_id
        self.key = key
        self.origin = Origin()
        self.has_new_spans = False
        self._tables: dict[str, RecordTable] = defaultdict(RecordTable)
        self._seals: list[Seal] = []
        self._damaged: list[DecodedSpan] = []
        self._marks = Marks()
        self._extent = Extent()
        self._has_anything_intact = False
        self._trace_of_records = ""
        self._resource: Attributes = {}
        self._rank_of_resource: tuple[object, ...] = ()

    def add(self, span: DecodedSpan) -> None:
        self.has_new_spans = True
        self.origin.add_span(span.origin)
        self._extent = max(self._extent, span.extent)
        # The latest span's resource counts, whatever order they came in.
        origin = span.origin
        self._offer_resource(origin.resource, (not span.damage, span.extent, origin.end_ns, span.checksum))
        if span.records:
            self._trace_of_records = self._trace_of_records or origin.trace_id
        if span.damage:
            self._damaged.append(span)
            return
        self._has_anything_intact = True
        if span.seal:
            self._seals.append(span.seal)
            self._marks |= span.seal.marks
        if span.records:
            self._tables[span.stream].add(span.records)
        for part in span.parts:
            self._tables[span.stream].add_part(part)

    def build_on(self, earlier: RecordedRun) -> None:
        """Start from what an earlier import proved: all that it knew, and the records under its seal."""
        self._has_anything_intact = True
        self._extent = max(self._extent, earlier.extent)
        self._marks |= earlier.marks
        self._offer_resource(earlier.resource, (True, earlier.extent, 0, ""))
        if not earlier.seal or trust.is_changed(earlier):
            return
        self._seals.append(earlier.seal)
        for stream, sealed in earlier.seal.streams.items():
            numbered = enumerate(islice(earlier.records.get(stream, ()), sealed.count), 1)
            for batch in in_batches(numbered, RECORDS_A_BATCH):
                self._tables[stream].add(dict(batch))

    def joined_with(self, other: Draft) -> Draft:
        """A draft of both, under this one's key."""
        joined = Draft(self.run_id, self.key)
        for draft in self, other:
            joined.origin.add(draft.origin)
            joined.has_new_spans |= draft.has_new_spans
            for stream, table in draft._tables.items():
                joined._tables[stream].add_table(table)
            joined._seals += draft._seals
            joined._damaged += draft._damaged
            joined._marks |= draft._marks
            joined._extent = max(joined._extent, draft._extent)
            joined._has_anything_intact |= draft._has_anything_intact
            joined._trace_of_records = joined._trace_of_records or draft._trace_of_records
        joined._resource, joined._rank_of_resource = self._resource, self._rank_of_resource
        return joined

    def finish(self) -> RecordedRun:
        """The run, with a problem for each way in which it is not what its seals say."""
        self._seals.sort(key=lambda seal: (seal.extent, seal.closed))
        run = RecordedRun(
            run_id=self.run_id,
            key=self.key,
            marks=self._marks,
            extent=self._extent,
            resource=self._resource,
            trace_id=self._trace_of_records or max(self.origin.trace_ids, default=""),
            origin=self.origin,
        )
        streams = [_CheckedStream(stream, self._tables[stream], self._seals) for stream in STREAMS]
        unmatched = {index for stream in streams for index in stream.unmatched_seals}
        run.seal = next(
            (seal for index, seal in reversed(list(enumerate(self._seals))) if index not in unmatched), None
        )

        run.problems = self._problems(streams)
        # A later export, by a path that has been mended, may hold all that the damaged spans did.
        is_mended = not run.problems and all(span.damage and span.damage.is_replaceable for span in self._damaged)
        if self._damaged and not is_mended:
            for stream in streams:
                stream.salvage(self._damaged)
            run.problems = self._problems(streams, damage=_damage_problems(self._damaged))
        elif any(problem.kind in ("missing", "no_seal", "later_seal_missing") for problem in run.problems):
            run.notes.append(_LOST_SPANS)

        for stream in streams:
            if stream.has_file:
                run.records[stream.name], run.tails[stream.name] = stream.records, stream.tail
        return run

    def _problems(self, streams: list[_CheckedStream], damage: list[Problem] | None = None) -> list[Problem]:
        problems = [problem for stream in streams for problem in stream.problems()] + (damage or [])
        longest = self._seals[-1] if self._seals else None
        if not self._has_anything_intact:
            problems.append(Problem("nothing_intact"))
        elif longest is None:
            problems.append(Problem("no_seal"))
        elif longest.closed and self._extent > longest.extent:
            problems.append(Problem("later_seal_missing"))
        if self._marks.rewritten:
            problems.append(Problem("rewritten"))
        if longest and not longest.closed and not problems:
            problems.append(Problem("open_seal"))
        return problems

    def _offer_resource(self, resource: Attributes, rank: tuple[object, ...]) -> None:
        if resource and rank > self._rank_of_resource:
            self._resource, self._rank_of_resource = resource, rank


class _CheckedStream:
    """One stream's records beside the run's seals, which come shortest first."""

    def __init__(self, name: Stream, table: RecordTable, seals: list[Seal]) -> None:
        self.name = name
        self._table = table
        self._present = table.survey()
        self.records: Records = table.records()
        self._sealed = seals[-1].streams.get(name) if seals else None
        self._most_sealed = max((seal.streams[name].count for seal in seals if name in seal.streams), default=0)
        self._has_seals = bool(seals)
        self._is_open = bool(seals) and not seals[-1].closed
        self._was_salvaged = False
        self.unmatched_seals = self._find_unmatched(seals)

    @property
    def has_file(self) -> bool:
        return bool(self._present or self._sealed)

    @property
    def tail(self) -> str:
        if self._sealed and self._last <= self._sealed.count:
            return self._sealed.tail
        return "" if self.name == DECISION else "\n"

    def salvage(self, damaged: list[DecodedSpan]) -> None:
        """Fill gaps from damaged spans, so that a partial run shows all that can be saved."""
        saved = RecordTable()
        for span in damaged:
            if span.stream == self.name:
                saved.add({at: record for at, record in span.records.items() if not self._has(at)})
                for part in span.parts:
                    if not self._has(part.position):
                        saved.add_part(part)
        if saved.survey():
            # A new table, since the draft's own must go on holding only what is intact.
            saved.add_table(self._table)
            saved.conflicts = self._table.conflicts
            self._table, self._present, self._was_salvaged = saved, saved.survey(), True
            self.records = saved.records()

    def problems(self) -> list[Problem]:
        problems, last, count = [], self._last, self._most_sealed
        # Past an open seal, records are still on their way.
        if missing := gaps_in(self._present, count if self._is_open else max(count, last)):
            problems.append(Problem("missing", self.name, missing, count=count if last <= count else 0))
        if self._table.conflicts:
            problems.append(Problem("conflict", self.name, ranges_of(self._table.conflicts)))
        is_explained = bool(problems) or self._was_salvaged
        sealed_count = self._sealed.count if self._sealed else 0
        if self._has_seals and not self._is_open and last > sealed_count:
            problems.append(Problem("beyond_seal", self.name, ((sealed_count + 1, last),)))
        if self.unmatched_seals and not is_explained:
            problems.append(Problem("altered", self.name))
        return problems

    @property
    def _last(self) -> int:
        return self._present[-1][1] if self._present else 0

    def _has(self, position: int) -> bool:
        index = bisect_right(self._present, position, key=lambda stretch: stretch[0])
        return index > 0 and position <= self._present[index - 1][1]

    def _find_unmatched(self, seals: list[Seal]) -> set[int]:
        """Checks each seal against its prefix, in one pass over the records. Returns their indexes."""
        unbroken = self._present[0][1] if self._present and self._present[0][0] == 1 else 0
        claims = [(seal.streams[self.name], index) for index, seal in enumerate(seals) if self.name in seal.streams]
        running, records, unmatched = StreamHash(), iter(self.records), set()
        for claim, index in sorted(claims, key=lambda pair: pair[0].count):
            if running.count < claim.count <= unbroken:
                running.add_all(islice(records, claim.count - running.count))
            if running.seal(claim.tail) != claim:
                unmatched.add(index)
        return unmatched


def _damage_problems(damaged: list[DecodedSpan]) -> list[Problem]:
    groups: dict[tuple[str, str], list[DecodedSpan]] = {}
    for span in damaged:
        groups.setdefault((span.damage.likely_cause if span.damage else "", span.stream), []).append(span)
    problems = []
    for (cause, stream), spans in sorted(groups.items()):
        positions = {position for span in spans for position in span.records}
        positions |= {part.position for span in spans for part in span.parts}
        count = len({span.checksum for span in spans})
        problems.append(Problem("damaged", stream, ranges_of(positions), count, detail=cause))
    return problems
