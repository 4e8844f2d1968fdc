"""What the dialects' readers and writers share."""

import binascii
import json
import re
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from skillspec_otel.model.spans import MAX_REQUEST_BYTES, Attributes, Batch, Span

type SpanFilter = Callable[[bytes], object]
"""Tells from a span's undecoded bytes whether to decode it. Most spans in a dump are other services'."""

type Members = dict[str, msgspec.Raw]
"""Those of one JSON object, undecoded."""

SCORE_NAME = b"gen_ai.evaluation.name"
"""Of log records, only those with this attribute are read."""

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]*)")


def hex_id(value: Any, digits: int) -> str:
    """An id from hex in either case, with or without its leading zeros, or from base64."""
    text = str(value or "")
    if found := _HEX.fullmatch(text):
        return found[1].lower().zfill(digits) if found[1].strip("0") else ""
    try:
        return binascii.a2b_base64(text.replace("-", "+").replace("_", "/") + "==").hex().zfill(digits)
    except ValueError:
        return ""


def in_strict_json(text: bytes) -> bytes:
    """Without what the fast parser refuses: NaN, lone surrogates and split characters. Raises ValueError."""
    plain = json.loads(text.decode(errors="replace"), parse_constant=str)
    return json.dumps(plain, ensure_ascii=False).encode(errors="replace")


def only_wanted(spans: list[msgspec.Raw], wanted: SpanFilter) -> list[bytes]:
    """Looks at a handful at a time, since wanted spans are either few or all."""
    handfuls = (spans[start : start + 16] for start in range(0, len(spans), 16))
    return [text for some in handfuls if wanted(b"".join(some)) for text in map(bytes, some) if wanted(text)]


def reader_of_one_span(
    read_span: Callable[[bytes], Span], *, is_backends_reply: bool = False
) -> Callable[[bytes, SpanFilter], Batch]:
    """For a dialect in which each JSON object is one span."""

    def read(text: bytes, wanted: SpanFilter) -> Batch:
        return Batch([read_span(text)] if wanted(text) else [], seen=1, is_backends_reply=is_backends_reply)

    return read


class EncodedSpan(msgspec.Struct, gc=False):
    """A span as it will stand in a request. Its resource goes there only once, for all the spans that have it."""

    content: bytes
    resource: Attributes


class Writer(NamedTuple):
    """One of OTLP's encodings."""

    span: Callable[[Span], EncodedSpan]
    request: Callable[[list[EncodedSpan]], bytes]


def by_resource(spans: list[EncodedSpan]) -> Iterator[tuple[Attributes, list[bytes]]]:
    for resource, group in groupby(spans, key=lambda span: span.resource):
        yield resource, [span.content for span in group]


def requests[S](spans: list[S], encode: Callable[[list[S]], bytes]) -> Iterator[tuple[list[S], bytes]]:
    """The spans in as few requests of at most 3 MiB as halving finds. They are ours, or the SDK's."""
    body = encode(spans)
    if len(body) <= MAX_REQUEST_BYTES or len(spans) == 1:
        yield spans, body
    else:
        for half in halves(spans):
            yield from requests(half, encode)


def halves[S](spans: list[S]) -> tuple[list[S], list[S]]:
    return spans[: len(spans) // 2], spans[len(spans) // 2 :]


def score_as_span(time_ns: int, attributes: Attributes, trace_id: str, span_id: str, resource: Attributes) -> Span:
    """A log record has no id, so it gets one of its content. Reading it twice then adds nothing."""
    own_id = sha256(repr((time_ns, trace_id, span_id, sorted(attributes.items()))).encode()).hexdigest()[:16]
    return Span("score", time_ns, time_ns, attributes, [], trace_id, own_id, span_id, resource, is_log_record=True)
