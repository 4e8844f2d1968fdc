"""Puts the rules to a text, in time that is in proportion to its length."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import re2

from skillspec_otel.wire.credentials import escapes
from skillspec_otel.wire.credentials.extents import Stretch
from skillspec_otel.wire.credentials.names import kind_of
from skillspec_otel.wire.credentials.rules import RULES, Rule
from skillspec_otel.wire.credentials.values import MOST_BYTES_JUDGED, Value

_MOST_LAYERS_OF_ESCAPES = 8
_BYTES_AROUND = 40
_LONGEST_REMEMBERED_BYTES = 512
_HINTS = list(dict.fromkeys(rule.hint for rule in RULES))
_RULES_BY_HINT = [[rule for rule in RULES if rule.hint == hint] for hint in _HINTS]


class Found(NamedTuple):
    start: int
    end: int
    rule: str


def may_hold_credential(json_text: bytes) -> bool:
    """One quick pass over many records. Never false when a closer look would find something."""
    for _ in range(_MOST_LAYERS_OF_ESCAPES + 2):
        if _hints().Match(json_text):
            return True
        if not (escape := escapes.outermost_escape(json_text)):
            return False
        json_text = escapes.without(escape, json_text)
    return True


def find_credentials(text: bytes) -> tuple[Found, ...]:
    """Those in one string, also behind escapes. They may overlap."""
    return _remembered(text) if len(text) <= _LONGEST_REMEMBERED_BYTES else tuple(_found_in(text))


@lru_cache(maxsize=4096)
def _remembered(text: bytes) -> tuple[Found, ...]:
    return tuple(_found_in(text))


def _found_in(text: bytes, layers_off: int = 0) -> Iterator[Found]:
    for hint in sorted(_hints().Match(text) or ()):
        for rule in _RULES_BY_HINT[hint]:
            yield from _found_by(rule, text)
    if layers_off < _MOST_LAYERS_OF_ESCAPES and (escape := escapes.outermost_escape(text)):
        behind = list(_found_in(escapes.without(escape, text), layers_off + 1))
        original = escapes.offsets_with(escape, text, {offset for found in behind for offset in found[:2]})
        yield from (Found(original[start], original[end], rule) for start, end, rule in behind)


def _found_by(rule: Rule, text: bytes) -> Iterator[Found]:
    pattern = _compiled(rule.place)
    name_group, value_group = pattern.groupindex.get(b"name"), pattern.groupindex.get(b"value")
    read_until = found_until = 0
    for place in pattern.finditer(text):
        name_at = place.span(name_group) if name_group else (place.end(), place.end())
        if place.end() < found_until or (name_group and not kind_of(_decoded(text[slice(*name_at)]))):
            continue
        if value_group:
            stretches = [Stretch(place.start(value_group), place.end(value_group), is_quoted=True)]
        else:
            # This place may lie within a long value that was no credential. Reading on to its end from each such
            # place would take quadratic time, so the start is tested first.
            limit = place.end() + 2 * MOST_BYTES_JUDGED
            starts = islice(rule.extent(text, place.end(), limit), 1)
            if limit < read_until and not any(rule.test(_value(text, start, name_at)) for start in starts):
                continue
            stretches = list(rule.extent(text, place.end(), len(text)))
        for stretch in stretches:
            read_until = max(read_until, stretch.end)
            if stretch.start < stretch.end and rule.test(_value(text, stretch, name_at)):
                found_until = stretch.end
                yield Found(stretch.start, stretch.end, rule.name)


def _value(text: bytes, stretch: Stretch, name_at: tuple[int, int]) -> Value:
    start, end, is_quoted, own_name = stretch
    name_start, name_end = name_at
    is_long = end - start > MOST_BYTES_JUDGED
    return Value(
        _decoded(text[start : min(end, start + MOST_BYTES_JUDGED)]),
        is_quoted,
        name=_decoded(text[name_start:name_end]),
        own_name=_decoded(own_name or b""),
        separator=_decoded(text[name_end : min(start, name_end + _BYTES_AROUND)]),
        before=_decoded(text[max(name_start - _BYTES_AROUND, 0) : name_start].rpartition(b"\n")[2]),
        after="" if is_long else _decoded(text[end : end + _BYTES_AROUND].partition(b"\n")[0]),
    )


def _decoded(text: bytes) -> str:
    return text.decode(errors="replace")


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # every pattern is ASCII, and any other byte is just a byte
    return options


@cache
def _hints() -> Any:
    hints = re2.Set.SearchSet(_options())
    for hint in _HINTS:
        hints.Add(hint.encode())
    hints.Compile()
    return hints


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())
