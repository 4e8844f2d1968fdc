"""One record to attributes, and back.

Known fields become attributes, and unknown ones one JSON string. A *layout* lists the fields in their order and names
the spacing, so that the bytes can be rebuilt. A record that this would not rebuild carries its raw text.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import msgspec

from skillspec_otel.model.records import DECISION, Fields, event_file_name, fields_of
from skillspec_otel.model.spans import Attributes
from skillspec_otel.wire.fields import TABLES, Field, Table
from skillspec_otel.wire.keys import EVENT, EXTRA, MAX_VALUE_BYTES, RAW, RUN_ID, SEQ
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
        return _file_name_line(seq, str(attributes.get(EVENT)))
    return line_end if seq > 1 else b""


@lru_cache(maxsize=1024)
def _file_name_line(seq: int, kind: str) -> bytes:
    return f"{event_file_name(seq, kind)}\n".encode()


# Record to attributes


class Flattener:
    """Turns one stream's records into attributes. What they have in common collects in `shared`, for their span."""

    __slots__ = ("_layout", "_own", "_stream", "shared")

    def __init__(self, stream: str, run_id: str) -> None:
        self.shared: Attributes = {RUN_ID: run_id}
        self._stream = stream
        # Of the record in hand:
        self._own: Attributes
        self._layout: list[str]

    def flatten(self, seq: int, record: bytes) -> tuple[Fields, Attributes, str | None]:
        """The record's fields, its own attributes, and its layout, or None if it must travel raw."""
        stream = self._stream
        own: Attributes = {SEQ: seq}
        layout: list[str] = []
        self._own, self._layout = own, layout
        is_line = stream != DECISION
        try:
            fields = _decode_object(record if is_line else record.partition(b"\n")[2])
            text = _encode(fields)
        except ValueError:
            return self._flatten_for_show(record)

        if unknown := self._carry_known(fields, TABLES[stream]):
            own[EXTRA] = _encode(unknown).decode()
        if len(record) > MAX_VALUE_BYTES and not _fits(own):
            return fields, _for_show(own), None
        if record != _lead(stream, seq, own) + (text if is_line else _format(text)):
            style = _style_of(stream, seq, record, own, text)
            if style is None:
                return fields, _for_show(own), None
            layout += style
        return fields, own, " ".join(layout)

    def _flatten_for_show(self, record: bytes) -> tuple[Fields, Attributes, None]:
        """For what only the lenient parser reads. Its values may be unfit to send, so none of them is shared."""
        fields, shared, self.shared = fields_of(self._stream, record), self.shared, {}
        self._carry_known(fields, TABLES[self._stream])
        self.shared = shared
        return fields, _for_show(self._own), None

    def _carry_known(self, fields: Fields, table: Table) -> Fields:
        """Give the known fields their attributes, note every field in the layout, and return the unknown ones.

        This is the hottest loop of an export, which is why the usual case, a string or an integer, stands inline.
        """
        own, shared, layout = self._own, self.shared, self._layout
        unknown = {}
        for name, value in fields.items():
            field, kind = table.get(name), type(value)
            if type(field) is Field:
                if kind is field.type and (kind is str or (kind is int and -_EXACT_INT < value < _EXACT_INT)):
                    # Several fields can have one attribute. The first sets it, and the others must agree.
                    if not field.shared:
                        carried = own.setdefault(field.attribute, value)
                    elif (carried := shared.get(field.attribute)) != value:
                        carried = self._share(field.attribute, value)
                    if carried == value:
                        layout.append(name)
                        continue
                elif word := self._carry_unusual(name, value, field):
                    layout.append(word)
                    continue
            elif kind is dict and type(field) is dict:
                layout.append(name + "{")
                unknown_members = self._carry_known(value, field)
                layout.append("}")
                if unknown_members:
                    unknown[name] = unknown_members
                continue
            layout.append(_UNKNOWN)
            unknown[name] = value
        return unknown

    def _share(self, attribute: str, value: str | int) -> object:
        """Returns the value that this record then has for the attribute.

        The first value goes on the span. A later time goes on its record; any other difference travels as unknown.
        """
        if attribute not in self.shared and clip(str(value)) == str(value):
            self.shared[attribute] = value
            return value
        return self._own.setdefault(attribute, value) if type(value) is int else None

    def _carry_unusual(self, name: str, value: Any, field: Field) -> str | None:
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
        self._own[field.attribute] = value
        return name


def _fits(attributes: Attributes) -> bool:
    # Many backends store a list as its JSON.
    return all(len(v.encode() if type(v) is str else _encode(v)) <= MAX_VALUE_BYTES for v in attributes.values())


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


def raw_attributes(pieces: Sequence[str]) -> Attributes:
    return {f"{RAW}{index}": piece for index, piece in enumerate(pieces)}


def raw_pieces(record: bytes) -> list[str]:
    return split_text(record, MAX_VALUE_BYTES)


# Attributes to record

# For each field: its name, its attribute, its type, and the plan of its members if it has any.
type _Plan = list[tuple[str, str, type | None, Any]]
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
