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
_decode = msgspec.json.Decoder().decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_format = msgspec.json.format

_SPACINGS = {"+compact": -1, "+spaced": 0, "+indented": 2}
_CRLF = "+crlf"
_UNKNOWN = "*"
_EXACT_INT = 2**53  # Grafana, for one, passes integers through doubles


def _lead(stream: str, seq: int, attributes: Attributes, crlf: bool) -> bytes:
    if stream == DECISION:
        return f"{event_file_name(seq, attributes.get(EVENT))}\n".encode()
    return b"" if seq == 1 else b"\r\n" if crlf else b"\n"


# Record to attributes


def flatten(stream: str, seq: int, record: bytes, shared: Attributes) -> tuple[Fields, Attributes, str | None]:
    """The record's fields, its attributes, and its layout, or None if it must travel raw. Adds to `shared`."""
    attributes: Attributes = {SEQ: seq}
    layout: list[str] = []
    try:
        fields = _decode(record.partition(b"\n")[2] if stream == DECISION else record)
        text = _encode(fields)
    except ValueError:
        fields = None
    if type(fields) is not dict:
        fields = fields_of(stream, record)
        _spread(fields, TABLES[stream], attributes, {}, layout)
        return fields, _for_show(attributes), None

    if extra := _spread(fields, TABLES[stream], attributes, shared, layout):
        attributes[EXTRA] = _encode(extra).decode()
    if len(record) > MAX_STRING_BYTES and not _fits(attributes):
        return fields, _for_show(attributes), None
    if record != _lead(stream, seq, attributes, False) + (_format(text) if stream == DECISION else text):
        style = _style_of(stream, seq, record, attributes, text)
        if style is None:
            return fields, _for_show(attributes), None
        layout += style
    return fields, attributes, " ".join(layout)


def _spread(fields: Fields, table: Table, own: Attributes, shared: Attributes, layout: list[str]) -> Fields:
    """Move known fields into attributes, note each in the layout, and return the rest."""
    extra = {}
    for name, value in fields.items():
        field = table.get(name)
        kind = type(value)
        if type(field) is Field:
            word = name if kind is field.type and (kind is str or kind is bool) else _word(name, value, field.type)
            if word and value is not None:
                # Several fields can have one attribute, for as long as they agree.
                if not field.shared:
                    word = word if own.setdefault(field.attribute, value) == value else None
                elif shared.get(field.attribute) != value:
                    word = word if _share(shared, field.attribute, value) else None
            if word:
                layout.append(word)
                continue
        elif type(field) is dict and kind is dict:
            layout.append(name + "{")
            if inner := _spread(value, field, own, shared, layout):
                extra[name] = inner
            layout.append("}")
            continue
        layout.append(_UNKNOWN)
        extra[name] = value
    return extra


def _share(shared: Attributes, attribute: str, value: str) -> bool:
    if attribute in shared or clip(value) != value:
        return False
    shared[attribute] = value
    return True


def _word(name: str, value: Any, declared: type) -> str | None:
    """How the layout names a known field, or None if no attribute would bring this value back."""
    kind = type(value)
    if kind is int and (declared is int or declared is float):
        return name if -_EXACT_INT < value < _EXACT_INT else None
    if value is None:
        return name + "=null"
    if kind is declared is float:
        # Every language spells these alike. Exponents, -0.0 and what is not finite go as text.
        return name + ":double" if 1e-4 <= abs(value) < 1e15 or repr(value) == "0.0" else None
    return name if kind is declared is list and all(type(item) is str for item in value) else None


def _fits(attributes: Attributes) -> bool:
    # Many backends store a list as its JSON.
    return all(len(v.encode() if type(v) is str else _encode(v)) <= MAX_STRING_BYTES for v in attributes.values())


def _style_of(stream: str, seq: int, record: bytes, attributes: Attributes, text: bytes) -> list[str] | None:
    crlf = record.startswith(b"\r\n")
    lead = _lead(stream, seq, attributes, crlf)
    for spacing, indent in _SPACINGS.items():
        if record == lead + _format(text, indent=indent):
            return [spacing, _CRLF] if crlf else [spacing]
    return None


def _for_show(attributes: Attributes) -> Attributes:
    """The known fields of a raw record, so that it can still be read and searched for."""
    shown: Attributes = {}
    for key, value in attributes.items():
        if type(value) is list:
            shown[key] = [clip(item, 96) for item in value[:16]]
        elif key != EXTRA:
            shown[key] = clip(value, 1024) if type(value) is str else value
    return shown


def raw_attributes(pieces: list[str]) -> Attributes:
    return {f"{RAW}{index}": piece for index, piece in enumerate(pieces)}


def raw_pieces(record: bytes) -> list[str]:
    return split_text(record, MAX_STRING_BYTES)


# Attributes to record

# For each field: its name, its attribute, its type, and the plan of its members if it is an object.
_Plan = list[tuple[str, str, type | None, Any]]
_FIRST_RAW = f"{RAW}0"


def is_raw(attributes: Attributes) -> bool:
    return _FIRST_RAW in attributes


def raw_text(attributes: Attributes) -> bytes:
    names = takewhile(attributes.__contains__, (f"{RAW}{index}" for index in count()))
    return "".join(str(attributes[name]) for name in names).encode()


def rebuild(stream: str, seq: int, layout: str, attributes: Attributes) -> bytes:
    """The record's bytes. Raises LookupError, ValueError, TypeError or OverflowError on damaged attributes."""
    plan, indent, crlf = _read_layout(stream, layout)
    text = _encode(_gather(plan, attributes, attributes.get(EXTRA)))
    return _lead(stream, seq, attributes, crlf) + (text if indent < 0 else _format(text, indent=indent))


def _gather(plan: _Plan, attributes: Attributes, extra_text: Any) -> Fields:
    fields = {}
    # Unknown values stay text, so their spelling does not depend on any JSON library.
    extra = _decode_members(extra_text) if extra_text else {}
    for name, attribute, kind, members in plan:
        if kind:
            value = attributes[attribute]
            fields[name] = value if type(value) is kind else as_type(value, kind)
        elif members is not None:
            fields[name] = _gather(members, attributes, extra.pop(name, None))
        elif name:
            fields[name] = None
        elif extra:
            name = next(iter(extra))
            fields[name] = extra.pop(name)
    return fields


@lru_cache(maxsize=1024)
def _read_layout(stream: str, layout: str) -> tuple[_Plan, int, bool]:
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
            plan.append((name, field.attribute, int if field.type is float and name == word else field.type, None))
    return top, indent, _CRLF in words
