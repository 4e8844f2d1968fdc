"""Records to spans, a segment at a time, under a running seal. `export`, `--follow` and the Recorder share it.

The spans have no ids or parents yet: `tree` gives them those, or the host's tracer does.
"""

from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

from skillspec_otel.model.faults import Fault, FaultFinder
from skillspec_otel.model.records import DECISION, LEDGER, RSI, STREAMS, Segment, Stream, fields_of, is_rsi_header
from skillspec_otel.model.seal import Extent, FileEnds, Marks, Seal, StreamHash
from skillspec_otel.model.spans import Attributes, Span, SpanEvent
from skillspec_otel.model.times import time_of
from skillspec_otel.wire import keys, labels
from skillspec_otel.wire.identity import first_key, identity
from skillspec_otel.wire.mapping import Flattener, raw_attributes, raw_pieces
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.seal import seal_attributes, seal_texts
from skillspec_otel.wire.values import clip

# Chosen so that a span stays within 128 attributes and, as protobuf, 256 KiB.
_MAX_LAYOUTS = 32
_SPAN_BUDGET = keys.MAX_SPAN_BYTES * 3 // 8
_ATTRIBUTE_COST = 40
_RAW_PIECES_IN_PLACE = 24
_RAW_PIECES_A_PART = 48

_ONLY_LAYOUT = f"{keys.LAYOUTS}0"
_SPAN_NAMES = {DECISION: keys.DECISION_SPAN, LEDGER: keys.EXECUTION_SPAN}


def seal_span(run_id: str, key: str, seal: Seal, time_ns: int, resource: Attributes) -> Span:
    attributes = seal_attributes(seal)
    attributes |= identity(run_id, key, seal.extent, keys.SEAL_STREAM, 0, seal_texts(attributes))
    return Span(keys.SEAL_SPAN, time_ns, time_ns, attributes | labels.copy_of_resource(resource))


class _RawRecord(NamedTuple):
    """A record that travels as text."""

    attributes: Attributes
    """What stands in the record's own place: the start of the text, or all of it."""
    text_in_place: bytes
    parts: list[Span]
    """The spans that hold the rest."""


