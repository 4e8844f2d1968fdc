"""A trace as MLflow's REST API gives it: OTLP's spans, and tags that hold what it keeps of their resource."""

from msgspec import Raw, Struct, json

from skillspec_otel.formats import otlp_json
from skillspec_otel.formats.common import Members, SpanFilter, only_wanted
from skillspec_otel.model.spans import Attributes, Batch


class _Info(Struct):
    tags: Attributes = {}


class _Trace(Struct):
    trace_info: _Info
    spans: list[Raw] = []


_decode = json.Decoder(_Trace).decode


def is_trace(members: Members) -> bool:
    return "trace_info" in members


def read_trace(text: bytes, wanted: SpanFilter) -> Batch:
    trace = _decode(text)
    resource = {key: value for key, value in trace.trace_info.tags.items() if not key.startswith("mlflow.")}
    spans = [otlp_json.read_span(span, resource) for span in only_wanted(trace.spans, wanted)]
    return Batch(spans, seen=len(trace.spans), is_backends_reply=True)
