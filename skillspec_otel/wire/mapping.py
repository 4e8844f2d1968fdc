"""One record to attributes, and back.

Known fields become attributes, and unknown ones one JSON string. A *layout* lists the fields in their order and names
the spacing, so that the bytes can be rebuilt. A record that this would not rebuild carries its raw text.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import msgspec

from skillspec_otel.model.records import DECISION, Fields, event_file_name, fields_of
from skillspec_otel.model.spans import Attributes
from skillspec_otel.wire.fields import TABLES, Field, Table
from skillspec_otel.wire.keys import EVENT, EXTRA, MAX_STRING_BYTES, RAW, SEQ
from skillspec_otel.wire.values import as_type, clip, split_text

_encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_format = msgspec.json.format

_SPACINGS = {"+compact": -1, "+spaced": 0, "+indented": 2}
_CRLF = "+crlf"
_UNKNOWN = "*"
_EXACT_INT = 2**53  # Grafana, for one, passes integers through doubles


def _lead(stream: str, seq: int, attributes: Attributes, line_end: bytes = b"\n") -> bytes:
    if stream == DECISION:
        return f"{event_file_name(seq, attributes.get(EVENT))}\n".encode()
    return line_end if seq > 1 else b""


# Record to attributes


def flatten(stream: str, seq: int, record: bytes, shared: Attributes) -> tuple[Fields, Attributes, str | None]:
    """The record's fields, its attributes, and its layout, or None if it must travel raw. Adds to `shared`."""
    attributes: Attributes = {SEQ: seq}
    layout: list[str] = []
    is_line = stream != DECISION
    try:
        fields = _decode_object(record if is_line else record.partition(b"\n")[2])
        text = _encode(fields)
    except ValueError:
        fields = fields_of(stream, record)
        _spread(fields, TABLES[stream], attributes, {}, layout)
        return fields, _for_show(attributes), None

    if extra := _spread(fields, TABLES[stream], attributes, shared, layout):
        attributes[EXTRA] = _encode(extra).decode()
    if len(record) > MAX_STRING_BYTES and not _fits(attributes):
        return fields, _for_show(attributes), None
    if record != _lead(stream, seq, attributes) + (text if is_line else _format(text)):
        style = _style_of(stream, seq, record, attributes, text)
        if style is None:
            return fields, _for_show(attributes), None
        layout += style
    return fields, attributes, " ".join(layout)


def _spread(fields: Fields, table: Table, own: Attributes, shared: Attributes, layout: list[str]) -> Fields | None:
    """Move known fields into attributes, note each in the layout, and return the rest.

    Several fields can have one attribute, for as long as they agree. This is the hottest loop of an export.
    """
    extra = None
    for name, value in fields.items():
        field, kind = table.get(name), type(value)
        if type(field) is Field:
            if kind is field.type and (kind is str or (kind is int and -_EXACT_INT < value < _EXACT_INT)):
                if field.shared:
                    is_carried = shared.get(field.attribute) == value or _share(shared, own, field.attribute, value)
                else:
                    is_carried = own.setdefault(field.attribute, value) == value
                if is_carried:
                    layout.append(name)
                    continue
            elif word := _carry_unusual(name, value, field, own):
                layout.append(word)
                continue
        elif kind is dict and type(field) is dict:
            layout.append(name + "{")
            value = _spread(value, field, own, shared, layout)
            layout.append("}")
            extra = (extra or {}) | {name: value} if value else extra
            continue
        layout.append(_UNKNOWN)
        extra = extra or {}
        extra[name] = value
    return extra


def _share(shared: Attributes, own: Attributes, attribute: str, value: str | int) -> bool:
    """The first value goes on the span. A later time goes on its record; any other difference travels as unknown."""
    if attribute not in shared and clip(str(value)) == str(value):
        shared[attribute] = value
        return True
    return type(value) is int and own.setdefault(attribute, value) == value


def _carry_unusual(name: str, value: Any, field: Field, own: Attributes) -> str | None:
    """The layout's word for a known field, or None if no attribute would bring its value back."""
    kind, declared = type(value), field.type
    if value is None:
        return name + "=null"
    if kind is declared is list and all(type(item) is str for item in value):
        value = tuple(value)
    elif declared is float and kind is int and abs(value) < _EXACT_INT:
        value = float(value)  # so that the attribute has one type in the backend
    elif kind is declared is float and (1e-4 <= abs(value) < 1e15 or repr(value) == "0.0"):
        name += ":double"  # every language spells these alike; exponents, -0.0 and what is not finite go as text
    elif not (kind is declared is bool):
        return None
    own[field.attribute] = value
    return name


