"""Whether a task that was masked can still be put to the aligner in its place."""

import re
from hashlib import sha256

from skillspec_otel.model.records import DECISION, Records, fields_of
from skillspec_otel.wire.credentials.finding import Found
from skillspec_otel.wire.text_masking import as_bytes

# The aligner reads these in a task, in any case. Masking one word of them can turn a `fail` into a `pass`.
PHRASES_OF_THE_ALIGNER = ("tracked background", "background process", "in the background", "as background")

_PHRASE_STARTS = re.compile(f"(?=({'|'.join(PHRASES_OF_THE_ALIGNER)}))".encode(), re.IGNORECASE)
_SPACE = re.compile(rb"\s")
_KEY_BLOCK_RULE = "private-key"
_MASKED_HASH = re.compile(rb'("input_sha256"\s*:\s*)"\[MASKED\]"')


def tasks_in(events: Records) -> list[str]:
    """A sound decision has one."""
    data = (fields_of(DECISION, event).get("data") for event in events if b'"input"' in event)
    return [each["input"] for each in data if type(each) is dict and type(each.get("input")) is str]


def masking_spares_the_verdict(task: bytes, masked: list[Found]) -> bool:
    if any(_SPACE.search(task, start, end) and rule != _KEY_BLOCK_RULE for start, end, rule in masked):
        return False  # words were masked, not a secret, and a rule may have matched on them
    is_masked = bytearray(len(task))
    for start, end, _ in masked:
        is_masked[start:end] = b"\1" * (end - start)
    return not any(any(is_masked[slice(*found.span(1))]) for found in _PHRASE_STARTS.finditer(task))


def with_hash_of_masked_task(events: Records) -> list[bytes]:
    """The decision as if it had been made on the masked text, which the aligner can then replay."""
    task_hash = sha256(as_bytes("".join(tasks_in(events)))).hexdigest()
    return [_MASKED_HASH.sub(rb'\1"sha256:%b"' % task_hash.encode(), event) for event in events]
