"""Takes one layer of escapes off a text: JSON's, a terminal's colour codes, a URL's or HTML's."""

import re
from collections.abc import Iterable

# By their first byte, which is found many times faster than any pattern with several.
_ESCAPES = {
    ord("\\"): rb'\\(?:u00([0-7][0-9a-fA-F])|[\\"/bfnrt])',
    ord("\x1b"): rb"\x1b\[[0-9;]{0,20}m",
    ord("%"): rb"%([0-7][0-9a-fA-F])",
    ord("&"): rb"&(?:amp|quot|lt|gt|#39);",
}
_MEANINGS = {
    b"\\\\": b"\\",
    b'\\"': b'"',
    b"\\/": b"/",
    b"\\b": b"\b",
    b"\\f": b"\f",
    b"\\n": b"\n",
    b"\\r": b"\r",
    b"\\t": b"\t",
    b"&amp;": b"&",
    b"&quot;": b'"',
    b"&lt;": b"<",
    b"&gt;": b">",
    b"&#39;": b"'",
}


def outermost_escape(text: bytes) -> bytes | None:
    """The pattern of the first kind of escape that the text has."""
    for start, escape in _ESCAPES.items():
        if start in text and re.search(escape, text):
            return escape
    return None


def without(escape: bytes, text: bytes) -> bytes:
    return re.sub(escape, _meaning, text)


def offsets_with(escape: bytes, text: bytes, offsets: Iterable[int]) -> dict[int, int]:
    """For each of these offsets in `without(escape, text)`, the one in `text`."""
    escapes = re.finditer(escape, text)
    found, saved, original = next(escapes, None), 0, {}
    for offset in sorted(offsets):
        while found and found.start() - saved < offset:
            saved += len(found[0]) - len(_meaning(found))
            found = next(escapes, None)
        original[offset] = offset + saved
    return original


def _meaning(found: re.Match[bytes]) -> bytes:
    return bytes([int(found[1], 16)]) if found.lastindex else _MEANINGS.get(found[0], b"")
