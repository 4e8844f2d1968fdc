"""One run on its way out: read, masked, sealed and arranged as spans. `export` and `--follow` share it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.records import LEDGER, RSI, Segment, fields_of
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.run import Ending, Seal
from skillspec_otel.model.spans import DEFAULT_SERVICE, Attributes, Span
from skillspec_otel.model.times import time_of
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import check_exportable
from skillspec_otel.runs.reader import RunReader
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.identity import key_of, place
from skillspec_otel.wire.keys import MAX_STRING_BYTES
from skillspec_otel.wire.late import late_span
from skillspec_otel.wire.masking import Masker, Policy
from skillspec_otel.wire.tree import Tree
from skillspec_otel.wire.values import clip

_LAST_ROWS = 32  # a final response with more than this after it was not the end
_MOST_RESOURCE_ATTRIBUTES = 128


class ExportOptions(Struct, frozen=True, kw_only=True):
    policy: Policy = Policy()
    span_events: bool = True
    restamp: bool = False
    resource: Attributes = {}
    link: tuple[str, str] | None = None


def resource_to_send(resource: Attributes, policy: Policy) -> Attributes:
    masker = Masker(Policy(patterns=policy.patterns))
    named = list(({"service.name": DEFAULT_SERVICE} | resource).items())[:_MOST_RESOURCE_ATTRIBUTES]
    return {clip(key): clip(masker.setting(key, str(value)), MAX_STRING_BYTES) for key, value in named}


class Shipment:
    def __init__(
        self, location: Location, options: ExportOptions, *, key: str | None = None, root_id: str = ""
    ) -> None:
        self.reader = RunReader(location)
        check_exportable(self.reader)
        segments = self.reader.segments()
        first, ending = next(segments)
        if ending and not ending.tails and not self.reader.receipt:
            raise NotFoundError(location.path, "the run holds no records yet", "Export it once it has begun")
        self._unread: Iterator[tuple[Segment, Ending | None]] | None = chain([(first, ending)], segments)

        receipt = self.reader.receipt
        self._policy = options.policy | Policy(receipt.content, receipt.mask) if receipt else options.policy
        # A run's key is for its records as they were first sent, so masking them further makes another run.
        if receipt and self._policy != Policy(receipt.content, receipt.mask):
            key = key or key_of([f"{receipt.key} {self._policy.content} {len(self._policy.patterns)}".encode()])
        self.encoder = Encoder(
            self.reader.run_id(first),
            self._policy,
            time_ns=_first_time(first) or self.reader.modified_ns(),
            key=key or (receipt.key if receipt else None),
            span_events=options.span_events,
        )
        self._resource = resource_to_send((receipt.resource if receipt else {}) | options.resource, self._policy)
        self._restamp = options.restamp
        restamp_ns = time.time_ns() if options.restamp else None
        self.tree = Tree(self.encoder, self._resource, link=options.link, restamp_ns=restamp_ns, root_id=root_id)
        self.ending = Ending({})
        self.has_final_response = False
        self.is_only_a_header = not receipt and {s: len(r) for s, r in first.items() if r} in ({}, {RSI: 1})
        """Then the key is not yet settled."""

    def spans(self, already_sent: Seal | None = None) -> Iterator[list[Span]]:
        """The spans of the records that are new since the last call, or since `already_sent`."""
        for segment, ending in self._segments():
            if already_sent:
                segment = self._admit_sent(segment, already_sent)
            if (spans := self.encoder.encode(segment, ending)) or not self.tree.root_id:
                yield self.tree.arrange(spans)

    def still_holds(self, sent: Seal) -> bool:
        """Whether the files begin with just what was sealed. This uses the shipment up."""
        for segment, _ in self._segments():
            self._admit_sent(segment, sent)
        tails = {stream: sealed.tail for stream, sealed in sent.streams.items() if stream in self.ending.tails}
        return self.encoder.seal(Ending(tails), sent.marks).streams == sent.streams

    def seal(self, *, may_close: bool = True) -> Seal:
        seal = self.encoder.seal(self.ending, self.reader.marks())
        seal.closed &= may_close
        return seal

    def late_spans(self) -> list[Span]:
        encoder, spans = self.encoder, []
        for score in self.reader.late_scores():
            span = late_span(encoder.run_id, score, self._policy, time_ns=encoder.time_ns, key=encoder.key)
            if self._restamp:
                span.start_ns = span.end_ns = time.time_ns()
            spans.append(place(span, self.tree.trace_id, self.tree.root_id, self._resource))
        return spans

    def result(self, seal: Seal) -> RunResult:
        return RunResult(
            run_id=self.encoder.run_id,
            status=seal.marks.status if seal.closed else "open",
            path=self.reader.path,
            key=self.encoder.key,
            trace_id=self.tree.trace_id,
            records={stream: sealed.count for stream, sealed in seal.streams.items()},
            masked=sorted(seal.marks.masked),
            withheld=sorted(seal.marks.withheld),
            notes=list(self.reader.notes),
        )

    def _segments(self) -> Iterator[tuple[Segment, Ending | None]]:
        if self._unread is None:
            self.reader.refresh()
        segments, self._unread = self._unread or self.reader.segments(), None
        for segment, ending in segments:
            self.ending = ending or self.ending
            self.has_final_response |= b'"final_response_sent"' in b"".join(segment.get(LEDGER, [])[-_LAST_ROWS:])
            yield segment, ending

    def _admit_sent(self, segment: Segment, sent: Seal) -> Segment:
        """Bring the records that were already sent under the seal, and return the others."""
        due = {s: max(sent.streams[s].count - self.encoder.counts[s], 0) if s in sent.streams else 0 for s in segment}
        if any(due.values()):
            self.encoder.admit({stream: records[: due[stream]] for stream, records in segment.items()})
        return {stream: records[due[stream] :] for stream, records in segment.items()}


def _first_time(segment: Segment) -> int | None:
    """For records that come before any that gives a time, such as an RSI header."""
    times = (time_of(fields_of(stream, record)) for stream, records in segment.items() for record in records[:64])
    return next(filter(None, times), None)
