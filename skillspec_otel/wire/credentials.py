"""Finds credentials in text: by a value's shape or by an explicit assignment, never by a word alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import re2

Range = tuple[int, int]

_NAMES = r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|secret|access|private)[_-]?key)"
_NAME = f"(?i:{_NAMES})"
_IS = r"""["']?[ \t]*(?::=|=>|=|:)[ \t]*"""
_QUOTED = r"""(?:"((?:[^"\\]|\\.)*)|'([^']*))"""
_FLAG = rf"""(?:^|[\s"'])--?[\w-]*{_NAME}[ \t]+"""
_AUTHORIZATION = rf"""(?i:authorization){_IS}["']?"""
_SCHEME = "(?i:basic|bearer|token|negotiate|ntlm|api-?key)"
_START = "(?:^|[^A-Za-z0-9]|%[0-9A-Fa-f]{2})"

# Where a pattern has groups, the one that matched is the secret; otherwise all of it is.
_SHAPES = (
    _START + r"(sk-[\w-]{20,})",  # OpenAI, Anthropic and their like
    _START + r"((?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,})",  # Stripe
    _START + r"((?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{40,}|dapi[0-9a-f]{32})",
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{22,}|gl(?:pat|rt|dt|ptt)-[\w.-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}|xapp-\d-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/([\w/]{20,})",
    r"pypi-Ag[\w-]{30,}|SG\.[\w-]{16,}\.[\w-]{16,}|gl(?:c|sa)_[\w+/=]{32,}|hvs\.[\w-]{24,}|dop_v1_[0-9a-f]{64}",
    r"eyJ[\w-]{6,}(?:\.[\w-]*){2,}",  # JWT, signed or encrypted
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]*-----|\z)",
    r"""://[^\s/:"]*:([^\s/"]+)@""",
    r"""\bcurl\b[^\n]*?\s(?:-u|--user)[ =]*["']?[^\s:]*:([^\s"']+)""",
    rf"""{_AUTHORIZATION}(?:{_SCHEME}(?: +|%20)([^\s"']+)|(?i:digest|aws4-hmac-sha256) +([^\n']+))""",
    rf"""{_AUTHORIZATION}(?:[\w-]+ +)?([\w.~+/=:-]{{16,}})""",
    r"\b(?i:bearer) +([\w.~+/=-]{16,})",
    r"""\b(?i:cookie): *([\w.-]+=[^\n"']+)""",
)
_ASSIGNMENTS = (
    rf"{_NAME}{_IS}{_QUOTED}",
    rf"{_FLAG}{_QUOTED}",
    rf"""{_FLAG}([^\s"'-]\S*)""",
    rf"""[?&][\w.-]*{_NAME}{_IS}([^\s"'&]+)""",
    rf"""(?:^|[^?&\w.-])[\w.-]*{_NAME}{_IS}([^\s"']\S*)""",
)
_PATTERNS = _SHAPES + _ASSIGNMENTS
# In JSON text, a credential's name can be one string and its value the next.
_JSON_NAME = rf'(?i:{_NAMES}|authorization|cookie)"\s*[:,]'

_HYPHENATED_WORDS = re.compile(rb"[a-z]{1,15}(?:[-_][a-z]{1,15}){2,}\.?")
_NO_SECRET = re.compile(
    rb"\$[A-Z_][A-Z0-9_]*|\$\{\w+\}|\$\{\{.*|<[\w -]+>|\[MASKED\]?|\**|=+|(?i:true|false|null|none)"
)
_NO_ASSIGNMENT = re.compile(rb"\W?(?:[\w.-]*::|(?i:token|secret): [a-z]{1,5} [a-z])")  # a Rust path; a sentence
_ESCAPE = re.compile(rb'\\(?:u00([0-7][0-9a-fA-F])|([\\"/bfnrt]))')
_ESCAPED = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_MAX_ESCAPE_DEPTH = 5

is_credential_name = re.compile(rf"{_NAMES}\Z", re.IGNORECASE).search


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # every pattern is ASCII, and any other byte is just a byte
    return options


@cache
def _all_patterns() -> Any:
    patterns = re2.Set.SearchSet(_options())
    for pattern in (*_PATTERNS, _JSON_NAME):
        patterns.Add(pattern.encode())
    patterns.Compile()
    return patterns


@cache
def _pattern(index: int) -> Any:
    return re2.compile(_PATTERNS[index].encode(), _options())


def may_hold_credential(json_text: bytes) -> bool:
    """One quick pass over many records. Never false when a closer look would find something."""
    for _ in range(_MAX_ESCAPE_DEPTH + 2):
        if _all_patterns().Match(json_text):
            return True
        if b"\\" not in json_text or (plain := _ESCAPE.sub(_unescaped, json_text)) == json_text:
            return False
        json_text = plain
    return True


def is_placeholder(value: bytes) -> bool:
    """Whether a credential's value only stands for one, like `$API_KEY`."""
    return _NO_SECRET.fullmatch(value) is not None


def find_credentials(text: bytes, depth: int = 0) -> Iterator[Range]:
    """Where the credentials are in one string, also behind the escapes of JSON that it quotes. Ranges may overlap."""
    for index in _all_patterns().Match(text) or ():
        if index < len(_PATTERNS):
            for found in _pattern(index).finditer(text):
                if secret := _secret_in(text, found, is_assignment=index >= len(_SHAPES)):
                    yield secret
    if b"\\" in text and depth < _MAX_ESCAPE_DEPTH and (plain := _ESCAPE.sub(_unescaped, text)) != text:
        yield from _before_unescaping(text, list(find_credentials(plain, depth + 1)))


def _secret_in(text: bytes, found: Any, *, is_assignment: bool) -> Range | None:
    start, end = found.span(found.lastindex or 0)
    if not is_assignment:
        harmless = _HYPHENATED_WORDS.fullmatch(text, start, end) or is_placeholder(text[start:end])
        return None if harmless else (start, end)
    if text[start - 1] not in b"\"'":
        end = start + len(text[start:end].rstrip(b"\"'\\,;"))  # what closes the text around a bare value
    if is_placeholder(text[start:end]) or _NO_ASSIGNMENT.match(text, found.start()):
        return None
    return start, end


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape[1], 16)]) if escape[1] else _ESCAPED.get(escape[2], escape[2])


def _before_unescaping(text: bytes, ranges: list[Range]) -> Iterator[Range]:
    """Turn ranges in the unescaped text into ranges in `text`."""
    escapes = _ESCAPE.finditer(text)
    escape, saved, original = next(escapes, None), 0, {}
    for offset in sorted({offset for found in ranges for offset in found}):
        while escape and escape.start() - saved < offset:
            saved += len(escape[0]) - 1
            escape = next(escapes, None)
        original[offset] = offset + saved
    return ((original[start], original[end]) for start, end in ranges)
