"""Sends late scores: `evaluate`, and `align --publish`."""

from collections.abc import Iterable

import msgspec

from skillspec_otel.export.sinks import Destination, Outbox, open_growing
from skillspec_otel.model.records import Fields
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.identity import place, trace_id_of
from skillspec_otel.wire.late import late_span
from skillspec_otel.wire.masking import resource_to_send
from skillspec_otel.wire.policy import Policy


def score_span(item: Fields, time_ns: int, key: str, resource: Attributes, policy: Policy) -> Span:
    span, _ = late_span(item["trace_id"], msgspec.json.encode(item), policy, time_ns=time_ns, key=key)
    return place(span, trace_id_of(span.attributes[keys.RUN_ID]), "", resource_to_send(resource, policy))


def send_scores(spans: Iterable[Span], to: Destination) -> None:
    with open_growing(to) as sink:
        outbox: Outbox[None] = Outbox(sink)
        outbox.add(None, spans)
        outbox.flush()
    if outbox.failures:
        raise outbox.failures[None]
