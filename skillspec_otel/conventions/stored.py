"""What another producer's stored span adds to an RSI trace: what it declares and, given a boundary, what it shows."""

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.conventions.declared import header_of, items_of, run_id_of
from skillspec_otel.conventions.facts import Facts
from skillspec_otel.model.records import Fields
from skillspec_otel.model.run import SpanOrigin
from skillspec_otel.model.spans import Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import origin_of

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary


class UnsealedSpan(Struct, array_like=True, gc=False):
    run_id: str
    """Empty unless the span names its run."""
    origin: SpanOrigin
    span_id: str
    parent_span_id: str
    name: str
    header: Fields
    declared: list[Fields]
    """The items that it declares by `harness_rsi.*` attributes."""
    own_item_id: str | None = None
    """Set if the span itself is the first of those."""
    declares_kind: bool = False
    facts: Facts | None = None
    """What the conventions make of it, if there is a boundary."""
    is_late_score: bool = False
    """It only scores its parent, to which it was tied by a link or as a log record."""

    @property
    def has_items(self) -> bool:
        return bool(self.declared or (self.facts and self.facts.needs_a_run))


def read_unsealed(span: Span, boundary: Boundary | None) -> UnsealedSpan | None:
    """None if the span adds nothing. With a boundary each one does, since it may stand between two calls."""
    header, declared = header_of(span), items_of(span)
    if not (header or declared or boundary):
        return None
    read = UnsealedSpan(run_id_of(span), origin_of(span), span.span_id, span.parent_id, span.name, header, declared)
    if declared and declared[0]["item_id"] == str(span.attributes.get(keys.ITEM_ID, span.span_id)):
        read.own_item_id, read.declares_kind = declared[0]["item_id"], keys.KIND in span.attributes
    if boundary:
        # Only `--boundary` needs these, and masking is slow to import.
        from skillspec_otel.conventions.reading import facts_of
        from skillspec_otel.wire.policy import Policy
        from skillspec_otel.wire.text_masking import TextMasker

        read.facts = facts = facts_of(span, boundary, TextMasker(Policy()).masked)
        read.is_late_score = bool(facts.scores) and (span.is_log_record or (bool(span.links) and not facts.is_call))
        if read.is_late_score and span.links:
            (trace_id, read.parent_span_id), facts.kind = span.links[0], None
            read.origin = replace(read.origin, trace_id=trace_id)
    return read
