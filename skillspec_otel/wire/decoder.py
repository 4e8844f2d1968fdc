"""One of our spans to what it carries. It goes by attributes alone, never by names, ids or times."""

from contextlib import suppress
from sys import intern

from msgspec import Struct

from skillspec_otel.model.records import STREAMS
from skillspec_otel.model.run import SpanOrigin
from skillspec_otel.model.seal import Extent, Seal
from skillspec_otel.model.spans import Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.escaping import unescaped, was_parsed_by_mlflow, with_json_written_again
from skillspec_otel.wire.fields import TABLES
from skillspec_otel.wire.identity import HEAD_DIGITS, checksum
from skillspec_otel.wire.labels import resource_copied_to
from skillspec_otel.wire.mapping import FIRST_RAW, raw_text, rebuild
from skillspec_otel.wire.seal import read_seal, seal_attributes, seal_texts

_ERRORS_OF_DAMAGE = (LookupError, ValueError, TypeError, OverflowError, RecursionError)
_LARGEST = 2**62
_LONGEST_CHARACTER_BYTES = 4
_LENGTHS_OF_HASHES = {keys.RUN_KEY: 32, **{f"{keys.SEAL}{stream}.sha256": 64 for stream in STREAMS}}
"""These are of a round length with no cut."""


class RecordPart(Struct, array_like=True, gc=False):
    """Some of a long record's text. Part 0 stands in the record's own place, and says how many more there are."""

    position: int
    number: int
    text: bytes
    last_number: int = 0


class Damage(Struct, array_like=True, gc=False):
    likely_cause: str
    is_replaceable: bool = False
    """Only its records are damaged, so any other spans that hold those can stand in for it."""


class DecodedSpan(Struct, array_like=True, gc=False):
    run_id: str
    key: str
    origin: SpanOrigin
    stream: str = ""
    checksum: str = ""
    extent: Extent = Extent()
    damage: Damage | None = None
    """Set if the span is not as it was sent. The rest is then only what could be saved."""
    records: dict[int, bytes] = {}
    """By position."""
    parts: list[RecordPart] = []
    seal: Seal | None = None
    policy: str = ""
    """The name of the masking that it was sent under. No checksum covers it, so it is only used to sort spans."""


def is_ours(span: Span) -> bool:
    return keys.FORMAT in span.attributes or keys.CHECKSUM in span.attributes or keys.RUN_KEY in span.attributes


def origin_of(span: Span) -> SpanOrigin:
    skill_id = str(span.attributes.get(keys.SKILL_ID, ""))
    resource = span.resource
    # Phoenix keeps no resource. MLflow keeps one for a whole trace, which the sender of a late score overwrites.
    if keys.RESOURCE in span.attributes and (not resource or keys.STORED_BY_MLFLOW in span.attributes):
        resource = resource | resource_copied_to(span)
    return SpanOrigin(span.trace_id, skill_id, span.start_ns, span.end_ns, resource)


def decode(span: Span) -> DecodedSpan:
    """Never raises: a span that is not as it was sent gives what can be saved of it, and its `damage`."""
    if str(span.attributes.get(keys.FORMAT)) not in ("1", "1.0"):  # that format escaped nothing
        span.attributes = unescaped(span.attributes)
    elif was_parsed_by_mlflow(span.attributes):
        span.attributes = with_json_written_again(span.attributes)
    attributes = span.attributes
    run_id, key, stream, claimed = (
        str(attributes.get(name, "")) for name in (keys.RUN_ID, keys.RUN_KEY, keys.STREAM, keys.CHECKSUM)
    )
    policy = str(attributes.get(keys.POLICY) or attributes.get(keys.SEAL + "policy", ""))
    decoded = DecodedSpan(run_id, key, origin_of(span), stream, claimed, policy=intern(policy))
    with suppress(*_ERRORS_OF_DAMAGE):
        if (version := _count(attributes.get(keys.FORMAT, keys.FORMAT_VERSION))) not in keys.READABLE_VERSIONS:
            cause = f"it is in format {version}, which this release does not know, so upgrade skillspec-otel"
            decoded.damage = Damage(cause)
            return decoded
        decoded.extent = Extent(_count(attributes[keys.RUN_RECORDS]), _count(attributes.get(keys.RUN_TRAILING, 0)))
        if stream == keys.SEAL_STREAM:
            decoded.seal = read_seal(attributes, decoded.extent)
        elif stream in TABLES:
            decoded.records, decoded.parts = _records_on(span, stream)
        if checksum(run_id, key, decoded.extent, stream, *_checked_content(decoded)) == claimed:
            return decoded
    has_sound_identity = claimed.startswith(checksum(run_id, key, decoded.extent, stream, 0, ())[:HEAD_DIGITS])
    decoded.seal = None
    decoded.damage = Damage(_likely_cause(span), is_replaceable=has_sound_identity and stream != keys.SEAL_STREAM)
    return decoded


