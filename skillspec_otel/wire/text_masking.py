"""Masks one string: its credentials, less what the user keeps, and whatever the user's patterns match."""

import re
from bisect import bisect_right
from collections.abc import Iterable

from skillspec_otel.wire.credentials.finding import Found, find_credentials, may_hold_credential
from skillspec_otel.wire.keys import MASK
from skillspec_otel.wire.policy import Policy, compiled

PATTERN_RULE = "--mask"
TASK_HASH_RULE = "task-hash"

_MASK = MASK.encode()


class TextMasker:
    def __init__(self, policy: Policy) -> None:
        self.task_hashes: set[bytes] = set()
        """The hash of a masked task would let anyone test guesses at it, so these are masked wherever they stand."""
        self._patterns = compiled(policy.patterns, "mask")
        self._keep = compiled(policy.keep, "keep")

    def may_change(self, json_text: bytes) -> bool:
        return bool(self._patterns or self.task_hashes) or may_hold_credential(json_text)

    def masked(self, text: str) -> str:
        encoded = as_bytes(text)
        stretches = self.to_mask(encoded)
        return with_masks(encoded, stretches) if stretches else text

    def to_mask(self, text: bytes) -> list[Found]:
        """In order, and none touches the next."""
        found = list(find_credentials(text))
        if found and self._keep:
            found = _outside(found, (match.span() for pattern in self._keep for match in pattern.finditer(text)))
        for pattern in self._patterns:
            found += [Found(match.start(), match.end(), PATTERN_RULE) for match in pattern.finditer(text)]
        for task_hash in self.task_hashes:
            found += [Found(*match.span(), TASK_HASH_RULE) for match in re.finditer(task_hash, text)]
        if found and _MASK in text:  # so that masking twice changes nothing more
            found = _outside(found, (match.span() for match in re.finditer(re.escape(_MASK), text)))
        return _merged(found) if found else []

    def is_kept(self, value: bytes, name: str) -> bool:
        """Whether the user spares the whole of a field's value, by a pattern for it alone or for `name=value`."""
        named = b"%b=%b" % (as_bytes(name), value)
        matches = ((text, match) for text in (value, named) for keep in self._keep for match in keep.finditer(text))
        return any(match.end() == len(text) and match.start() <= len(text) - len(value) for text, match in matches)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def with_masks(text: bytes, stretches: list[Found]) -> str:
    kept, done = [], 0
    for start, end, _ in stretches:
        kept.append(text[done:start])
        done = end
    masked = _MASK.join([*kept, text[done:]])
    try:
        return masked.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # a pattern can match part of a character
        return masked.decode(errors="ignore")


def _outside(found: list[Found], spared: Iterable[tuple[int, int]]) -> list[Found]:
    """Those that do not lie wholly within what is spared."""
    stretches = _merged(Found(start, end, "") for start, end in spared)
    starts = [stretch.start for stretch in stretches]
    return [each for each in found if not (at := bisect_right(starts, each.start)) or stretches[at - 1].end < each.end]


def _merged(found: Iterable[Found]) -> list[Found]:
    """Those that touch become one, under the rule of the first."""
    merged: list[Found] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if merged and each.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(each.end, merged[-1].end))
        elif each.start < each.end:
            merged.append(each)
    return merged
