"""Late scores: evaluations whose writer knows only the run id."""

from __future__ import annotations

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import RSI, Fields
from skillspec_otel.model.spans import Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.masking import Policy


def late_span(run_id: str, item: Fields | bytes, policy: Policy, *, time_ns: int, key: str = "") -> Span:
    """The span of one late score, not yet placed. With `key`, it is for that one of the runs with this id."""
    encoder = Encoder(run_id, policy, time_ns=time_ns, key=key)
    (record,) = encoder.masker.records(RSI, [item if isinstance(item, bytes) else msgspec.json.encode(item)])
    span, *parts = encoder.record_spans(keys.LATE_STREAM, 1, record)
    if parts:
        raise InputError(f"run {encoder.run_id}", "a late score is larger than 48 KiB", "Shorten it")
    return span
