"""What another producer's stored span adds to an RSI trace: what it declares and, given a boundary, what it shows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from skillspec_otel.conventions.declared import header_of, items_of, run_id_of
from skillspec_otel.model.records import Fields
from skillspec_otel.model.run import SpanOrigin
from skillspec_otel.model.scores import SCOPE
from skillspec_otel.model.spans import Span
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import origin_of

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary

APPLIED_AFTERWARDS = "boundary_applied_afterwards"
"""In a header or an item: the id of the boundary that `import --boundary` labeled it by."""


class UnsealedSpan(Struct, array_like=True, gc=False):
    run_id: str
    """Empty unless the span names its run."""
    origin: SpanOrigin
    span_id: str
    parent_span_id: str
    item_id: str
    """What its children call their parent."""
    header: Fields
    items: list[Fields]
    is_inferred: bool
    """It declares no item: its items follow from a convention."""


def read_unsealed(span: Span, boundary: Boundary | None) -> UnsealedSpan | None:
    """None if the span adds nothing."""
    header, declared = header_of(span), items_of(span)
    items = _with_boundary(span, declared, boundary) if boundary else declared
    if boundary and items != declared:
        header[APPLIED_AFTERWARDS] = boundary.id
    if not header and not items:
        return None
    item_id = str(span.attributes.get(keys.ITEM_ID, span.span_id))
    is_inferred = bool(items) and not declared
    return UnsealedSpan(
        run_id_of(span), origin_of(span), span.span_id, span.parent_id, item_id, header, items, is_inferred
    )


def _with_boundary(span: Span, declared: list[Fields], boundary: Boundary) -> list[Fields]:
    """The mapping that a Recorder applies to live spans. It changes no label that is there."""
    # Only `--boundary` needs these, and masking is slow to import.
    from skillspec_otel.conventions.items import items_by_convention
    from skillspec_otel.wire.masking import Masker
    from skillspec_otel.wire.policy import Policy

    applied = {APPLIED_AFTERWARDS: boundary.id}
    inferred = [item | applied for item in items_by_convention(span, boundary, Masker(Policy()))]
    labeled = [_labeled(item, boundary) for item in declared]
    declares_itself = bool(declared) and any(key.startswith(keys.RSI_PREFIX) for key in span.attributes)
    if not declares_itself:
        return inferred + labeled
    if inferred and inferred[0]["item_id"] == span.span_id and keys.KIND not in span.attributes:
        labeled[0] = inferred[0] | declared[0] | {"kind": inferred[0]["kind"]}  # it declared only a label, say
    return labeled


def _labeled(item: Fields, boundary: Boundary) -> Fields:
    component = boundary.component(item["kind"], item.get("subject", {}).get("id", ""))
    if component and SCOPE not in item:
        return item | {SCOPE: component.scope, APPLIED_AFTERWARDS: boundary.id}
    return item
