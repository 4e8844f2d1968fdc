"""One span to the piece of a run that it carries. It goes by attributes alone, never by names, ids or times."""

from __future__ import annotations

from contextlib import suppress

from msgspec import Struct

from skillspec_otel.model.records import Fields
from skillspec_otel.model.run import Extent, Marks, Seal
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.fields import TABLES
from skillspec_otel.wire.identity import HEAD_DIGITS, checksum
from skillspec_otel.wire.mapping import FIRST_RAW, raw_text, rebuild
from skillspec_otel.wire.seal import read_seal, seal_attributes, seal_texts

_DAMAGE = (LookupError, ValueError, TypeError, OverflowError, RecursionError)
_LARGEST = 2**62


class Piece(Struct, array_like=True, gc=False):
    run_id: str
    key: str
    stream: str = ""
    extent: Extent = (0, 0)
    checksum: str = ""
    damage: str = ""
    """If the span is not as it was sent, the likely cause."""
    is_replaceable: bool = False
    """Damaged only in its records, so any other spans that hold those can stand in for it."""
    records: dict[int, bytes] = {}
    part: int = 0
    """Above 0, `records` holds that part of one long record's text."""
    parts: dict[int, int] = {}
    """How many further parts each long record has."""
    seal: Seal | None = None
    marks: Marks | None = None
    foreign: Fields | None = None
    """Another producer's RSI item: see `foreign`."""
    pointer: str = ""
    skill_id: str = ""
    trace_id: str = ""
    start_ns: int = 0
    end_ns: int = 0
    resource: Attributes = {}


def is_ours(span: Span) -> bool:
    return keys.FORMAT in span.attributes or keys.CHECKSUM in span.attributes or keys.RUN_KEY in span.attributes


def piece_for(span: Span, run_id: str, key: str, stream: str) -> Piece:
    """An empty piece that knows where and when the span was."""
    return Piece(
        run_id,
        key,
        stream,
        skill_id=str(span.attributes.get(keys.SKILL_ID, "")),
        trace_id=span.trace_id,
        start_ns=min(max(span.start_ns, 0), _LARGEST),
        end_ns=min(max(span.end_ns, 0), _LARGEST),
        resource=span.resource,
    )


def decode(span: Span) -> Piece:
    """Never raises: a span that is not as it was sent gives what can be saved of it, and its `damage`."""
    attributes = span.attributes
    piece = piece_for(span, *(str(attributes.get(key, "")) for key in (keys.RUN_ID, keys.RUN_KEY, keys.STREAM)))
    piece.checksum = str(attributes.get(keys.CHECKSUM, ""))
    piece.pointer = str(attributes.get(keys.POINTER, ""))
    with suppress(*_DAMAGE):
        if (version := _count(attributes.get(keys.FORMAT, keys.FORMAT_VERSION))) != keys.FORMAT_VERSION:
            piece.damage = f"it is in format {version}, which this release does not know, so upgrade skillspec-otel"
            return piece
        piece.extent = (_count(attributes[keys.RUN_RECORDS]), _count(attributes.get(keys.RUN_TRAILING, 0)))
        first_seq, texts = _read(span, piece)
        if checksum(piece.run_id, piece.key, piece.extent, piece.stream, first_seq, texts) == piece.checksum:
            return piece
    head = checksum(piece.run_id, piece.key, piece.extent, piece.stream, 0, ())[:HEAD_DIGITS]
    piece.is_replaceable = piece.checksum.startswith(head) and piece.stream != keys.SEAL_STREAM
    piece.seal = None
    piece.damage = _likely_cause(span)
    return piece


def _count(value: object) -> int:
    number: int = int(value)  # type: ignore[call-overload]
    if not 0 <= number < _LARGEST:
        raise ValueError("not a count")
    return number


def _read(span: Span, piece: Piece) -> tuple[int, list[bytes]]:
    """Fill in the piece, and return what its checksum covers."""
    if piece.stream == keys.SEAL_STREAM:
        piece.seal = read_seal(span.attributes, piece.extent)
        piece.marks = piece.seal.marks
        return 0, seal_texts(seal_attributes(piece.seal))
    if piece.stream not in TABLES:
        return 0, []
    if keys.PART in span.attributes:
        piece.part, seq = _count(span.attributes[keys.PART]), _count(span.attributes[keys.SEQ])
        piece.records[seq] = raw_text(span.attributes)
        return seq, [b"%d" % piece.part, piece.records[seq]]

    shared, stream, records = span.attributes, piece.stream, piece.records
    carriers = [shared] if keys.SEQ in shared else [event.attributes for event in span.events]
    layouts: dict[object, str] = {}
    for own in carriers:
        try:
            seq = own[keys.SEQ]
            if type(seq) is not int or not 0 < seq < _LARGEST:
                seq = _count(seq)
            if FIRST_RAW in own:
                records[seq] = raw_text(own)
                if keys.PARTS in own:
                    piece.parts[seq] = _count(own[keys.PARTS])
            else:
                if (index := own.get(keys.LAYOUT, 0)) not in layouts:
                    layouts[index] = str(shared[f"{keys.LAYOUTS}{int(index)}"])
                records[seq] = rebuild(stream, seq, layouts[index], own, shared)
        except _DAMAGE:
            continue  # the checksum tells whether a record is lost, or this was somebody else's event
    first_seq = min(records)
    return first_seq, [records[seq] for seq in range(first_seq, first_seq + len(records))]


def _likely_cause(span: Span) -> str:
    if span.dropped:
        return "the sender's span limits dropped events or attributes, so raise its OTEL_*_COUNT_LIMIT settings"
    if str(span.attributes.get(keys.STREAM)) in TABLES and keys.SEQ not in span.attributes and not span.events:
        return "the backend discards span events, so export again with --profile attributes"
    everything = [span.attributes, *(event.attributes for event in span.events)]
    lengths = [len(v.encode(errors="replace")) for each in everything for v in each.values() if type(v) is str]
    longest = max(lengths, default=0)
    if longest < keys.MAX_STRING_BYTES - 3 and sum(length > longest - 4 for length in lengths) > 1 and longest % 4 == 0:
        return f"strings may have been cut at {longest:,} bytes, so allow 2,048; `skillspec-otel doctor` can tell"
    return "something on the way cut, dropped or rewrote attributes or events; `skillspec-otel doctor` can tell what"
