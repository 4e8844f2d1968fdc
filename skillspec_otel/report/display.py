"""The one place that masks for display. A run on disk is unmasked, and what we print or log travels far."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from skillspec_otel.model.errors import InputError, SkillSpecOtelError
from skillspec_otel.model.records import RSI, STREAMS
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.receipt import read_receipt
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.text_masking import PATTERN_RULE, TextMasker

# Programs go by these fields of a result, and no text of a user's stands in them.
_OUR_OWN_WORDS = frozenset(
    [
        "status",
        "verdict",
        "reason",
        "kind",
        "problem_kinds",
        "outcome",
        "tone",
        "masked_by",
        "key",
        "trace_id",
        "time",
        "forbids",
        "by",
        "trend",
        "outcomes",
    ]
)


_policy = Policy()
_text_masker = TextMasker(_policy)


def mask_also(policy: Policy) -> None:
    """From now on, in all that this process shows."""
    global _policy, _text_masker
    _policy |= Policy(patterns=policy.patterns, keep=policy.keep)
    _text_masker = TextMasker(_policy)


def with_masks_noted(run: RecordedRun) -> RecordedRun:
    """The run as it is. What its Recorder masked is masked from now on."""
    if not set(run.mask) <= set(_policy.patterns):
        mask_also(Policy(patterns=run.mask))
    return run


def note_masks_of(results: list[RunResult]) -> None:
    """As `with_masks_noted`, for runs that were exported. Their paths may hold what was masked in them."""
    for result in results:
        if result.path and (result.status == "failed" or PATTERN_RULE in result.masked_by):
            with suppress(OSError, InputError):
                receipt = read_receipt(list_folder(result.path))
                if receipt and not set(receipt.mask) <= set(_policy.patterns):
                    mask_also(Policy(patterns=receipt.mask))


def masked_text(text: str) -> str:
    return _text_masker.masked(text)


def masked_json(value: Any) -> Any:
    """For a result that has been turned into built-in types."""
    if isinstance(value, str):
        return masked_text(value)
    if isinstance(value, list | tuple):
        return list(map(masked_json, value))
    if isinstance(value, dict):
        return {name: each if name in _OUR_OWN_WORDS else masked_json(each) for name, each in value.items()}
    return value


def masked_error(error: SkillSpecOtelError) -> SkillSpecOtelError:
    """A path or an id can hold a credential too."""
    return type(error)(*map(masked_text, error.args))


def masked_run(run: RecordedRun) -> RecordedRun:
    with_masks_noted(run)
    # One masker for all streams, the decision first: if it masks the task, it masks the task's hash everywhere.
    masker = Masker(_policy | Policy(run.content))
    records = {stream: masker.stream(stream, run.records[stream]) for stream in STREAMS if stream in run.records}
    return replace(run, run_id=masker.text(run.run_id), records=records, late=masker.records(RSI, run.late))


def masked_result[Result: msgspec.Struct](result: Result) -> Result:
    """What needs no masking is not copied, since a result can be most of the process's memory."""

    def masked(value: Any) -> Any:
        if isinstance(value, str):
            return masked_text(value)
        if isinstance(value, SkillSpecOtelError):
            return masked_error(value)
        new = value
        if isinstance(value, list):
            new = list(map(masked_member, value))
        elif isinstance(value, dict):
            new = {name: each if name in _OUR_OWN_WORDS else masked(each) for name, each in value.items()}
        elif isinstance(value, msgspec.Struct):
            own = {name: masked(each) for name, each in asdict(value).items() if each and name not in _OUR_OWN_WORDS}
            new = replace(value, **own)
        return value if new == value else new

    def masked_member(value: Any) -> Any:
        is_frozen = isinstance(value, str) or (isinstance(value, msgspec.Struct) and value.__struct_config__.frozen)
        return remembered(value) if is_frozen else masked(value)

    remembered = lru_cache(maxsize=4096, typed=True)(masked)
    masked_copy: Result = masked(result)
    return masked_copy
