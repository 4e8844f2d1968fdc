"""Whatever a harness passes, as the JSON text of a record."""

import json
from typing import Any

import msgspec

from skillspec_otel.model.records import MAX_NESTING, Fields
from skillspec_otel.runs.checks import check_limits

_BINARY = (bytes, bytearray, memoryview)
_encode = msgspec.json.Encoder(enc_hook=str).encode


def to_json(fields: Fields, *, may_hold_bytes: bool = True) -> bytes:
    try:
        text = _encode(_with_bytes_as_text(fields) if may_hold_bytes else fields)
    except TypeError, UnicodeEncodeError:  # a key such as None, or a lone surrogate, which the aligner would refuse
        plain = json.loads(json.dumps(fields, default=_as_plain), parse_constant=lambda _: None)
        text = json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    if len(text) > 2 * MAX_NESTING:
        check_limits(text, "a record")
    return text


def _with_bytes_as_text(fields: Fields) -> Any:
    """msgspec would write them in base64, in which masking cannot see a credential."""
    plain = msgspec.to_builtins(fields, builtin_types=_BINARY, enc_hook=_as_plain)
    has_bytes = plain != msgspec.to_builtins(plain)  # several times quicker than looking through it in Python
    return _decoded(plain) if has_bytes else plain


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {_decoded(key): _decoded(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_decoded, value))
    return _as_text(value) if isinstance(value, _BINARY) else value


def _as_plain(value: object) -> object:
    """A pydantic model gives its fields."""
    dump = getattr(value, "model_dump", None)
    return dump() if callable(dump) and not isinstance(value, type) else _as_text(value)


def _as_text(value: object) -> str:
    return bytes(value).decode(errors="backslashreplace") if isinstance(value, _BINARY) else str(value)
