"""What makes a span decode alone: its run, how far that run had grown, and a checksum. Also the computed ids."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import islice

import msgspec

from skillspec_otel.model.records import DECISION, LEDGER, RSI, Records, Stream
from skillspec_otel.model.seal import Extent
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.escaping import escaped
from skillspec_otel.wire.labels import CHAIN

_pack = msgspec.msgpack.Encoder().encode

HEAD_DIGITS = 8
"""The start of a checksum covers only the span's identity, which can then be believed though its records are cut."""

_DIGITS_OF_MASKED_ID = 8  # too few to find a random secret by

# A run's key is made of the first of these that it has: a stream, and how many of its first records.
_KEY_SOURCES: tuple[tuple[Stream, int], ...] = ((DECISION, 1), (LEDGER, 1), (RSI, 2), (RSI, 1))


def checksum(run_id: str, key: str, extent: Extent, stream: str, first_seq: int, texts: Iterable[bytes]) -> str:
    digest = sha256(f"{run_id}\0{key}\0{extent.records}\0{extent.trailing}\0{stream}\0".encode(errors="replace"))
    head = digest.hexdigest()[:HEAD_DIGITS]
    digest.update(b"%d\0%b" % (first_seq, b"\0".join(texts)))
    return head + digest.hexdigest()[:16]


def identity(
    run_id: str, key: str, extent: Extent, stream: str = "", first_seq: int = 0, texts: Iterable[bytes] = ()
) -> Attributes:
    """The attributes that every span of ours has."""
    attributes = {
        keys.FORMAT: keys.FORMAT_VERSION,
        keys.RUN_ID: run_id,
        keys.RUN_KEY: key,
        keys.RUN_RECORDS: extent.records,
        keys.CHECKSUM: checksum(run_id, key, extent, stream, first_seq, texts),
        keys.SPAN_KIND: CHAIN,
    }
    if extent.trailing:
        attributes[keys.RUN_TRAILING] = extent.trailing
    if stream:
        attributes[keys.STREAM] = stream
    return attributes


def key_of(text: bytes) -> str:
    return sha256(text).hexdigest()[:32]


def keys_over_time(run_id: str, records: Mapping[Stream, Records]) -> list[str]:
    """The key of a run with these records as sent, and then each that it may have had while it held fewer."""
    found = []
    for stream, count in _KEY_SOURCES:
        first = list(islice(records.get(stream, ()), count))
        if len(first) == count:
            found.append(key_of(b"".join(first)))
    return [*found, key_of(run_id.encode(errors="replace"))]


def first_key(run_id: str, sent_id: str, records: Mapping[Stream, Records]) -> str:
    """The key that a sender gives a run. Runs whose ids are masked alike must differ, even if they begin alike."""
    key = keys_over_time(sent_id, records)[0]
    if sent_id == run_id:
        return key
    return key_of(f"{key} {key_of(run_id.encode(errors='replace'))[:_DIGITS_OF_MASKED_ID]}".encode())


def trace_id_of(run_id: str) -> str:
    return sha256(b"skillspec.run\0" + run_id.encode(errors="replace")).hexdigest()[:32]


def span_id_of(*content: object) -> str:
    return sha256(_pack(content)).hexdigest()[:16]


def place(span: Span, trace_id: str, parent_id: str, resource: Attributes) -> Span:
    """Put a finished span in its trace. Its id follows from all that it holds, so sending it twice changes nothing."""
    span.trace_id, span.parent_id, span.resource = trace_id, parent_id, resource
    span.attributes = escaped(span.attributes)
    # The checksum, among the attributes, stands for the events.
    content = (trace_id, parent_id, span.name, span.start_ns, span.end_ns, span.attributes, span.error, span.links)
    span.span_id = span_id_of(content, resource)
    return span