def _fits(attributes: Attributes) -> bool:
    # Many backends store a list as its JSON.
    return all(len(v.encode() if type(v) is str else _encode(v)) <= MAX_STRING_BYTES for v in attributes.values())


def _style_of(stream: str, seq: int, record: bytes, attributes: Attributes, text: bytes) -> list[str] | None:
    crlf = record.startswith(b"\r\n")
    lead = _lead(stream, seq, attributes, b"\r\n" if crlf else b"\n")
    for spacing, indent in _SPACINGS.items():
        if record == lead + _format(text, indent=indent):
            return [spacing, _CRLF] if crlf else [spacing]
    return None


def _for_show(attributes: Attributes) -> Attributes:
    """The known fields of a raw record, so that it can still be read and searched for."""
    shown: Attributes = {}
    for key, value in attributes.items():
        if type(value) is tuple:
            shown[key] = tuple(clip(item, 96) for item in value[:16])
        elif key != EXTRA:
            shown[key] = clip(value, 1024) if type(value) is str else value
    return shown


def raw_attributes(pieces: list[str]) -> Attributes:
    return {f"{RAW}{index}": piece for index, piece in enumerate(pieces)}


def raw_pieces(record: bytes) -> list[str]:
    return split_text(record, MAX_STRING_BYTES)


# Attributes to record

# For each field: its name, its attribute, its type, and the plan of its members if it has any.
_Plan = list[tuple[str, str, type | None, Any]]
FIRST_RAW = f"{RAW}0"


def raw_text(attributes: Attributes) -> bytes:
    names = takewhile(attributes.__contains__, (f"{RAW}{index}" for index in count()))
    return "".join(str(attributes[name]) for name in names).encode()


def rebuild(stream: str, seq: int, layout: str, own: Attributes, shared: Attributes) -> bytes:
    """The record's bytes. Raises LookupError, ValueError, TypeError or OverflowError on damaged attributes."""
    plan, indent, line_end = _read_layout(stream, layout)
    text = _encode(_gather(plan, own, shared, own.get(EXTRA)))
    return _lead(stream, seq, own, line_end) + (text if indent < 0 else _format(text, indent=indent))


def _gather(plan: _Plan, own: Attributes, shared: Attributes, extra_text: Any) -> Fields:
    fields = {}
    # Unknown values stay text, so their spelling does not depend on any JSON library.
    extra = extra_text and _decode_members(extra_text)
    for name, attribute, kind, members in plan:
        if kind:
            value = own[attribute] if attribute in own else shared[attribute]
            fields[name] = value if type(value) is kind else as_type(value, kind)
        elif members is not None:
            fields[name] = _gather(members, own, shared, extra and extra.pop(name, None))
        elif name:
            fields[name] = None
        elif extra:
            name = next(iter(extra))
            fields[name] = extra.pop(name)
    return fields


@lru_cache(maxsize=1024)
def _read_layout(stream: str, layout: str) -> tuple[_Plan, int, bytes]:
    indent = _SPACINGS["+indented" if stream == DECISION else "+compact"]
    top: _Plan = []
    open_objects = [(top, TABLES[stream])]
    words = layout.split()
    for word in words:
        plan, table = open_objects[-1]
        if word[0] == "+":
            indent = _SPACINGS.get(word, indent)
        elif word == "}":
            open_objects.pop()
        elif word[-1] == "{":
            members: _Plan = []
            plan.append((word[:-1], "", None, members))
            inner = table[word[:-1]]
            open_objects.append((members, inner if isinstance(inner, dict) else {}))
        elif word == _UNKNOWN or word.endswith("=null"):
            plan.append((word.removesuffix("=null").removeprefix(_UNKNOWN), "", None, None))
        else:
            name = word.removesuffix(":double")
            field = table[name]
            if not isinstance(field, Field):
                raise KeyError(name)
            kind = int if field.type is float and name == word else field.type
            plan.append((name, field.attribute, kind, None))
    return top, indent, b"\r\n" if _CRLF in words else b"\n"
