"""What makes a span decode alone: its run, how far that run had grown, and a checksum. Also the computed ids."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import sha256

import msgspec

from skillspec_otel.model.run import Extent
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire import keys

_pack = msgspec.msgpack.Encoder().encode

HEAD_DIGITS = 8
"""The start of a checksum covers only the stamp itself, which can then be believed of a span whose records are cut."""


def checksum(run_id: str, key: str, extent: Extent, stream: str, first_seq: int, texts: Iterable[bytes]) -> str:
    digest = sha256(f"{run_id}\0{key}\0{extent[0]}\0{extent[1]}\0{stream}\0".encode(errors="replace"))
    head = digest.hexdigest()[:HEAD_DIGITS]
    digest.update(b"%d\0%b" % (first_seq, b"\0".join(texts)))
    return head + digest.hexdigest()[:16]


def stamp(
    run_id: str, key: str, extent: Extent, stream: str = "", first_seq: int = 0, texts: Iterable[bytes] = ()
) -> Attributes:
    attributes = {
        keys.FORMAT: keys.FORMAT_VERSION,
        keys.RUN_ID: run_id,
        keys.RUN_KEY: key,
        keys.RUN_RECORDS: extent[0],
        keys.CHECKSUM: checksum(run_id, key, extent, stream, first_seq, texts),
    }
    if extent[1]:
        attributes[keys.RUN_TRAILING] = extent[1]
    if stream:
        attributes[keys.STREAM] = stream
    return attributes


def key_of(first_records: Iterable[bytes]) -> str:
    return sha256(b"".join(first_records)).hexdigest()[:32]


def trace_id_of(run_id: str) -> str:
    return sha256(b"skillspec.run\0" + run_id.encode(errors="replace")).hexdigest()[:32]


def place(span: Span, trace_id: str, parent_id: str, resource: Attributes) -> Span:
    """Put a finished span in its trace. Its id follows from all that it holds, so sending it twice changes nothing."""
    span.trace_id, span.parent_id, span.resource = trace_id, parent_id, resource
    # The checksum, among the attributes, stands for the events.
    content = (trace_id, parent_id, span.name, span.start_ns, span.end_ns, span.attributes, span.error, span.links)
    span.span_id = sha256(_pack((content, resource))).hexdigest()[:16]
    return span
