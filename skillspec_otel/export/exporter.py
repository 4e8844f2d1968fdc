"""One run on its way out: read, masked, sealed and arranged as spans. `export` and `--follow` share it."""

import time
from collections.abc import Callable, Iterator
from itertools import chain

from msgspec import Struct

from skillspec_otel.export.seals import UnsentSeal
from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.observed import is_end_of_turn
from skillspec_otel.model.problems import Problem
from skillspec_otel.model.records import LEDGER, RSI, Segment, Stream, fields_of
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.seal import FileEnds, LastWrite, Marks, Seal
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS, has_certain_time, time_of
from skillspec_otel.runs import trust
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import check_exportable
from skillspec_otel.runs.reader import RunReader
from skillspec_otel.runs.receipt import Receipt
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.identity import place
from skillspec_otel.wire.late import late_span
from skillspec_otel.wire.masking import resource_to_send
from skillspec_otel.wire.policy import Policy, short_tag
from skillspec_otel.wire.tree import SpanTree

DEFAULT_IDLE_S = 300.0
_FINAL_RESPONSE = "final_response_sent"
_LAST_ROWS = 32  # a final response with more than this after it was not the end
_RECORDS_SEARCHED_FOR_A_TIME = 64


class ExportOptions(Struct, frozen=True, kw_only=True):
    policy: Policy = Policy()
    span_events: bool = True
    restamp: bool = False
    resource: Attributes = {}
    link: tuple[str, str] | None = None
    idle_s: float = DEFAULT_IDLE_S
    """A run that has lain still for this long has ended."""
    final: bool = False
    """The caller says that every run has ended."""


