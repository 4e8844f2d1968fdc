"""How far a value reaches from where it starts. Each function gives the values between two offsets of a text."""

from collections.abc import Iterator
from typing import NamedTuple

from skillspec_otel.model.lazy import lazy_pattern


class Stretch(NamedTuple):
    start: int
    end: int
    is_quoted: bool = False
    name: bytes | None = None
    """Its own name, if it is one of several pairs."""


_QUOTED = lazy_pattern(
    rb"""(?s)(?:[bBrRuUfFN@$]{1,2})?(?:\"\"\"(.*?)\"\"\"|'''(.*?)'''|"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.|\\)*?)'|`([^`]*+)`"""
    rb"|\xe2\x80[\x98\x9c](.{1,200}?)\xe2\x80[\x99\x9d])"
)
# The quote after `"Enter password: ` ends a string, and opens none.
_CLOSING_QUOTE = lazy_pattern(rb"""["'`](?:[ \t]|[,;)\]}+]+(?:[\s"']|\Z))""")
# A bare value ends at a space, at the next `name=`, at a quote that ends the text around it, or at an escape.
_BARE = lazy_pattern(
    rb"""["'`]?((?:\\ |\\\r?\n(?=\S)|(?![;&,][\w.-]{1,40}=|["'`](?:[\s,:;)\]}>/]|\Z)|\\[nr"]|</|&&|\x1b)\S)*+)"""
)
# How shells and SQL put a quote into a string that is in single quotes, and the string's next piece.
_QUOTE_WITHIN = lazy_pattern(rb"""(?:'\\''|'"'"'|'')[^']*+(?=')""")
_START_OF_LIST = lazy_pattern(rb"""[\[(]\s*+(?=["'])""")
_BETWEEN_ITEMS = lazy_pattern(rb"[\s,+]*+")
_OPEN_QUOTE = lazy_pattern(rb"""(["'])[^\s"']*\Z""")
_PAIR = lazy_pattern(rb"""[ ;,]*([\w.%-]+)=(")?((?(2)[^"\n]*+|[^\s;,"']*+))(?(2)")""")
_REST_OF_LINE = lazy_pattern(rb"(?:(?![ \t]#)[^\r\n])*+")
_LINE = lazy_pattern(rb"(?:[ \t]*+\r?\n)*+([ \t]*+)(?:- +)?([^\r\n]*+)")
_NESTED_KEY = lazy_pattern(rb"[\w.-]+:(?: +|\Z)")
_LONG_WORD = lazy_pattern(rb"""(?<![^\s"'`(])[A-Za-z0-9][A-Za-z0-9+/]{13,200}+=*(?![\w(=-]|\.\w)""")
_SAID_TO_BE_AN_ID = lazy_pattern(
    rb"(?i)(?:id|hash|sha\d*|digest|checksum|etag|nonce|request|trace|public key|rsa|25519)[\s\x22':=]*\Z"
)
_NEAR_BYTES, _LONGEST_WORD_BYTES = 100, 256
_BRACKETS = {ord(")"): b"(", ord("]"): b"[", ord("}"): b"{", ord(">"): b"<"}


def word(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """A quoted string, each of a list of them, or else what stands before the next space."""
    if _CLOSING_QUOTE().match(text, start, limit):
        return
    if opening := _START_OF_LIST().match(text, start, limit):
        yield from _quoted_items(text, opening.end(), limit)
    elif (quoted := _QUOTED().match(text, start, limit)) and quoted.lastindex:
        start, end = quoted.span(quoted.lastindex)
        while more := _QUOTE_WITHIN().match(text, end, limit):
            end = more.end()
        yield Stretch(start, end, is_quoted=True)
    elif bare := _BARE().match(text, start, limit):
        yield Stretch(bare.start(1), bare.start(1) + len(_without_punctuation(bare[1])))


def rest_of_argument(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """For a value that starts within a command's argument, as in `"user:pass word"`."""
    quote = _OPEN_QUOTE().search(text, max(start - _NEAR_BYTES, 0), start)
    if quote and (end := text.find(quote[1], start, limit)) >= 0:
        yield Stretch(start, end, is_quoted=True)
    else:
        yield from word(text, start, limit)


def rest_of_line(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """Less any comment."""
    if (line := _REST_OF_LINE().match(text, start, limit)) and line[0][:1] not in b"\"'`":
        yield Stretch(start, start + len(line[0].rstrip()))


def pairs(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """The values in `a=1; b=2`."""
    while pair := _PAIR().match(text, start, limit):
        yield Stretch(*pair.span(3), name=pair[1])
        start = pair.end()


def block(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """The lines of a YAML block, which are those indented as far as its first. `start` is at the end of its key."""
    indent = 0
    while (line := _LINE().match(text, start, limit)) and line[2] and len(line[1]) >= max(indent, 1):
        indent, start = indent or len(line[1]), line.end()
        yield Stretch(line.start(2), line.start(2) + len(line[2].rstrip()), is_quoted=True)


def lines_below(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """The values in a YAML list or mapping, or one word on the next line."""
    lines = block(text, start, limit)
    if (first := _LINE().match(text, start, limit)) and not first[1]:
        lines = iter([Stretch(*first.span(2))])
    for line_start, line_end, *_ in lines:
        key = _NESTED_KEY().match(text, line_start, line_end)
        for value in word(text, key.end() if key else line_start, line_end):
            if line_end - value.end <= 1:
                yield value._replace(name=key[0].rstrip(b": ")) if key else value


def words_nearby(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    """The long words a little before or after `start`, less those that are called an id or a hash."""
    first, last = max(start - _NEAR_BYTES // 2, 0), start + _NEAR_BYTES
    for found in _LONG_WORD().finditer(text, first, min(last + _LONGEST_WORD_BYTES, limit)):
        if found.start() <= last and not _SAID_TO_BE_AN_ID().search(text, max(found.start() - 20, 0), found.start()):
            yield Stretch(*found.span())


def _quoted_items(text: bytes, start: int, limit: int) -> Iterator[Stretch]:
    while (item := _QUOTED().match(text, start, limit)) and item.lastindex:
        yield Stretch(*item.span(item.lastindex), is_quoted=True)
        gap = _BETWEEN_ITEMS().match(text, item.end(), limit)
        start = gap.end() if gap else limit


def _without_punctuation(value: bytes) -> bytes:
    """Less what belongs to the sentence or the code around it."""
    end = len(value)
    unopened = {closer: opener not in value for closer, opener in _BRACKETS.items()}
    while end and (value[end - 1] in b".,;:?\\\"'`" or unopened.get(value[end - 1])):
        end -= 1
    return value if value.endswith(b"...") else value[:end]
