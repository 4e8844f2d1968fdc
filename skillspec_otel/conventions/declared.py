"""RSI items from spans that another producer made. They have no seal, so their run is `unsealed`."""

from __future__ import annotations

from contextlib import suppress
from math import isfinite
from typing import Any

import msgspec

from skillspec_otel.model.records import RSI, Fields, fields_of
from skillspec_otel.model.run import Marks, Run, Seal, StreamSeal
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS, format_time
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import Piece, piece_for
from skillspec_otel.wire.fields import RSI_HEADER, RSI_ITEM, Field, Table
from skillspec_otel.wire.identity import key_of

FOREIGN_STREAM = "foreign"
APPLIED_AFTERWARDS = "boundary_applied_afterwards"
"""In a header or an item: the id of the boundary that `import --boundary` labeled it by."""
_TRACE_ID = "harness_rsi.trace_id"


def header_of(span: Span) -> Fields:
    return _pick(RSI_HEADER, span.resource | span.attributes)


def items_of(span: Span) -> list[Fields]:
    """The items that a span and its events declare by their `harness_rsi.*` attributes."""
    items = [_item(span.name, span.start_ns, span.attributes, span.span_id)]
    for index, event in enumerate(span.events):
        if item := _item(event.name, event.time_ns, event.attributes, f"{span.span_id}.{index}"):
            items.append({"parent_id": items[0].get("item_id", span.span_id)} | item)
    return [item for item in items if item]


def foreign_piece(span: Span, header: Fields, items: list[Fields], *, derived: bool = False) -> Piece:
    """`derived` items were made from a span that declares none."""
    piece = piece_for(span, span.trace_id, key_of([span.trace_id.encode()]), FOREIGN_STREAM)
    name = span.attributes.get(_TRACE_ID) or span.attributes.get(keys.RUN_ID) or span.resource.get(_TRACE_ID)
    piece.foreign = {
        "name": str(name or ""),
        "span_id": span.span_id,
        "item_id": str(span.attributes.get(keys.ITEM_ID, span.span_id)),
        "parent_id": span.parent_id,
        "header": header,
        "items": items,
        "derived": derived,
    }
    return piece


def assemble_foreign(pieces: list[Piece]) -> list[Run]:
    """The runs in one trace: one for each run id that its spans give, or else one named after the trace."""
    spans = [
        (p, p.foreign) for p in sorted(pieces, key=lambda p: (p.start_ns, -p.end_ns, repr(p.foreign))) if p.foreign
    ]
    names = {span["name"] for _, span in spans} - {""}
    unnamed = next(iter(names)) if len(names) == 1 else pieces[0].trace_id
    item_ids = {span["span_id"]: span["item_id"] for _, span in spans}
    headers: dict[str, Fields] = {}
    lines: dict[str, dict[bytes, None]] = {}
    for _, span in spans:
        run_id = span["name"] or unnamed
        headers[run_id] = span["header"] | headers.get(run_id, {})
        parent_id = item_ids.get(span["parent_id"], span["parent_id"])
        for item in span["items"]:
            lead = {"trace_id": run_id, "item_id": None, **({"parent_id": parent_id} if parent_id else {})}
            lines.setdefault(run_id, {})[b"\n" + msgspec.json.encode(lead | item)] = None
    runs = []
    for run_id, items in lines.items():
        if applied := headers[run_id].get(APPLIED_AFTERWARDS):
            headers[run_id].setdefault("scope_boundary", applied)
        header = {"trace_id": run_id} | {key: headers[run_id][key] for key in RSI_HEADER if key in headers[run_id]}
        run = Run(run_id=run_id, key=pieces[0].key, status="unsealed", resource=spans[0][0].resource)
        runs.append(_sealed(run, [msgspec.json.encode(header | headers[run_id]), *items]))
    return runs


def extend_foreign(earlier: Run, run: Run) -> Run:
    """What was imported before stays as it is, and items that are new follow it."""
    kept = earlier.records.get(RSI, [])
    known = {fields_of(RSI, record).get("item_id") for record in kept}
    return _sealed(run, kept + [r for r in run.records[RSI][1:] if fields_of(RSI, r)["item_id"] not in known])


def _sealed(run: Run, records: list[bytes]) -> Run:
    """Seal what is here, which proves nothing of what was sent, but shows any later change to the file."""
    run.records, run.tails, run.extent = {RSI: records}, {RSI: "\n"}, (len(records), 2)
    run.marks = Marks(unsealed=True)
    run.seal = Seal({RSI: StreamSeal.of(records, "\n")}, True, run.extent, run.marks)
    return run


def _item(name: str, time_ns: int, attributes: Attributes, default_id: str) -> Fields:
    genai = {
        keys.EVALUATION_NAME: attributes.get(keys.GEN_AI_EVALUATION_NAME),
        keys.EVALUATION_VALUE: attributes.get(keys.GEN_AI_EVALUATION_VALUE),
    }
    if not _pick(RSI_ITEM, attributes):
        return {}
    defaults = {
        keys.ITEM_ID: default_id,
        keys.KIND: "evaluation" if name == keys.EVALUATION_SPAN else name,
        "harness_rsi.item.time": format_time(time_ns) if EARLIEST_NS <= time_ns < LATEST_NS else None,
    }
    return _pick(RSI_ITEM, defaults | genai | attributes)


def _pick(table: Table, attributes: Attributes) -> Fields:
    fields: Fields = {}
    for name, field in table.items():
        if not isinstance(field, Field):
            if members := _pick(field, attributes):
                fields[name] = members
        elif (value := attributes.get(field.attribute)) is not None:
            fields[name] = _number(value) if field.type is float else str(value)
    return fields


def _number(value: Any) -> Any:
    """A number, also from a store that keeps only strings. Anything else stays text, for `rsi check` to name."""
    with suppress(ValueError, TypeError, OverflowError):
        number = msgspec.json.decode(value, type=int | float) if type(value) is str else value
        if isfinite(number):
            return number
    return str(value)
