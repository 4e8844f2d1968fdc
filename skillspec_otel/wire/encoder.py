"""Records to spans, a segment at a time, under a running seal. `export`, `--follow` and the Recorder share it.

The spans have no ids or parents yet: `tree` gives them those, or the host's tracer does.
"""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256

from skillspec_otel.model.records import DECISION, LEDGER, RSI, STREAMS, Segment, Stream, is_rsi_header
from skillspec_otel.model.run import Ending, Extent, Marks, Seal, StreamSeal
from skillspec_otel.model.spans import Attributes, Span, SpanEvent
from skillspec_otel.model.times import time_of
from skillspec_otel.wire import keys, labels
from skillspec_otel.wire.identity import key_of, stamp
from skillspec_otel.wire.mapping import flatten, raw_attributes, raw_pieces
from skillspec_otel.wire.masking import Masker, Policy
from skillspec_otel.wire.seal import seal_attributes, seal_texts

# Chosen so that a span stays within 128 attributes and, as protobuf, 256 KiB.
_MAX_LAYOUTS = 32
_SPAN_BUDGET = keys.MAX_SPAN_BYTES * 3 // 8
_ATTRIBUTE_COST = 40
_RAW_PIECES_IN_PLACE = 24
_RAW_PIECES_A_PART = 48

_ONLY_LAYOUT = f"{keys.LAYOUTS}0"
_SPAN_NAMES = {DECISION: keys.DECISION_SPAN, LEDGER: keys.EXECUTION_SPAN}


