"""Late scores: evaluations whose writer knows only the run id. No seal covers them, so each travels alone."""

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import RSI
from skillspec_otel.model.seal import MASKED_LATE_SCORE, Marks
from skillspec_otel.model.spans import Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.seal import marks_of_late_scores


def late_span(run_id: str, score: bytes, policy: Policy, *, time_ns: int, key: str = "") -> tuple[Span, Marks]:
    """The span of one late score, not yet placed, and the marks that masking it puts on its run.

    With `key`, it is for that one of the runs with this id.
    """
    encoder = Encoder(run_id, policy, time_ns=time_ns, key=key)
    (sent,) = encoder.masker.records(RSI, [score])
    span, *parts = encoder.record_spans(keys.LATE_STREAM, 1, sent)
    if parts:
        raise InputError(f"run {encoder.run_id}", "a late score is larger than 48 KiB", "Shorten it")
    return span, MASKED_LATE_SCORE if sent != score else marks_of_late_scores([sent])
