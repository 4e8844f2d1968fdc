"""Sends late scores: `evaluate`, and `align --publish`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from skillspec_otel.backends.settings import SendSettings, resource_settings
from skillspec_otel.export.exporter import resource_to_send
from skillspec_otel.export.sinks import Outbox, open_growing
from skillspec_otel.model.records import Fields
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.identity import place, trace_id_of
from skillspec_otel.wire.late import late_span
from skillspec_otel.wire.masking import Policy


def score_span(
    item: Fields, time_ns: int, key: str = "", shown: Attributes | None = None, error: str | None = None
) -> Span:
    """`shown` and `error` are for searching the backend, and are not imported."""
    span = late_span(item["trace_id"], item, Policy(), time_ns=time_ns, key=key)
    span.attributes |= shown or {}
    span.error = error
    resource = resource_to_send(resource_settings(os.environ), Policy())
    return place(span, trace_id_of(span.attributes[keys.RUN_ID]), "", resource)


def send_scores(spans: Iterable[Span], to: str | SendSettings) -> None:
    with open_growing(to) as sink:
        outbox = Outbox(sink)
        outbox.add(0, spans)
        outbox.flush()
    if outbox.failures:
        raise outbox.failures[0]
