"""Reads OTLP JSON, also as Jaeger's v3 API, Tempo, Grafana, Phoenix and MLflow spell it.

Protobuf's own `json_format` would be wrong here, since it takes hex ids for base64.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, ValidationError, json

from skillspec_otel.formats.common import SCORE_NAME, Members, SpanFilter, hex_id, only_wanted, score_as_span
from skillspec_otel.model.spans import Attributes, Batch, Span, SpanEvent

USUAL_START = b'{"resourceSpans":'
_ERROR = (2, "2", "STATUS_CODE_ERROR")


class _Message(Struct, rename="camel", gc=False):
    pass


class _Value(_Message):
    """Hardly checked here: a damaged value must cost its own run, not the whole line."""

    string_value: Any = None
    int_value: int | None = None
    bool_value: Any = None
    double_value: Any = None
    array_value: Any = None
    kvlist_value: Any = None
    bytes_value: Any = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Event(_Message):
    name: str | None = ""
    time_unix_nano: int | float | None = 0
    attributes: list[_Pair] | None = None
    dropped_attributes_count: int | None = None


class _Link(_Message):
    trace_id: Any = ""
    span_id: Any = ""


class _LogRecord(_Link):
    time_unix_nano: Any = 0
    observed_time_unix_nano: Any = 0
    attributes: list[_Pair] | None = None


class _Span(_Message):
    trace_id: Any = ""
    span_id: Any = ""
    parent_span_id: Any = ""
    name: Any = ""
    status: Any = None
    start_time_unix_nano: Any = 0
    end_time_unix_nano: Any = 0
    attributes: list[_Pair] | None = None
    events: list[_Event] | None = None
    dropped_attributes_count: int | None = None
    dropped_events_count: int | None = None
    links: list[_Link] | None = None


class _Resource(_Message):
    attributes: list[_Pair] | None = None


class _Scope(_Message):
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None


class _Group(_Message):
    resource: Raw = Raw(b"{}")
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None
    scope_logs: list[_Scope] | None = None


class _Request(_Message):
    resource_spans: list[_Group] | None = None
    resource_logs: list[_Group] | None = None


_decode_request = json.Decoder(_Request).decode
_decode_group = json.Decoder(_Group).decode
_decode_resource = json.Decoder(_Resource | None, strict=False).decode
_decode_log_record = json.Decoder(_LogRecord, strict=False).decode
_decode_span = json.Decoder(_Span, strict=False).decode

_CAMEL_CASE = {
    snake.encode(): camel.encode()
    for message in (_Value, _Span, _Event, _LogRecord, _Scope, _Group, _Request)
    for snake, camel in zip(message.__struct_fields__, message.__struct_encode_fields__, strict=True)
    if snake != camel
}


def _for_each_signal(prefix: str) -> set[str]:
    signals = ("spans", "logs", "metrics", "profiles")
    return {name for signal in signals for name in (f"{prefix}_{signal}", prefix + signal.title())}


_OF_A_REQUEST = _for_each_signal("resource")
_OF_A_GROUP = _for_each_signal("scope") | {"instrumentationLibrarySpans", "instrumentation_library_spans"}
_SNAKE_CASE_HOLDER = re.compile(rb'"(?:resource|scope|instrumentation_library)_(?:spans|logs)"(\s*:)')
_SNAKE_CASE_SPAN = re.compile(rb'"span_id"(\s*:)')


def is_request(members: Members) -> bool:
    return not _OF_A_REQUEST.isdisjoint(members)


def is_resource_group(members: Members) -> bool:
    """One resource and its spans, which is what Java's logging exporter writes."""
    return not _OF_A_GROUP.isdisjoint(members) or members.keys() == {"resource"}


def is_span(members: Members) -> bool:
    """One on its own, as Phoenix gives them. Stores that only borrow OTLP's names make an object of the attributes."""
    has_time = "startTimeUnixNano" in members or "start_time_unix_nano" in members
    has_id = "spanId" in members or "span_id" in members
    return has_time and has_id and not bytes(members.get("attributes", b"")).startswith(b"{")


def read_request(text: bytes, wanted: SpanFilter) -> Batch:
    request = _decode_request(text if text.startswith(USUAL_START) else _in_camel_case(text, _SNAKE_CASE_HOLDER))
    return _read_groups([*(request.resource_spans or ()), *(request.resource_logs or ())], wanted)


