"""Reads OTLP protobuf, which is also what Tempo answers in when asked to."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1 import trace_pb2

from skillspec_otel.formats.common import SCORE_NAME, SpanFilter, score_as_span
from skillspec_otel.model.spans import Attributes, Batch, Span, SpanEvent

_TRACE_ID_BYTES = 16


def read(message: bytes, wanted: SpanFilter) -> Batch:
    """Raises ValueError unless the message is OTLP. Logs and metrics, which can share a file, hold no spans."""
    for unwrap in bytes, _tempo_v2_trace:
        with suppress(DecodeError):
            groups = trace_pb2.TracesData.FromString(unwrap(message)).resource_spans
            all_spans = (span for group in groups for scope in group.scope_spans for span in scope.spans)
            # Protobuf parses one message as another without complaint, so only a real id shows that these are spans.
            if any(len(span.trace_id) == _TRACE_ID_BYTES for span in all_spans):
                batch = _read_groups(groups, wanted if wanted(message) else None)
                batch.is_backends_reply = unwrap is _tempo_v2_trace
                return batch
    _check_other_signal(message)
    return Batch(_scores_in_logs(message) if SCORE_NAME in message else [])


def _scores_in_logs(message: bytes) -> list[Span]:
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

    scores = []
    with suppress(DecodeError):
        for group in LogsData.FromString(message).resource_logs:
            for record in (record for scope in group.scope_logs for record in scope.log_records):
                if SCORE_NAME.decode() in (attributes := _attributes(record.attributes)):
                    time_ns, ids = (
                        record.time_unix_nano or record.observed_time_unix_nano,
                        (record.trace_id.hex(), record.span_id.hex()),
                    )
                    scores.append(score_as_span(time_ns, attributes, *ids, _attributes(group.resource.attributes)))
    return scores


def _read_groups(groups: Iterable[trace_pb2.ResourceSpans], wanted: SpanFilter | None) -> Batch:
    """Without a filter, spans are only counted."""
    batch = Batch()
    for group in groups:
        spans = [span for scope in group.scope_spans for span in scope.spans]
        batch.seen += len(spans)
        if wanted and (chosen := [span for span in spans if wanted(span.SerializeToString())]):
            resource = _attributes(group.resource.attributes)
            batch.spans += [_span(span, resource) for span in chosen]
    return batch


def _tempo_v2_trace(message: bytes) -> bytes:
    from google.protobuf.wrappers_pb2 import BytesValue  # any message whose first field is bytes

    return BytesValue.FromString(message).value


def _check_other_signal(message: bytes) -> None:
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

    for signal in LogsData, MetricsData:
        with suppress(DecodeError):
            signal.FromString(message)
            return
    raise ValueError("not OTLP protobuf")


def _span(span: trace_pb2.Span, resource: Attributes) -> Span:
    events = list(span.events)
    return Span(
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _attributes(span.attributes),
        [SpanEvent(event.name, event.time_unix_nano, _attributes(event.attributes)) for event in events],
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        resource,
        span.status.message if span.status.code == trace_pb2.Status.STATUS_CODE_ERROR else None,
        tuple((link.trace_id.hex(), link.span_id.hex()) for link in span.links) if span.links else (),
        dropped=span.dropped_attributes_count
        + span.dropped_events_count
        + sum(e.dropped_attributes_count for e in events),
    )


def _attributes(pairs: Any) -> Attributes:
    return {pair.key: (value := pair.value).string_value or value.int_value or _value(value) for pair in pairs[:]}


def _value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return kind and getattr(value, kind)
