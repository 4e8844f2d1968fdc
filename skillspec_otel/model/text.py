"""Users' text, made fit for a message."""

import re

# Controls, line separators, the marks that reverse reading order, and surrogates, which cannot be printed at all.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_MOST_NAMED = 3


def printable(text: object) -> str:
    """One line that no terminal acts on."""
    line = str(text)
    return line if line.isprintable() else re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], line)


def first_words(text: str, most: int) -> str:
    """On one line. No word is cut in two, since masking might not know the first half of a credential."""
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most + 1].rpartition(' ')[0]} …".lstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(number: float) -> str:
    return f"{number:.3g}" if abs(number) < 999.5 else f"{number:,.0f}"


def first_few(names: list[str]) -> str:
    """Such as `a, b, c and 4 more`."""
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest


def markdown_text(text: object) -> str:
    """One line in which Markdown finds no markup, link or HTML."""
    escaped = re.sub(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
