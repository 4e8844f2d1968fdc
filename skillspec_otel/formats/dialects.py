"""Tells a JSON value's dialect from its shape, and reads it.

The shape is the members that an object has itself. A key further down says nothing, since it may be a user's own.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

import msgspec

from skillspec_otel.formats import otlp_json, phoenix
from skillspec_otel.formats.common import Members, SpanFilter, in_strict_json, reader_of_one_span
from skillspec_otel.model.spans import Batch

type Reader = Callable[[bytes, SpanFilter], Batch]


class NotSpansError(ValueError):
    pass


class UnknownShapeError(NotSpansError):
    """It is JSON, of a dialect that we do not know or of none."""


@cache
def _dialects() -> list[tuple[Callable[[Members], bool], Reader]]:
    """Loaded on first use, since the usual file is known by its start and needs none of them."""
    from skillspec_otel.formats import clickhouse, console, jaeger, mlflow, zipkin

    return [
        (otlp_json.is_request, otlp_json.read_request),
        (otlp_json.is_resource_group, otlp_json.read_resource_group),
        (otlp_json.is_span, reader_of_one_span(otlp_json.read_span)),
        (jaeger.is_trace, jaeger.read_trace),
        (jaeger.is_span, jaeger.read_document),
        (zipkin.is_span, reader_of_one_span(zipkin.read_span, is_backends_reply=True)),
        (clickhouse.is_span, reader_of_one_span(clickhouse.read_span, is_backends_reply=True)),
        (mlflow.is_trace, mlflow.read_trace),
        (phoenix.is_span, phoenix.read),
        (console.is_span, reader_of_one_span(console.read_span)),
    ]


# The members in which query APIs wrap any of those. The last two are Elasticsearch's.
_REPLY_ENVELOPES = frozenset(["data", "result", "trace", "traces", "batches", "hits", "_source"])
_ENVELOPES = _REPLY_ENVELOPES | {"spans"}

_JSON_START = re.compile(rb"\{|\[\s*[{\[\]]")
_skim_all = msgspec.json.Decoder(msgspec.Raw).decode_lines
_elements_of = msgspec.json.Decoder(list[msgspec.Raw]).decode
_members_of = msgspec.json.Decoder(Members).decode


def read_document(document: bytes, wanted: SpanFilter) -> Batch:
    """All of it or nothing. Raises ValueError, OverflowError or RecursionError.

    It also takes documents back to back, and JSON that is not strict.
    """
    if not _JSON_START.match(document):
        raise NotSpansError
    try:
        return _read_value(document, wanted)
    except msgspec.ValidationError, NotSpansError:
        raise
    except ValueError:
        pass
    documents = []
    with suppress(ValueError):
        documents = _skim_all(document)
    if len(documents) < 2:
        return _read_value(in_strict_json(document), wanted)
    return _read_each(documents, wanted)


def _read_value(text: bytes, wanted: SpanFilter) -> Batch:
    if text.startswith(otlp_json.USUAL_START):  # which saves a pass over most input
        return otlp_json.read_request(text, wanted)
    if text.startswith(b"["):
        return _read_each(_elements_of(text), wanted)
    if not text.startswith(b"{"):
        raise UnknownShapeError
    members = _members_of(text)
    for fits, read in _dialects():
        if fits(members):
            return read(text, wanted)
    if members and _ENVELOPES.isdisjoint(members):
        raise UnknownShapeError
    batch = _read_each((value for name, value in members.items() if name in _ENVELOPES), wanted)
    batch.is_backends_reply |= not _REPLY_ENVELOPES.isdisjoint(members)
    if phoenix.has_next_page(members):  # then it is a part of what was asked for, and not one trace that was chosen
        batch.is_backends_reply = False
    return batch


def _read_each(values: Iterable[msgspec.Raw], wanted: SpanFilter) -> Batch:
    batch, unknown = Batch(), 0
    for text in map(bytes, values):
        try:
            batch.add(Batch() if text == b"null" else _read_value(text, wanted))
        except UnknownShapeError:
            unknown += 1
    if unknown and batch.seen:
        raise msgspec.ValidationError("it lacks members that the spans beside it have, such as its ids")
    if unknown:
        raise UnknownShapeError
    return batch
