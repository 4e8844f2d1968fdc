"""Keeps a span's strings from looking like JSON. MLflow parses those that do, which loses their spelling."""

from __future__ import annotations

from skillspec_otel.model.spans import Attributes

ESCAPE = "^"
_JSON_STARTS = frozenset('{["')
_SPACE = " \t\r\n"
_SUSPECT_STARTS = frozenset([*_JSON_STARTS, *_SPACE, ESCAPE])


def escaped(attributes: Attributes) -> Attributes:
    changes = {
        key: ESCAPE + value
        for key, value in attributes.items()
        if type(value) is str and value[:1] in _SUSPECT_STARTS and _needs_escape(value)
    }
    return attributes | changes if changes else attributes


def unescaped(attributes: Attributes) -> Attributes:
    changes = {key: value[1:] for key, value in attributes.items() if type(value) is str and value[:1] == ESCAPE}
    return attributes | changes if changes else attributes


def _needs_escape(value: str) -> bool:
    return value[0] == ESCAPE or value.lstrip(_SPACE)[:1] in _JSON_STARTS