class Encoder:
    def __init__(
        self,
        run_id: str,
        policy: Policy,
        *,
        time_ns: int,
        key: str | None = None,
        span_events: bool = True,
        policy_name: str | None = None,
    ) -> None:
        """`time_ns` dates records until one gives a time. Without `span_events`, each record gets a span."""
        self.masker = Masker(policy)
        self.policy_name = policy_name or policy.name
        self.run_id = self.masker.run_id(run_id)
        self._unmasked_run_id = run_id
        self.key = key or ""
        self.time_ns = time_ns
        self.extent = Extent()
        self._span_events = span_events
        self._hashes = {stream: StreamHash() for stream in STREAMS}
        self._header: Attributes = {}
        self._fault_finder = FaultFinder()
        self._new_violations: list[Fault] = []
        self._failures_shown: set[int] = set()
        self._skill_id = ""
        """Ledger rows do not name it, so their spans repeat it, to be counted and searched for by skill."""
        self._item_flattener = Flattener(RSI, self.run_id)  # items share only the run id, so one serves for all

    @property
    def run_labels(self) -> Attributes:
        """For the run's own span. A run with no decision has no task's text, so its task's id is shown."""
        task_id = self._header.get(keys.TASK_ID)
        return {keys.SPAN_KIND: labels.AGENT} | ({keys.INPUT: task_id} if task_id else {})

    @property
    def failures_not_shown(self) -> list[Fault]:
        """Those whose rows were sent before the run had ended. They show on the span that ends it."""
        return [each for each in self._fault_finder.standing_failures if each.position not in self._failures_shown]

    def count(self, stream: Stream) -> int:
        return self._hashes[stream].count

    def admit(self, segment: Segment, ends: FileEnds | None = None) -> Segment:
        """Mask the records and bring them under the seal, without making spans. Returns them as they are sent."""
        sent = {stream: self._admit(stream, segment[stream]) for stream in STREAMS if segment.get(stream)}
        self.key = self.key or first_key(self._unmasked_run_id, self.run_id, sent)
        self.extent = Extent(self.extent.records, ends.trailing if ends else 0)
        return sent

    def encode(self, segment: Segment, ends: FileEnds | None = None, *, is_last: bool = False) -> list[Span]:
        """A span cannot be taken back, so a failure that a later row may put right waits for the last segment."""
        spans = []
        for stream, records in self.admit(segment, ends).items():
            first_seq = self.count(stream) - len(records) + 1
            if stream != RSI and self._span_events:
                own = self._event_spans(stream, first_seq, records)
            else:
                own = [
                    span
                    for seq, record in enumerate(records, first_seq)
                    for span in self.record_spans(stream, seq, record)
                ]
            if stream == LEDGER:
                failures = [each for each in self.failures_not_shown if each.position >= first_seq] if is_last else []
                self._failures_shown.update(failure.position for failure in failures)
                if faults := self._new_violations + failures:
                    labels.mark_faults(own, faults)
            spans += own
        return spans

    def encode_item(self, record: bytes) -> list[Span]:
        """`encode` for one RSI item, which a live harness waits for."""
        (sent,) = self._admit(RSI, [record])
        return self.record_spans(RSI, self._hashes[RSI].count, sent)

    def seal(self, ends: FileEnds, marks: Marks, *, closed: bool) -> Seal:
        """The seal over everything so far. `marks` are those that the run had before it was masked."""
        streams = {stream: self._hashes[stream].seal(tail) for stream, tail in ends.tails.items()}
        extent = Extent(self.extent.records, ends.trailing)
        return Seal(streams, closed, extent, marks | self.masker.marks, policy=self.policy_name)

    def mark_span(self, marks: Marks, time_ns: int) -> Span:
        """A seal over nothing, which only adds its marks to the run's."""
        return seal_span(self.run_id, self.key, Seal({}, False, Extent(), marks, policy=self.policy_name), time_ns, {})

    def identity(self, stream: str = "", first_seq: int = 0, texts: Iterable[bytes] = ()) -> Attributes:
        attributes = identity(self.run_id, self.key, self.extent, stream, first_seq, texts)
        attributes[keys.POLICY] = self.policy_name
        if stream == LEDGER and self._skill_id:
            attributes[keys.SKILL_ID] = self._skill_id
        return attributes

    def record_spans(self, stream: str, seq: int, record: bytes) -> list[Span]:
        """A span that is the record, then the parts of its raw text that do not fit on it."""
        flattener = self._item_flattener if stream == RSI else Flattener(stream, self.run_id)
        fields, attributes, layout = flattener.flatten(seq, record)
        self.time_ns = time_of(fields) or self.time_ns
        parts: list[Span] = []
        if layout is None:
            raw_text, record, parts = self._as_raw(stream, seq, record, self.time_ns)
            attributes |= raw_text
        else:
            attributes[_ONLY_LAYOUT] = layout
        common = self._header if stream == RSI else flattener.shared
        identifying = self.identity(stream, seq, (record,))
        span = Span("", self.time_ns, self.time_ns, {**common, **attributes, **identifying})
        if stream in _SPAN_NAMES:
            labels.label_event_span(span)
        else:
            labels.label_item_span(span, fields)
        return [span, *parts]

    def _admit(self, stream: Stream, records: list[bytes]) -> list[bytes]:
        records, running_hash = self.masker.records(stream, records), self._hashes[stream]
        if stream == RSI and not running_hash.count:
            self._header = self._header_attributes(records[0])
        elif stream == DECISION and not running_hash.count:
            self._skill_id = clip(str(fields_of(DECISION, records[0]).get("skill_id", "")))
        if stream == DECISION:
            self._fault_finder.take_events(records)
        elif stream == LEDGER:
            self._new_violations = self._fault_finder.take_rows(records, running_hash.count + 1)
        running_hash.add(records)
        self.extent = Extent(self.extent.records + len(records))
        return records

    def _header_attributes(self, record: bytes) -> Attributes:
        """What an RSI header says, which is repeated on each item so that it can be searched for."""
        fields, attributes, _ = self._item_flattener.flatten(1, record)
        if not is_rsi_header(fields):
            return {}
        return {key: value for key, value in attributes.items() if key.startswith(keys.RSI_PREFIX)}

    def _event_spans(self, stream: Stream, first_seq: int, records: list[bytes]) -> list[Span]:
        spans: list[Span] = []
        parts: list[Span] = []
        flattener, done = Flattener(stream, self.run_id), 0
        while done < len(records):
            span, *its_parts = self._event_span(
                stream, flattener, first_seq + done, records[done : done + keys.MAX_EVENTS]
            )
            spans.append(span)
            parts += its_parts
            done += len(span.events)
        return spans + parts

    def _event_span(self, stream: Stream, flattener: Flattener, first_seq: int, records: list[bytes]) -> list[Span]:
        """A span with as many of the records as fit, as its events, then the parts of any long ones."""
        events: list[SpanEvent] = []
        texts: list[bytes] = []
        parts: list[Span] = []
        layouts: dict[str, int] = {}
        size, time_ns = 0, self.time_ns
        for seq, record in enumerate(records, first_seq):
            fields, attributes, layout = flattener.flatten(seq, record)
            time_ns = time_of(fields) or time_ns
            if layout is None:
                raw_text, record, its_parts = self._as_raw(stream, seq, record, time_ns)
                attributes |= raw_text
                parts += its_parts
                size += len(record)  # once more, for the known fields that stand beside the text
            elif layout_number := layouts.setdefault(layout, len(layouts)):
                attributes[keys.LAYOUT] = layout_number
            events.append(SpanEvent(attributes.get(keys.EVENT) or "unknown", time_ns, attributes))
            texts.append(record)
            size += len(record) + _ATTRIBUTE_COST * len(attributes)
            if size > _SPAN_BUDGET or len(layouts) == _MAX_LAYOUTS:
                break
        self.time_ns = time_ns
        times = [event.time_ns for event in events]
        attributes = flattener.shared | self.identity(stream, first_seq, texts)
        attributes |= {f"{keys.LAYOUTS}{number}": layout for layout, number in layouts.items()}
        span = Span(_SPAN_NAMES[stream], min(times), max(times), attributes, events)
        labels.label_events(span, texts)
        return [span, *parts]

    def _as_raw(self, stream: str, seq: int, record: bytes, time_ns: int) -> _RawRecord:
        pieces = raw_pieces(record)
        in_place, parts = pieces[:_RAW_PIECES_IN_PLACE], []
        for number, some in enumerate(batched(pieces[_RAW_PIECES_IN_PLACE:], _RAW_PIECES_A_PART), 1):
            carried = self.identity(stream, seq, [b"%d" % number, "".join(some).encode()])
            carried |= {keys.SEQ: seq, keys.PART: number, **raw_attributes(some)}
            parts.append(Span(keys.PART_SPAN, time_ns, time_ns, carried))
        attributes = raw_attributes(in_place) | ({keys.PARTS: len(parts)} if parts else {})
        return _RawRecord(attributes, "".join(in_place).encode(), parts)