class Encoder:
    def __init__(
        self, run_id: str, policy: Policy, *, time_ns: int, key: str | None = None, span_events: bool = True
    ) -> None:
        """`time_ns` dates records until one gives a time. Without `span_events`, each record gets a span."""
        self.masker = Masker(policy)
        self.run_id = self.masker.text(run_id)
        self.key = key or ""
        self.time_ns = time_ns
        self.counts = dict.fromkeys(STREAMS, 0)
        self.extent: Extent = (0, 0)
        self._span_events = span_events
        self._digests = {stream: sha256() for stream in STREAMS}
        self._header: Attributes = {}

    def admit(self, segment: Segment, ending: Ending | None = None) -> Segment:
        """Mask the records and bring them under the seal, without making spans."""
        sent = {stream: self._admit(stream, segment[stream]) for stream in STREAMS if segment.get(stream)}
        self.key = self.key or key_of([self.run_id.encode()])
        self.extent = (self.extent[0], ending.trailing if ending else 0)
        return sent

    def encode(self, segment: Segment, ending: Ending | None = None) -> list[Span]:
        spans = []
        for stream, records in self.admit(segment, ending).items():
            first_seq = self.counts[stream] - len(records) + 1
            if stream != RSI and self._span_events:
                spans += self._event_spans(stream, first_seq, records)
            else:
                for seq, record in enumerate(records, first_seq):
                    spans += self.record_spans(stream, seq, record)
        return spans

    def encode_item(self, record: bytes) -> list[Span]:
        """`encode` for one RSI item, which a live harness waits for."""
        (sent,) = self._admit(RSI, [record])
        return self.record_spans(RSI, self.counts[RSI], sent)

    def seal(self, ending: Ending, marks: Marks) -> Seal:
        """The seal over everything so far. `marks` are those that the run had before it was masked."""
        streams = {}
        for stream, tail in ending.tails.items():
            digest = self._digests[stream].copy()
            digest.update(tail.encode())
            streams[stream] = StreamSeal(self.counts[stream], digest.hexdigest(), tail)
        return Seal(streams, ending.closed, (self.extent[0], ending.trailing), marks | self.masker.marks)

    def seal_span(self, seal: Seal, time_ns: int) -> Span:
        attributes = seal_attributes(seal)
        attributes |= stamp(self.run_id, self.key, seal.extent, keys.SEAL_STREAM, 0, seal_texts(attributes))
        return Span(keys.SEAL_SPAN, time_ns, time_ns, attributes)

    def mark_span(self, marks: Marks, time_ns: int) -> Span:
        """A seal over nothing, which only adds its marks to the run's."""
        return self.seal_span(Seal({}, False, (0, 0), marks), time_ns)

    def stamp(self, stream: str = "", first_seq: int = 0, texts: Iterable[bytes] = ()) -> Attributes:
        return stamp(self.run_id, self.key, self.extent, stream, first_seq, texts)

    def record_spans(self, stream: str, seq: int, record: bytes) -> list[Span]:
        """A span that is the record, then the parts of its raw text that do not fit on it."""
        shared = {keys.RUN_ID: self.run_id}
        fields, attributes, layout = flatten(stream, seq, record, shared)
        self.time_ns = time_of(fields) or self.time_ns
        parts: list[Span] = []
        if layout is None:
            record = self._add_raw(stream, seq, record, attributes, parts)
        else:
            attributes[_ONLY_LAYOUT] = layout
        stamped = stamp(self.run_id, self.key, self.extent, stream, seq, (record,))
        span = Span(
            "", self.time_ns, self.time_ns, {**(self._header if stream == RSI else shared), **attributes, **stamped}
        )
        if stream in _SPAN_NAMES:
            labels.label_event_span(span)
        else:
            labels.label_item_span(span, fields)
        return [span, *parts]

    def _admit(self, stream: Stream, records: list[bytes]) -> list[bytes]:
        records = self.masker.records(stream, records)
        if not self.counts[stream]:
            self.key = self.key or key_of(records[: 2 if stream == RSI else 1])
            self._header = _header_attributes(records[0]) if stream == RSI else self._header
        self._digests[stream].update(b"".join(records))
        self.counts[stream] += len(records)
        self.extent = (self.extent[0] + len(records), 0)
        return records

    def _event_spans(self, stream: Stream, first_seq: int, records: list[bytes]) -> list[Span]:
        spans: list[Span] = []
        parts: list[Span] = []
        shared = {keys.RUN_ID: self.run_id}
        done = 0
        while done < len(records):
            some = records[done : done + keys.MAX_EVENTS]
            spans.append(self._event_span(stream, first_seq + done, some, shared, parts))
            done += len(spans[-1].events)
        return spans + parts

    def _event_span(
        self, stream: Stream, first_seq: int, records: list[bytes], shared: Attributes, parts: list[Span]
    ) -> Span:
        """A span with as many of the records as fit."""
        events: list[SpanEvent] = []
        layouts: dict[str, int] = {}
        size, time_ns = 0, self.time_ns
        for seq, record in enumerate(records, first_seq):
            fields, attributes, layout = flatten(stream, seq, record, shared)
            time_ns = time_of(fields) or time_ns
            if layout is None:
                self.time_ns = time_ns
                records[len(events)] = record = self._add_raw(stream, seq, record, attributes, parts)
                size += len(record)
            elif index := layouts.setdefault(layout, len(layouts)):
                attributes[keys.LAYOUT] = index
            events.append(SpanEvent(attributes.get(keys.EVENT) or "unknown", time_ns, attributes))
            size += len(record) + _ATTRIBUTE_COST * len(attributes)
            if size > _SPAN_BUDGET or len(layouts) == _MAX_LAYOUTS:
                break
        self.time_ns, texts, times = time_ns, records[: len(events)], [event.time_ns for event in events]
        described = {f"{keys.LAYOUTS}{index}": layout for layout, index in layouts.items()}
        span = Span(_SPAN_NAMES[stream], min(times), max(times), shared | self.stamp(stream, first_seq, texts), events)
        span.attributes |= described
        labels.label_events(span, texts)
        return span

    def _add_raw(self, stream: str, seq: int, record: bytes, attributes: Attributes, parts: list[Span]) -> bytes:
        """Put the start of the record's text in `attributes` and return it; the rest goes to `parts`."""
        pieces = raw_pieces(record)
        attributes |= raw_attributes(pieces[:_RAW_PIECES_IN_PLACE])
        for part, start in enumerate(range(_RAW_PIECES_IN_PLACE, len(pieces), _RAW_PIECES_A_PART), 1):
            share = pieces[start : start + _RAW_PIECES_A_PART]
            carried = self.stamp(stream, seq, [b"%d" % part, "".join(share).encode()])
            carried |= {keys.SEQ: seq, keys.PART: part, **raw_attributes(share)}
            parts.append(Span(keys.PART_SPAN, self.time_ns, self.time_ns, carried))
            attributes[keys.PARTS] = part
        return "".join(pieces[:_RAW_PIECES_IN_PLACE]).encode()


def _header_attributes(record: bytes) -> Attributes:
    """What an RSI header says, which is repeated on each item so that it can be searched for."""
    fields, attributes, _ = flatten(RSI, 1, record, {})
    return {key: v for key, v in attributes.items() if key.startswith(keys.RSI_PREFIX)} if is_rsi_header(fields) else {}
