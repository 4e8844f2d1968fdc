"""One run while its spans come in, and then the check of what came against its seals."""

import heapq
from collections import defaultdict
from itertools import batched, islice, pairwise

from msgspec.structs import replace

from skillspec_otel.ingest.checked_stream import CheckedStream
from skillspec_otel.ingest.record_table import RecordTable, ranges_of
from skillspec_otel.model.problems import Problem, how_to_mend
from skillspec_otel.model.records import RECORDS_A_BATCH, STREAMS
from skillspec_otel.model.run import Origin, RecordedRun, SpanOrigin
from skillspec_otel.model.seal import Claim, Extent, Marks, Seal
from skillspec_otel.model.spans import Attributes
from skillspec_otel.runs import trust
from skillspec_otel.wire.decoder import DecodedSpan
from skillspec_otel.wire.identity import trace_id_of
from skillspec_otel.wire.masked_versions import differ_only_by_masking


class Draft:
    def __init__(self, run_id: str, key: str, policy: str = "") -> None:
        self.run_id = run_id
        self.key = key
        self.policies = {policy}
        """The names of the masking that its spans were sent under."""
        self.origin = Origin()
        self.has_new_spans = False
        self.new_claims: set[Claim] = set()
        self.is_named_in_cut_input = False
        self._earlier_claims: set[Claim] = set()
        self._why_unreadable = ""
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
            self._has_anything_intact |= span.damage.is_replaceable  # its identity is
            return
        if span.seal and span.seal.unreadable:
            self.new_claims.add(span.seal.claim(self.run_id, self.key, origin.end_ns))
            self._why_unreadable = max(self._why_unreadable, span.seal.unreadable)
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
        self._has_anything_intact = earlier.seal is not None or earlier.extent > Extent()
        self._earlier_claims.update(earlier.unmet_claims)
        self._extent = max(self._extent, earlier.extent)
        self._marks |= earlier.marks
        self._offer_resource(earlier.resource, (True, earlier.extent, 0, ""))
        if not earlier.seal or trust.is_changed(earlier):
            return
        self._seals.append(earlier.seal)
        for stream, sealed in earlier.seal.streams.items():
            numbered = enumerate(islice(earlier.records.get(stream, ()), sealed.count), 1)
            for batch in batched(numbered, RECORDS_A_BATCH):
                self._tables[stream].add(dict(batch))

    def take_over(self, keyless: Draft) -> None:
        """What is said of a run id with no key is said of every run that has the id."""
        self.has_new_spans |= keyless.has_new_spans
        self.origin.add(keyless.origin)
        self._add_claims_of(keyless)

    def joined_with(self, other: Draft) -> Draft:
        """A draft of both, under this one's key."""
        joined = Draft(self.run_id, self.key)
        joined.policies = self.policies | other.policies
        for draft in self, other:
            joined.origin.add(draft.origin)
            joined.has_new_spans |= draft.has_new_spans
            for stream, table in draft._tables.items():
                joined._tables[stream].add_table(table)
            joined._add_claims_of(draft)
            joined._seals += draft._seals
            joined._damaged += draft._damaged
            joined._marks |= draft._marks
            joined._extent = max(joined._extent, draft._extent)
            joined._has_anything_intact |= draft._has_anything_intact
            joined._trace_of_records = joined._trace_of_records or draft._trace_of_records
            joined._offer_resource(draft._resource, draft._rank_of_resource)
        return joined

    def could_be_version_of(self, other: Draft) -> bool:
        """Whether only masking sets the two apart, in the records that both have. Call it after `finish`."""
        for stream in STREAMS:
            in_order = heapq.merge(self._tables[stream].numbered(), other._tables[stream].numbered())
            for (position, record), (next_position, next_record) in pairwise(in_order):
                if position == next_position and not differ_only_by_masking(stream, record, next_record):
                    return False
        return True

    def stand_in_for(self, version: Draft) -> None:
        """Take on what another version of the run shows of it, apart from its records and their masking."""
        self.take_over(version)
        self._extent = max(self._extent, version._extent)
        self._marks |= version._marks.apart_from_masking()
        self._damaged += [span for span in version._damaged if span.damage and not span.damage.is_replaceable]
        ended_at = {seal.extent for seal in version._seals if seal.has_ended}
        self._seals = [replace(seal, unfinished=False) if seal.extent in ended_at else seal for seal in self._seals]

    def finish(self) -> RecordedRun:
        """The run, with a problem for each way in which it is not what its seals say."""
        self._seals.sort(key=lambda seal: seal.rank)
        run = RecordedRun(
            run_id=self.run_id,
            key=self.key,
            marks=self._marks,
            extent=self._extent,
            resource=self._resource,
            trace_id=self._trace_of_records or max(self.origin.trace_ids, default="") or trace_id_of(self.run_id),
            origin=self.origin,
            unmet_claims=self._unmet_claims(),
        )
        for claim in run.unmet_claims:
            self.origin.add_span(SpanOrigin(trace_id_of(self.run_id), "", claim.time_ms * 10**6, claim.time_ms * 10**6))
        streams = [CheckedStream(stream, self._tables[stream], self._seals) for stream in STREAMS]
        unmatched = {index for stream in streams for index in stream.unmatched_seals}
        matching = [seal for index, seal in enumerate(self._seals) if index not in unmatched]
        run.seal = replace(matching[-1], neighbours=()) if matching else None

        run.problems = self._problems(streams)
        # A later export, by a path that has been mended, may hold all that the damaged spans did.
        is_mended = not run.problems and all(span.damage and span.damage.is_replaceable for span in self._damaged)
        if self._damaged and not is_mended:
            for stream in streams:
                stream.salvage(self._damaged)
            run.problems = self._problems(streams, damage=_damage_problems(self._damaged))
        run.problems += self._problems_of_absence(run)
        if len(run.problems) > 1:
            run.problems = [problem for problem in run.problems if problem.kind != "open_seal"]
        run.notes += how_to_mend(run.problems)

        for stream in streams:
            if stream.has_file:
                run.records[stream.name], run.tails[stream.name] = stream.records, stream.tail
        return run

    def _problems(self, streams: list[CheckedStream], damage: list[Problem] | None = None) -> list[Problem]:
        problems = [problem for stream in streams for problem in stream.problems()] + (damage or [])
        longest = self._seals[-1] if self._seals else None
        if not self._has_anything_intact:
            problems += [Problem("nothing_intact")] if self._damaged else []
        elif longest is None:
            problems.append(Problem("no_seal"))
        elif longest.closed and self._extent > longest.extent:
            problems.append(Problem("later_seal_missing"))
        if self._marks.rewritten:
            problems.append(Problem("rewritten"))
        if longest and not longest.closed and not problems:
            problems.append(Problem("open_seal"))
        return problems

    def _problems_of_absence(self, run: RecordedRun) -> list[Problem]:
        """What its own spans cannot show."""
        problems = [Problem("cut_input")] if self.is_named_in_cut_input else []
        if any(claim.unreadable_at for claim in run.unmet_claims):
            problems.append(Problem("unreadable", detail=self._why_unreadable and f" ({self._why_unreadable})"))
        if any(not claim.unreadable_at for claim in run.unmet_claims):
            if not self._has_anything_intact and not self._damaged:
                problems.append(Problem("lost"))
            elif self._seals and all(problem.kind != "later_seal_missing" for problem in run.problems):
                problems.append(Problem("later_export_lost"))
        if not (problems or run.problems or self._seals):  # only the receipt of an earlier loss is here
            problems.append(Problem("no_seal"))
        return problems

    def _unmet_claims(self) -> list[Claim]:
        claims = self.new_claims | self._earlier_claims
        unmet = (claim for claim in claims if not any(map(claim.is_met_by, reversed(self._seals))))
        return sorted(unmet, key=lambda claim: (claim.time_ms, repr(claim)))

    def _add_claims_of(self, other: Draft) -> None:
        self.new_claims |= other.new_claims
        self._earlier_claims |= other._earlier_claims
        self.is_named_in_cut_input |= other.is_named_in_cut_input
        self._why_unreadable = max(self._why_unreadable, other._why_unreadable)

    def _offer_resource(self, resource: Attributes, rank: tuple[object, ...]) -> None:
        if resource and rank > self._rank_of_resource:
            self._resource, self._rank_of_resource = resource, rank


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
