"""The strings, numbers and unknown keys in a record's text, each with its place, so that it can be replaced alone."""

import json
from typing import Literal, NamedTuple

from msgspec import Struct

from skillspec_otel.model.lazy import lazy_pattern
from skillspec_otel.wire.credentials.fields import holds_credentials
from skillspec_otel.wire.fields import COMMAND, TABLES, Field, Table

_TOKEN = lazy_pattern(rb'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\[\]]|(-?\d[\d.eE+-]*+)')
_PROGRAM, _ARGUMENTS = ("program", "command", "cmd", "executable"), ("args", "arguments", "argv")


class Place(NamedTuple):
    """Where in a record a value stands."""

    known: Field | Table | None
    path: str
    """As marks name it."""
    name: str = ""
    """Of its field, unless we know that field."""
    outer_name: str = ""
    """Of the nearest field around that one which holds credentials."""

    @property
    def is_decisive(self) -> bool:
        return isinstance(self.known, Field) and self.known.decisive

    def child(self, key: str) -> Place:
        if isinstance(self.known, dict) and key in self.known:
            return Place(self.known[key], f"{self.path}.{key}")
        outer_name = self.name if holds_credentials(self.name) else self.outer_name
        if self.is_decisive:
            return Place(self.known, self.path, key, outer_name)
        return Place(None, self.path.partition(".")[0] + ".other", key, outer_name)


class Token(Struct, gc=False):
    kind: Literal["key", "string", "number"]
    text: str
    start: int
    end: int
    place: Place


class Container(Struct, gc=False):
    """An object or a list, with what stands directly in it."""

    place: Place
    is_list: bool = False
    program: str = ""
    """For a list of arguments, the program that a field beside it names."""
    tokens: list[Token] = []


def containers_in(stream: str, body: bytes) -> list[Container]:
    """The first is what stands outside all brackets."""
    place = Place(TABLES[stream], stream)
    containers = [Container(place)]
    enclosing, lists_of_arguments = [containers[0]], []
    for found in _TOKEN().finditer(body):
        string, colon, number = found.groups()
        if string:
            text = json.loads(string, strict=False) if b"\\" in string else string[1:-1].decode()
            if colon:
                place = enclosing[-1].place.child(text)
                if not place.name:
                    continue
            enclosing[-1].tokens.append(Token("key" if colon else "string", text, *found.span(1), place))
        elif number:
            enclosing[-1].tokens.append(Token("number", number.decode(), *found.span(), place))
        elif found[0] in b"{[":
            containers.append(Container(place, is_list=found[0] == b"["))
            if place.name in _ARGUMENTS:
                lists_of_arguments.append((containers[-1], enclosing[-1]))
            enclosing.append(containers[-1])
        elif len(enclosing) > 1:
            place = enclosing.pop().place
    for arguments, around in lists_of_arguments:
        programs = (token for token in around.tokens if token.place.known is COMMAND or token.place.name in _PROGRAM)
        arguments.program = next((token.text for token in programs if token.kind == "string"), "")
    return containers


def with_new_texts(body: bytes, changes: list[tuple[Token, str]]) -> bytes:
    parts, done = [], 0
    for token, text in sorted(changes, key=lambda change: change[0].start):
        # A lone surrogate has no UTF-8, and `backslashreplace` spells it just as JSON does.
        spelled = text if token.kind == "number" else json.dumps(text, ensure_ascii=False)
        parts += [body[done : token.start], spelled.encode(errors="backslashreplace")]
        done = token.end
    return b"".join([*parts, body[done:]])
