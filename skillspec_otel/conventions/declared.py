"""The RSI header fields and items that another producer's span declares, by its `harness_rsi.*` attributes."""

from contextlib import suppress
from math import isfinite
from typing import Any

import msgspec

from skillspec_otel.model.records import Fields
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS, format_time
from skillspec_otel.wire import keys
from skillspec_otel.wire.fields import RSI_HEADER, RSI_ITEM, Field, Table

_TRACE_ID = "harness_rsi.trace_id"


def header_of(span: Span) -> Fields:
    return _pick(RSI_HEADER, span.resource | span.attributes)


def items_of(span: Span) -> list[Fields]:
    """The span's own item, if it declares one, and then those of its events."""
    own = _item(span.name, span.start_ns, span.attributes, span.span_id)
    items = [own] if own else []
    for index, event in enumerate(span.events):
        if item := _item(event.name, event.time_ns, event.attributes, f"{span.span_id}.{index}"):
            items.append({"parent_id": own.get("item_id", span.span_id)} | item)
    return items


def declares_item(span: Span) -> bool:
    """Attributes of the header, such as a task's id, make no item."""
    return bool(_pick(RSI_ITEM, span.attributes))


def run_id_of(span: Span) -> str:
    """The run that the span says it belongs to, if it does."""
    attributes = span.attributes
    return str(attributes.get(_TRACE_ID) or attributes.get(keys.RUN_ID) or span.resource.get(_TRACE_ID) or "")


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
