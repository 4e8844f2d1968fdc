"""What a user asks to have masked besides credentials, and what to have spared."""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import sha256
from typing import Any, Literal

import re2
from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.wire.credentials.rules import VERSION

Content = Literal["full", "none"]

_DIGITS_OF_TAG = 3


class Policy(Struct, frozen=True, omit_defaults=True):
    content: Content = "full"
    patterns: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    """What these match is no credential. They spare nothing from `content` or `patterns`."""

    def __post_init__(self) -> None:
        if self.content not in ("full", "none"):
            raise InputError("content", f"{self.content!r} is not a choice", "Use 'full' or 'none'")
        compiled(self.patterns, "mask")
        compiled(self.keep, "keep")

    @property
    def name(self) -> str:
        """It has no word such as "credential", for which a host's scrubber would rewrite every span."""
        name = f"rules-{VERSION} content-{self.content} patterns-{len(self.patterns)}"
        return f"{name} {short_tag(repr((self.patterns, self.keep)))}" if self.patterns or self.keep else name

    def __or__(self, other: Policy) -> Policy:
        content: Content = "none" if "none" in (self.content, other.content) else "full"
        return Policy(content, as_patterns(self.patterns + other.patterns), as_patterns(self.keep + other.keep))


def as_patterns(one_or_many: str | Iterable[str]) -> tuple[str, ...]:
    """Each once and in order, so that the same patterns make the same policy."""
    return (one_or_many,) if isinstance(one_or_many, str) else tuple(sorted(set(one_or_many)))


def short_tag(text: str) -> str:
    """Enough to tell a team's few policies apart, and too little to find a pattern by, which can be the very secret."""
    return sha256(text.encode(errors="replace")).hexdigest()[:_DIGITS_OF_TAG]


@lru_cache(maxsize=16)
def compiled(patterns: tuple[str, ...], option: str) -> list[Any]:
    options = re2.Options()
    options.log_errors = False
    expressions = []
    for number, pattern in enumerate(patterns, 1):
        try:
            expressions.append(re2.compile(pattern.encode(errors="replace"), options))
        except re2.error as error:
            reason = error.args[0].decode(errors="replace").partition(":")[0]  # RE2 quotes the pattern after a colon
            advice = "Use RE2 syntax, which has no lookaround or backreferences"
            raise InputError(f"{option} pattern {number}", reason, advice) from None
    return expressions
