"""The check of one stream's records against the seals of its run."""

from bisect import bisect_right
from itertools import islice

from skillspec_otel.ingest.record_table import RecordTable, gaps_in, ranges_of
from skillspec_otel.model.problems import Problem
from skillspec_otel.model.records import DECISION, Records, Stream
from skillspec_otel.model.seal import Seal, StreamHash
from skillspec_otel.wire.decoder import DecodedSpan


class CheckedStream:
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