class RunExporter:
    """Take `record_spans`, then `late_spans`, then `seal`; and again, once the run has grown."""

    def __init__(
        self, location: Location, options: ExportOptions, *, key: str | None = None, root_id: str = ""
    ) -> None:
        """`key` and `root_id` go on from an earlier send. Raises InputError, or NotFoundError if the run is empty."""
        self.reader = RunReader(location)
        check_exportable(self.reader)
        receipt, segments = self.reader.receipt, self.reader.segments()
        first, ends = next(segments)
        if ends and not ends.tails and not receipt:
            raise NotFoundError(location.path, "the run holds no records yet", "Export it once it has begun")
        self._unread: Iterator[tuple[Segment, FileEnds | None]] | None = chain([(first, ends)], segments)

        self._policy = policy_for(receipt, options.policy)
        self.encoder = Encoder(
            self.reader.run_id(first),
            self._policy,
            time_ns=_first_time(first) or self.reader.modified_ns(),
            key=key or (receipt.key if receipt else None),
            span_events=options.span_events,
            policy_name=_policy_name(receipt, self._policy),
        )
        resource = (receipt.resource if receipt else {}) | options.resource | self.reader.owner().as_resource()
        self._resource = resource_to_send(resource, self._policy)
        self._options = options
        now_ns = time.time_ns() if options.restamp else None
        self.tree = SpanTree(self.encoder, self._resource, link=options.link, retime_to_ns=now_ns, root_id=root_id)
        self._marks_of_late_scores = Marks()
        self._last_records: dict[Stream, bytes] = {}
        self.has_final_response = False
        counts = {stream: len(records) for stream, records in first.items() if records}
        self.is_too_young_for_a_key = not receipt and counts in ({}, {RSI: 1})

    def record_spans(self, is_last_send: Callable[[], bool], already_sent: Seal | None = None) -> Iterator[list[Span]]:
        """The spans of the records that are new since the last call, or since `already_sent`."""
        for segment, ends in self._segments():
            new = self._skip_sent(segment, already_sent) if already_sent else segment
            spans = self.encoder.encode(new, ends, is_last=ends is not None and is_last_send())
            if spans or not self.tree.root_id:
                yield self.tree.arrange(spans)

    def late_spans(self) -> list[Span]:
        encoder, spans = self.encoder, []
        for score in self.reader.late_scores():
            span, marks = late_span(encoder.run_id, score, self._policy, time_ns=encoder.time_ns, key=encoder.key)
            self._marks_of_late_scores |= marks
            if self._options.restamp:
                span.start_ns = span.end_ns = time.time_ns()
            spans.append(place(span, self.tree.trace_id, self.tree.root_id, self._resource))
        return spans

    def has_ended(self, quiet_s: float) -> bool:
        """Whether the run as read so far is all of it, given how long its files have lain still."""
        receipt = self.reader.receipt
        if receipt and receipt.is_of_import:  # a copy lies still whatever its original does
            return receipt.seal is None or receipt.seal.has_ended
        if self._options.final or quiet_s >= self._options.idle_s or (receipt and receipt.ended):
            return True
        if RSI in self._last_records and is_end_of_turn(
            fields_of(RSI, self._last_records[RSI]), self.encoder.count(LEDGER)
        ):
            return True
        return fields_of(LEDGER, self._last_records.get(LEDGER, b"{}")).get("event") == _FINAL_RESPONSE

    def seal(self, written: LastWrite, *, closed: bool, has_ended: bool) -> Seal:
        """A run that is half written is not closed, whatever the caller says."""
        marks = self.reader.marks() | self._marks_of_late_scores
        seal = self.encoder.seal(self.reader.ends, marks, closed=closed and not self.reader.problems)
        seal.unfinished, seal.replayable, seal.last_write = (
            seal.closed and not has_ended,
            self._is_replayable(),
            written,
        )
        return seal

    def time_of_end(self, written: LastWrite) -> int:
        """When the run last grew, so that `--since` finds it: by its last records, or else by its files."""
        if self._options.restamp:
            return time.time_ns()
        last = [fields_of(stream, record) for stream, record in self._last_records.items()]
        times = [time_of(fields) or 0 for fields in last]
        if not last or not all(map(has_certain_time, last)):
            times.append(written.time_ms * 10**6)
        return min(max(EARLIEST_NS, *times), LATEST_NS)

    def unsent(self, seal: Seal, time_ns: int) -> UnsentSeal:
        encoder = self.encoder
        failures = encoder.failures_not_shown if seal.has_ended else []
        return UnsentSeal(encoder.run_id, encoder.key, seal, time_ns, self.tree.root_id, self._resource, failures)

    def _is_replayable(self) -> bool:
        receipt = self.reader.receipt
        return self.encoder.masker.is_task_replayable and not (receipt and receipt.decided_by_harness)

    def still_holds(self, sent: Seal) -> bool:
        """Whether the files begin with just what was sealed. This uses the exporter up."""
        for segment, _ in self._segments():
            self._skip_sent(segment, sent)
        tails = {stream: sealed.tail for stream, sealed in sent.streams.items() if stream in self.reader.ends.tails}
        return self.encoder.seal(FileEnds(tails), sent.marks, closed=sent.closed).streams == sent.streams

    def result(self, seal: Seal) -> RunResult:
        problems = [] if seal.closed else self.reader.problems or [Problem("open_seal")]
        result = RunResult(
            run_id=self.encoder.run_id,
            status=trust.status_from(problems, seal.marks),
            path=self.reader.path,
            key=self.encoder.key,
            trace_id=self.tree.trace_id,
            records={stream: sealed.count for stream, sealed in seal.streams.items()},
            unfinished=seal.unfinished,
            replayable=trust.is_only_task_withheld(seal, seal.marks),
            notes=["Export it again once it is whole."] if self.reader.problems else [],
        )
        result.add_marks(seal.marks)
        result.add_problems(problems)
        return result

    def _segments(self) -> Iterator[tuple[Segment, FileEnds | None]]:
        if self._unread is None:
            self.reader.refresh()
            check_exportable(self.reader)
        segments, self._unread = self._unread or self.reader.segments(), None
        for segment, ends in segments:
            self.has_final_response |= _FINAL_RESPONSE.encode() in b"".join(segment.get(LEDGER, [])[-_LAST_ROWS:])
            self._last_records |= {stream: records[-1] for stream, records in segment.items() if records}
            yield segment, ends

    def _skip_sent(self, segment: Segment, sent: Seal) -> Segment:
        """Bring the records that were already sent under the seal, and return the others."""
        old: Segment = {}
        new: Segment = {}
        for stream, records in segment.items():
            sent_count = sent.streams[stream].count if stream in sent.streams else 0
            left_to_skip = max(sent_count - self.encoder.count(stream), 0)
            old[stream], new[stream] = records[:left_to_skip], records[left_to_skip:]
        if any(old.values()):
            self.encoder.admit(old)
        return new


def policy_for(receipt: Receipt | None, asked: Policy) -> Policy:
    """A Recorder's files are unmasked, so what it masked must be masked again."""
    return asked | Policy(receipt.content, receipt.mask) if receipt else asked


def _policy_name(receipt: Receipt | None, policy: Policy) -> str:
    """An import that was masked on its first trip is another version than its original under the same policy."""
    if receipt and receipt.seal and receipt.marks.masked:
        return f"{policy.name} after {short_tag(receipt.seal.policy)}"
    return policy.name


def _first_time(segment: Segment) -> int | None:
    """For records that come before any that gives a time, such as an RSI header."""
    for stream, records in segment.items():
        for record in records[:_RECORDS_SEARCHED_FOR_A_TIME]:
            if time_ns := time_of(fields_of(stream, record)):
                return time_ns
    return None
