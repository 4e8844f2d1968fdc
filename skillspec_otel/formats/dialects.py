"""Tells a JSON document's dialect from its content, and reads it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from skillspec_otel.formats import clickhouse, console, jaeger_ui, otlp_json, zipkin
from skillspec_otel.formats.common import SpanFilter
from skillspec_otel.model.spans import Batch

Reader = Callable[[bytes, SpanFilter], Batch]


class NotSpansError(ValueError):
    pass


def _refuse(document: bytes, wanted: SpanFilter) -> Batch:
    raise NotSpansError


# A marker is a JSON key, less its opening quote. The first one in a document tells its dialect.
_READERS_BY_MARKER: dict[bytes, Reader] = {
    rb'(?:resource(?:Spans|Logs|Metrics|Profiles)|batches)"\s*:': otlp_json.read,
    rb'resource_(?:spans|logs|metrics|profiles)"\s*:': otlp_json.read_snake_case,
    rb'traces"\s*:\s*\[\s*\{\s*"traceID"\s*:\s*"\w+"\s*,\s*"root': _refuse,  # Tempo's search results
    rb'traceID"\s*:': jaeger_ui.read,
    rb'traceId"\s*:': zipkin.read,
    rb'TraceId"\s*:': clickhouse.read,
    rb'name"\s*:\s*"TraceId"\s*,\s*"type"': clickhouse.read_result,
    rb'context"\s*:\s*\{\s*"(?:trace|span)_id"': console.read,
}
_READERS = list(_READERS_BY_MARKER.values())
_find_marker = re.compile(b'"(?:%b)' % b"|".join(b"(%b)" % marker for marker in _READERS_BY_MARKER)).search
_EMPTY_ANSWER = re.compile(rb'\[\s*\]|\{\s*(?:\}|"(?:data|trace|result)"\s*:\s*(?:null|\[\s*\]|\{\s*\}))')
_JSON_START = re.compile(rb"\{|\[\s*[{\[\]]")
_skim_all = msgspec.json.Decoder(msgspec.Raw).decode_lines


def has_marker(text: bytes) -> bool:
    return _find_marker(text) is not None


def read_document(document: bytes, wanted: SpanFilter) -> Batch:
    """All of it or nothing. Raises ValueError, OverflowError or RecursionError.

    It also takes documents back to back, and what the fast parser refuses: NaN, lone surrogates, split characters.
    """
    try:
        return _read_strictly(document, wanted)
    except (msgspec.ValidationError, NotSpansError):
        raise
    except ValueError:
        pass
    documents = []
    with suppress(ValueError):
        documents = [bytes(text) for text in _skim_all(document)]
    if len(documents) < 2:
        plain = json.loads(document.decode(errors="replace"), parse_constant=str)
        documents = [json.dumps(plain, ensure_ascii=False).encode(errors="replace")]
    batch = Batch()
    for text in documents:
        batch.add(_read_strictly(text, wanted))
    return batch


def _read_strictly(document: bytes, wanted: SpanFilter) -> Batch:
    if not _JSON_START.match(document):
        raise NotSpansError
    marker = _find_marker(document)
    if marker and marker.lastindex:
        return _READERS[marker.lastindex - 1](document, wanted)  # each marker is one group of the pattern
    if _EMPTY_ANSWER.match(document):
        return Batch()
    raise NotSpansError
