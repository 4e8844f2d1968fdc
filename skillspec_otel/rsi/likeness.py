"""Refuses to compare two sides that differ in anything but the harness."""

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.kinds import CASE, MODEL, REQUIREMENT
from skillspec_otel.model.text import first_few
from skillspec_otel.rsi.measures import SURE_DIGITS
from skillspec_otel.rsi.observations import Observation
from skillspec_otel.rsi.trace import METRIC_VERSION

type Sides = tuple[list[Observation], list[Observation]]
"""Runs of the baseline, and of the candidate."""

_DEPENDENCIES = {MODEL: "models", CASE: "evaluator versions", REQUIREMENT: "requirements"}
_BOTH = "the two sides"
_BY_MAPPING = "Use the same on both sides or, if they do mean the same, add --map OLD=NEW"


def refuse_unlike_scoring(sides: Sides, by_task: dict[str, Sides], metrics: list[str]) -> None:
    _refuse_if_unlike(_BOTH, "boundaries", [{run.boundary for run in runs} for runs in sides], _BY_MAPPING)
    names = [{name for run in runs for name in run.measures} for runs in sides]
    for metric in metrics:
        versions = [{name for name in side if _family(name) == _family(metric)} for side in names]
        if all(versions):
            _refuse_if_unlike(_BOTH, "evaluator versions", versions, _BY_MAPPING)
        for place, pair in ({f"task {task}": pair for task, pair in by_task.items()} or {_BOTH: sides}).items():
            old, new = ({(m.target, m.bound) for run in runs if (m := run.measures.get(metric))} for runs in pair)
            if old and new and old != new:
                targets = [
                    {f"{bound or 'exactly'} {target:.{SURE_DIGITS}g}" for target, bound in side} for side in (old, new)
                ]
                advice = "Give a changed metric a new version, or state its bound with --ceiling or --floor"
                _refuse_if_unlike(place, f"targets of {metric}", targets, advice)


def refuse_unlike_dependencies(sides: Sides, by_task: dict[str, Sides], changed_kind: str | None) -> None:
    """A run that crashed, or whose model failed, may have stopped short or used a fallback. That is its outcome."""
    advice = "Run both sides with the same"
    went_well = {task: [list(filter(_went_well, runs)) for runs in pair] for task, pair in by_task.items()}
    for kind in (kind for kind in _DEPENDENCIES if kind != changed_kind):
        for task, pair in went_well.items():
            if all(pair):
                _refuse_if_unlike(f"task {task}", _DEPENDENCIES[kind], [_used(runs, kind) for runs in pair], advice)
        old, new = (_used(runs, kind) for runs in sides)  # every run of a side may have gone wrong
        if old and new and old.isdisjoint(new):
            _refuse_if_unlike(_BOTH, _DEPENDENCIES[kind], [old, new], advice)


def notes_on_dependencies(sides: Sides) -> list[str]:
    used = {what: [_used(runs, kind) for runs in sides] for kind, what in _DEPENDENCIES.items()}
    return [f"Besides the harness, {_difference(what, pair)}." for what, pair in used.items() if pair[0] != pair[1]]


def _went_well(run: Observation) -> bool:
    return not run.has_crashed and not any(call.component.kind == MODEL for call in run.failures)


def _used(runs: list[Observation], kind: str) -> set[str]:
    return {run.of_kind(kind) for run in runs} - {""}


def _family(metric: str) -> str:
    return METRIC_VERSION.sub("", metric)


def _difference(what: str, sides: list[set[str]]) -> str:
    old, new = (first_few(sorted(side)) or "none" for side in sides)
    return f"the {what} differ: {old} in the baseline, {new} in the candidate"


def _refuse_if_unlike(place: str, what: str, sides: list[set[str]], advice: str) -> None:
    if sides[0] != sides[1]:
        raise InputError(place, _difference(what, sides), advice)