def read_resource_group(text: bytes, wanted: SpanFilter) -> Batch:
    return _read_groups([_decode_group(_in_camel_case(text, _SNAKE_CASE_HOLDER))], wanted)


def read_span(text: bytes, resource: Attributes | None = None) -> Span:
    return _span(_leniently(_decode_span, _in_camel_case(text, _SNAKE_CASE_SPAN)), resource or {})


def _read_groups(groups: list[_Group], wanted: SpanFilter) -> Batch:
    batch = Batch()
    for group in groups:
        scopes = group.scope_spans or group.instrumentation_library_spans or ()
        texts = [text for scope in scopes for text in scope.spans or ()]
        batch.seen += len(texts)
        if ours := only_wanted(texts, wanted):
            resource = _resource_of(group)
            batch.spans += [_span(_leniently(_decode_span, text), resource) for text in ours]
        for scope in group.scope_logs or ():
            scores = only_wanted(scope.log_records or [], lambda text: SCORE_NAME in text)
            batch.spans += [_score(_leniently(_decode_log_record, text), _resource_of(group)) for text in scores]
    return batch


def _resource_of(group: _Group) -> Attributes:
    return _attributes((_leniently(_decode_resource, bytes(group.resource)) or _Resource()).attributes)


def _score(record: _LogRecord, resource: Attributes) -> Span:
    time_ns = _integer(record.time_unix_nano) or _integer(record.observed_time_unix_nano)
    return score_as_span(time_ns, _attributes(record.attributes), *_ids_in(record), resource)


def _ids_in(link: _Link) -> tuple[str, str]:
    return hex_id(link.trace_id, 32), hex_id(link.span_id, 16)


def _in_camel_case(text: bytes, sign_of_snake_case: re.Pattern[bytes]) -> bytes:
    """Renames the keys in the text itself, which is several times faster than parsing it twice.

    That is safe because a quoted name before a colon can only be one of OTLP's own keys: users' keys are values here.
    """
    if found := sign_of_snake_case.search(text):
        for snake, camel in _CAMEL_CASE.items():
            text = text.replace(b'"%b"%b' % (snake, found[1]), b'"%b":' % camel)
    return text


def _leniently[T](decode: Callable[[bytes], T], text: bytes) -> T:
    try:
        return decode(text)
    except ValidationError:  # an intValue that is no integer is kept as what it is
        return decode(text.replace(b'"intValue"', b'"stringValue"'))


def _span(span: _Span, resource: Attributes) -> Span:
    status = span.status if type(span.status) is dict else {}
    events = span.events or ()
    dropped = [e.dropped_attributes_count for e in events if e.dropped_attributes_count]
    dropped += filter(None, [span.dropped_attributes_count, span.dropped_events_count])
    return Span(
        str(span.name or ""),
        _integer(span.start_time_unix_nano),
        _integer(span.end_time_unix_nano),
        _attributes(span.attributes),
        [SpanEvent(e.name or "", int(e.time_unix_nano or 0), _attributes(e.attributes)) for e in events],
        hex_id(span.trace_id, 32),
        hex_id(span.span_id, 16),
        hex_id(span.parent_span_id, 16),
        resource,
        str(status.get("message", "")) if status.get("code") in _ERROR else None,
        tuple(map(_ids_in, span.links)) if span.links else (),
        dropped=sum(dropped),
    )


def _integer(value: Any) -> int:
    try:
        return int(value)
    except TypeError, ValueError:
        return 0


def _attributes(pairs: list[_Pair] | None) -> Attributes:
    attributes = {}
    for pair in pairs or ():
        value = pair.value
        attributes[pair.key] = value and (value.string_value or value.int_value or _value(value))
    return attributes


def _value(value: _Value) -> Any:
    if value.bool_value is not None:
        return value.bool_value
    if value.array_value is not None:
        return _nested({"array": value.array_value})
    kinds = ("string", "int", "double", "kvlist", "bytes")
    return _nested({kind: found for kind in kinds if (found := getattr(value, f"{kind}_value")) is not None})


def _nested(value: Any) -> Any:
    """A value that is still plain JSON, such as `{"stringValue": "a"}`."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        for kind, content in value.items():
            if content is None:  # Phoenix lists every kind
                continue
            if kind.startswith("array"):
                return [_nested(item) for item in content.get("values") or ()]
            if kind.startswith("kvlist"):
                return {pair["key"]: _nested(pair.get("value")) for pair in content.get("values") or ()}
            return float(content) if kind.startswith("double") else int(content) if kind.startswith("int") else content
    return None