def _count(value: object) -> int:
    number: int = int(value)  # type: ignore[call-overload]
    if not 0 <= number < _LARGEST:
        raise ValueError("not a count")
    return number


def _records_on(span: Span, stream: str) -> tuple[dict[int, bytes], list[RecordPart]]:
    shared = span.attributes
    if keys.PART in shared:
        return {}, [RecordPart(_count(shared[keys.SEQ]), _count(shared[keys.PART]), raw_text(shared))]
    records: dict[int, bytes] = {}
    parts: list[RecordPart] = []
    layouts: dict[object, str] = {}
    for own in [shared] if keys.SEQ in shared else [event.attributes for event in span.events]:
        try:
            position = own[keys.SEQ]
            if type(position) is not int or not 0 < position < _LARGEST:
                position = _count(position)
            if FIRST_RAW not in own:
                if (number := own.get(keys.LAYOUT, 0)) not in layouts:
                    layouts[number] = str(shared[f"{keys.LAYOUTS}{int(number)}"])
                records[position] = rebuild(stream, position, layouts[number], own, shared)
            elif keys.PARTS in own:
                parts.append(RecordPart(position, 0, raw_text(own), _count(own[keys.PARTS])))
            else:
                records[position] = raw_text(own)
        except _ERRORS_OF_DAMAGE:
            continue  # the checksum tells whether a record is lost, or this was somebody else's event
    return records, parts


def _checked_content(span: DecodedSpan) -> tuple[int, list[bytes]]:
    """The position and the texts that a span's checksum covers."""
    if span.seal:
        return 0, seal_texts(seal_attributes(span.seal))
    if span.stream not in TABLES:
        return 0, []
    texts = span.records
    if span.parts:
        if (part := span.parts[0]).number:
            return part.position, [b"%d" % part.number, part.text]
        texts = texts | {part.position: part.text for part in span.parts}
    first = min(texts)
    return first, [texts[position] for position in range(first, first + len(texts))]


def _likely_cause(span: Span) -> str:
    if span.dropped:
        return "the sender's span limits dropped events or attributes, so raise its OTEL_*_COUNT_LIMIT settings"
    if str(span.attributes.get(keys.STREAM)) in TABLES and keys.SEQ not in span.attributes and not span.events:
        return "the backend discards span events, so export again with --profile attributes"
    if was_parsed_by_mlflow(span.attributes):
        return "MLflow parsed JSON in the attributes of format 1, which loses its spelling, so export again"
    if cut_at := _length_of_cut_strings(span):
        return f"strings may have been cut at {cut_at:,} bytes, so allow 2,048; `skillspec-otel doctor` can tell"
    return "something on the way cut, dropped or rewrote attributes or events; `skillspec-otel doctor` can tell what"


def _length_of_cut_strings(span: Span) -> int | None:
    """A cut leaves several strings of one round length, give or take a character, that is under our own limit."""
    holders = [span.attributes, *(event.attributes for event in span.events)]
    strings = [(key, value) for attributes in holders for key, value in attributes.items() if type(value) is str]
    lengths = [(key, len(value.encode(errors="replace"))) for key, value in strings]
    longest = max((length for _, length in lengths), default=0)
    as_long = sum(
        length > longest - _LONGEST_CHARACTER_BYTES for key, length in lengths if length != _LENGTHS_OF_HASHES.get(key)
    )
    longest += 1 if (longest + 1) % 4 == 0 else 0  # for the escape, which has been taken off
    is_under_our_limit = longest < keys.MAX_STRING_BYTES - _LONGEST_CHARACTER_BYTES
    return longest if as_long > 1 and is_under_our_limit and longest % 4 == 0 else None
