"""Keeps a span's strings from looking like JSON. MLflow parses those that do, which loses their spelling."""

import msgspec

from skillspec_otel.model.spans import Attributes
from skillspec_otel.wire import keys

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


def was_parsed_by_mlflow(attributes: Attributes) -> bool:
    """Format 1 escaped nothing."""
    return attributes.get(keys.FORMAT) == 1 and keys.STORED_BY_MLFLOW in attributes


def with_json_written_again(attributes: Attributes) -> Attributes:
    """What MLflow parsed, in the spelling that it most likely had. The checksum tells whether that is right."""
    return attributes | {
        key: msgspec.json.encode(value).decode()
        for key, value in attributes.items()
        if type(value) is dict or (key.startswith(keys.SEAL) and key.endswith(".tail"))
    }


def _needs_escape(value: str) -> bool:
    return value[0] == ESCAPE or value.lstrip(_SPACE)[:1] in _JSON_STARTS
