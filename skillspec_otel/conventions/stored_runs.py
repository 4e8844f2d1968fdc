"""The runs in one stored trace of another producer's."""

from msgspec import Struct

from skillspec_otel.conventions.boundary import Boundary
from skillspec_otel.conventions.facts import AGENT, Facts
from skillspec_otel.conventions.items import ItemMaker, Node, crash_item, fold_layers, header_of_run, in_order
from skillspec_otel.conventions.stored import UnsealedSpan
from skillspec_otel.model.records import Fields
from skillspec_otel.model.scores import SCOPE

APPLIED_AFTERWARDS = "boundary_applied_afterwards"
"""In a header or an item: the id of the boundary that `import --boundary` labeled it by."""


class StoredRun(Struct):
    header: Fields
    items: list[Fields]
    spans: list[UnsealedSpan]


def runs_in_trace(trace_id: str, spans: list[UnsealedSpan], boundary: Boundary | None) -> dict[str, StoredRun]:
    """By id. Unless spans name their run, the first is named after the trace, and others also after their top span."""
    span_of = _as_tree(spans)
    nodes = in_order(span_of)
    fold_layers(nodes)
    named = {span.run_id for span in spans} - {""}
    groups: dict[str | Node | None, list[Node]] = {}
    for node in nodes:
        run_id = next(filter(None, (span_of[each].run_id for each in (node, *node.ancestors()))), "")
        if len(named) == 1:
            run_id = min(named)
        top = node.top()
        groups.setdefault(run_id or (top if top.facts.kind == AGENT else None), []).append(node)
    item_ids = {span.span_id: span.own_item_id for span in spans if span.own_item_id}
    runs: dict[str, StoredRun] = {}
    for group, own in groups.items():
        if any(span_of[node].has_items for node in own):
            run_id = group if isinstance(group, str) else f"{trace_id}-{own[0].id}" if trace_id in runs else trace_id
            runs[run_id] = _run_of({node: span_of[node] for node in own}, item_ids, boundary)
    return runs


def score_items(span: UnsealedSpan, boundary: Boundary) -> list[Fields]:
    items = ItemMaker(boundary, None).items_of(_node_of(span), span.parent_span_id)
    return [item | {APPLIED_AFTERWARDS: boundary.id} for item in items]


def _as_tree(spans: list[UnsealedSpan]) -> dict[Node, UnsealedSpan]:
    """Some senders send a span as it starts, and again as it ends. The last counts."""
    by_id: dict[object, UnsealedSpan] = {}
    for span in sorted(spans, key=lambda span: (span.origin.end_ns, span.has_items)):
        by_id[span.span_id or id(span)] = span
    nodes = {span_id: _node_of(span) for span_id, span in by_id.items()}
    for span_id, node in nodes.items():
        node.parent = nodes.get(by_id[span_id].parent_span_id)
    return {node: by_id[span_id] for span_id, node in nodes.items()}


def _node_of(span: UnsealedSpan) -> Node:
    return Node(span.span_id, span.name, span.origin.start_ns, span.origin.end_ns, span.facts or Facts(), span.header)


def _run_of(span_of: dict[Node, UnsealedSpan], item_ids: dict[str, str], boundary: Boundary | None) -> StoredRun:
    top = next(node for node, span in span_of.items() if span.has_items).top()
    header = header_of_run(top, span_of)
    maker, applied = (
        ItemMaker(boundary or Boundary(), header.get("conversation_id")),
        {APPLIED_AFTERWARDS: boundary and boundary.id},
    )
    items: list[Fields] = []
    for node, span in span_of.items():
        missing_parent = span.parent_span_id if span.is_late_score and not node.parent else None
        inferred = [item | applied for item in maker.items_of(node, missing_parent)]
        items += _with_declared(span, inferred, boundary)
    # With its root missing, a trace's first call is not the whole run.
    is_whole = all(node.top() is top for node, span in span_of.items() if span.has_items)
    if is_whole and (crash := crash_item(top)):
        items.append(crash | applied)
    for item in items:
        if "parent_id" in item:
            item["parent_id"] = item_ids.get(item["parent_id"], item["parent_id"])
    if boundary and any(APPLIED_AFTERWARDS in item for item in items):
        header = {"schema_version": "2", "scope_boundary": boundary.id} | header | applied
    return StoredRun(header, items, list(span_of.values()))


def _with_declared(span: UnsealedSpan, inferred: list[Fields], boundary: Boundary | None) -> list[Fields]:
    """What a span declares beats what it shows. No label that is there is changed."""
    parent = {"parent_id": span.parent_span_id} if span.parent_span_id else {}
    declared = [{"item_id": None} | parent | _labeled(item, boundary) for item in span.declared]
    if not span.own_item_id:
        return inferred + declared
    if inferred and inferred[0]["item_id"] == span.span_id and not span.declares_kind:  # it declared only a label, say
        return [inferred[0] | span.declared[0] | {"kind": inferred[0]["kind"]}, *inferred[1:], *declared[1:]]
    return declared


def _labeled(item: Fields, boundary: Boundary | None) -> Fields:
    component = boundary and boundary.component(item["kind"], item.get("subject", {}).get("id", ""))
    if boundary and component and SCOPE not in item:
        return item | {SCOPE: component.scope, APPLIED_AFTERWARDS: boundary.id}
    return item
