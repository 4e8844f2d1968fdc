"""Evaluation items, as the Recorder, `evaluate` and `align --publish` write them."""

import os
from math import isfinite
from typing import Literal, SupportsFloat, get_args

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import Fields
from skillspec_otel.model.times import format_time

EVALUATION = "evaluation"
SCORE = "harness_rsi.evaluation"
SCOPE = "harness_rsi.scope"
VERDICT_METRIC = "skillspec.alignment/v1"
PUBLISHED = "published"
"""In a published verdict: when it was published. Its `time` is the run's end."""

Bound = Literal["ceiling", "floor"]
"""A target that is met by any value up to it, or from it upwards. A target with no bound is missed on either side."""
BOUNDS: tuple[Bound, ...] = get_args(Bound)


def score(
    name: str,
    value: SupportsFloat,
    target: SupportsFloat,
    weight: SupportsFloat | None = None,
    bound: str | None = None,
) -> Fields:
    if not isinstance(name, str) or not name.strip():
        raise InputError("the score", "it has no name", "Give it a versioned one, such as task_correctness/v1")
    fields: Fields = {"name": name}
    numbers = {"value": value, "target": target} | ({} if weight is None else {"weight": weight})
    for field, number in numbers.items():
        if not hasattr(number, "__float__") or not isfinite(number):
            raise InputError(f"score {name}", f"its {field} is not a finite number", "Leave out what was not measured")
        fields[field] = int(number) if isinstance(number, int) else float(number)
    if fields.get("weight", 1) <= 0:
        raise InputError(f"score {name}", "its weight is not above 0", "Leave it out for the default of 1")
    if bound not in (None, *BOUNDS):
        raise InputError(f"score {name}", f"its bound is {bound!r}", "Write ceiling or floor, or leave it out")
    return fields | ({"bound": bound} if bound else {})


def is_verdict(item: Fields) -> bool:
    scored = item.get(SCORE)
    return type(scored) is dict and scored.get("name") == VERDICT_METRIC


def new_late_id() -> str:
    return f"late-{os.urandom(8).hex()}"


def late_item(run_id: str, item_id: str, scored: Fields, time_ns: int, turn: str | None = None) -> Fields:
    parent = {"parent_id": turn} if turn else {}
    return {
        "trace_id": run_id,
        "item_id": item_id,
        **parent,
        "kind": EVALUATION,
        "time": format_time(time_ns),
        SCORE: scored,
    }
