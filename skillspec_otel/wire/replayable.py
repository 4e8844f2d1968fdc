"""Whether a task that was masked can still be put to the aligner in its place."""

from __future__ import annotations

import re

# The aligner reads these in a task, in any case. Masking one word of them can turn a `fail` into a `pass`.
PHRASES_OF_THE_ALIGNER = ("tracked background", "background process", "in the background", "as background")

_PHRASE_STARTS = re.compile(f"(?=({'|'.join(PHRASES_OF_THE_ALIGNER)}))".encode(), re.IGNORECASE)
_SPACE = re.compile(rb"\s")
_KEY_BLOCK = b"-----BEGIN "


def masking_spares_the_verdict(task: bytes, masked: list[tuple[int, int]]) -> bool:
    """`masked` gives the start and the end of each stretch of the task that is masked."""
    if any(_SPACE.search(task, start, end) and not task.startswith(_KEY_BLOCK, start) for start, end in masked):
        return False  # words were masked, not a secret, and a rule may have matched on them
    is_masked = bytearray(len(task))
    for start, end in masked:
        is_masked[start:end] = b"\1" * (end - start)
    return not any(any(is_masked[slice(*found.span(1))]) for found in _PHRASE_STARTS.finditer(task))
