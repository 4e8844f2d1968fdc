"""Jaeger's own JSON: its `/api/traces` replies, its web page's download, and its documents in Elasticsearch."""

from typing import Any

from msgspec import Raw, Struct, field, json

from skillspec_otel.formats.common import Members, SpanFilter, hex_id, only_wanted
from skillspec_otel.model.spans import Attributes, Batch, Span, SpanEvent


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Log(Struct, gc=False):
    timestamp: int = 0
    fields: list[_Tag] | None = None


class _Process(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] | None = None
    tag: Attributes | None = None


class _Reference(Struct):
    kind: str = field(name="refType", default="")
    span_id: str = field(name="spanID", default="")
    trace_id: str = field(name="traceID", default="")


class _Span(Struct, rename="camel"):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    parent_id: str = field(name="parentSpanID", default="")
    process_id: str = field(name="processID", default="")
    operation_name: str = ""
    start_time: int = 0
    duration: int = 0
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    tag: Attributes | None = None
    """Tags that are stored as fields of the document. Each dot in their keys has become an @."""
    logs: list[_Log] | None = None
    process: _Process | None = None


class _Trace(Struct):
    spans: list[Raw] | None = None
    processes: dict[str, _Process] | None = None


_decode_trace = json.Decoder(_Trace).decode
_decode_span = json.Decoder(_Span, strict=False).decode


def is_trace(members: Members) -> bool:
    return "spans" in members and ("processes" in members or "traceID" in members)


def is_span(members: Members) -> bool:
    return "traceID" in members and "spanID" in members and "operationName" in members


def read_trace(text: bytes, wanted: SpanFilter) -> Batch:
    trace = _decode_trace(text)
    resources = {name: _resource(process) for name, process in (trace.processes or {}).items()}
    spans = [_span(_decode_span(span), resources) for span in only_wanted(trace.spans or [], wanted)]
    return Batch(spans, seen=len(trace.spans or ()), is_backends_reply=True)


def read_document(text: bytes, wanted: SpanFilter) -> Batch:
    """One span, as Elasticsearch holds it. Where its tags are fields, their names have @ for each dot."""
    spans = [_span(_decode_span(text), {})] if wanted(text.replace(b"@", b".")) else []
    return Batch(spans, seen=1, is_backends_reply=True)


def _attributes(tags: list[_Tag] | None, as_fields: Attributes | None = None) -> Attributes:
    attributes = {tag.key: tag.value for tag in tags or ()}
    if as_fields:
        attributes |= {key.replace("@", "."): value for key, value in as_fields.items()}
    return attributes


def _resource(process: _Process) -> Attributes:
    return {"service.name": process.service_name} | _attributes(process.tags, process.tag)


def _event(log: _Log) -> SpanEvent:
    attributes = _attributes(log.fields)
    return SpanEvent(str(attributes.pop("event", "")), log.timestamp * 1000, attributes)


def _span(span: _Span, resources: dict[str, Attributes]) -> Span:
    attributes = _attributes(span.tags, span.tag)
    references = span.references or []
    parent = next(
        (each for each in references if each.kind == "CHILD_OF" and each.trace_id in ("", span.trace_id)), None
    )
    return Span(
        span.operation_name,
        span.start_time * 1000,
        (span.start_time + span.duration) * 1000,
        attributes,
        [_event(log) for log in span.logs or ()],
        hex_id(span.trace_id, 32),
        hex_id(span.span_id, 16),
        hex_id(parent.span_id if parent else span.parent_id, 16),
        _resource(span.process) if span.process else resources.get(span.process_id, {}),
        str(attributes.get("otel.status_description", "")) if attributes.get("error") in (True, "true") else None,
        tuple((hex_id(each.trace_id, 32), hex_id(each.span_id, 16)) for each in references if each is not parent),
    )
