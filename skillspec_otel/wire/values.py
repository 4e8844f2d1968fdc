"""Attribute values: keeping them within limits on the way out, and getting their types back on the way in."""

from typing import Any

import msgspec

from skillspec_otel.wire.keys import MAX_NAME_BYTES

_BOOLEANS = {"true": True, "false": False}


def split_text(text: bytes, limit: int) -> list[str]:
    """UTF-8 text in pieces of at most `limit` bytes, never cut inside a character."""
    pieces, start = [], 0
    while start < len(text):
        end = start + limit
        while end < len(text) and text[end] & 0xC0 == 0x80:
            end -= 1
        pieces.append(text[start:end].decode())
        start = end
    return pieces


def clip(text: str, limit: int = MAX_NAME_BYTES) -> str:
    """Text that is only for show, made short enough and encodable."""
    if len(text) <= limit and text.isascii():
        return text
    encoded = text.encode(errors="replace")
    return encoded.decode() if len(encoded) <= limit else encoded[: limit - 3].decode(errors="ignore") + "…"


def as_type(value: Any, kind: type) -> Any:
    """The value as its declared type, whatever a backend made of it. Raises ValueError, TypeError or OverflowError."""
    if type(value) is kind:
        return value
    if kind is bool:
        if (boolean := _BOOLEANS.get(str(value).lower())) is None:
            raise ValueError("not a boolean")
        return boolean
    if kind is list:
        return list(value) if type(value) is tuple else msgspec.json.decode(value, type=list[str])
    return int(float(value)) if kind is int else kind(value)
