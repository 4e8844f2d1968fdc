"""Tests a spec's prediction: a candidate against its baseline, task by task."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import fmean
from typing import Literal

from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.kinds import CASE, MODEL, REQUIREMENT
from skillspec_otel.model.text import counted
from skillspec_otel.rsi.improvement import ImprovementSpec
from skillspec_otel.rsi.observations import Observation, fill_in_model_versions, observe_all
from skillspec_otel.rsi.stats import mean_of
from skillspec_otel.rsi.trace import METRIC_VERSION, Renames, Trace

Outcome = Literal["supported", "rejected", "inconclusive"]
_Tasks = dict[str, list[Observation]]

_FEWEST_TASKS = 6  # fewer could all come out one way by chance more often than 1 time in 40
_MOST_UNSCORED = 0.05


class Claim(Struct, kw_only=True):
    metric: str
    predicted: Literal["improve", "hold"]
    outcome: Outcome = "inconclusive"
    reason: str = ""
    tasks: int
    baseline: float | None = None
    candidate: float | None = None
    gain: float | None = None
    """How much nearer to the target the candidate is, with its 95% interval."""
    low: float | None = None
    high: float | None = None


class Comparison(Struct):
    outcome: Outcome
    tasks: int
    claims: list[Claim]
    notes: list[str]


def compare(
    baseline: Iterable[Trace], candidate: Iterable[Trace], spec: ImprovementSpec, *, renames: Renames | None = None
) -> Comparison:
    """Raises InputError if anything but the harness differs between the two sides."""
    if not spec.predict.improve:
        raise InputError("the spec", "it names no metric that should improve", "Add one under predict.improve")
    (before, baseline_notes), (after, candidate_notes) = _by_task(baseline, renames), _by_task(candidate, renames)
    notes = [f"The baseline: {note}" for note in baseline_notes] + [
        f"The candidate: {note}" for note in candidate_notes
    ]
    tasks = sorted(before.keys() & after.keys())
    if not tasks:
        raise InputError("the two sides", "they share no task_id", "Run both on the same tasks: recorder.run(task=...)")
    # One side may name no version at all, as when it streams every call.
    notes += fill_in_model_versions([run for side in (before, after) for runs in side.values() for run in runs])
    _refuse_unlike(before, after, tasks, spec)

    pairs = [(before[task], after[task]) for task in tasks]
    claims = [_claim(goal.metric, "improve", goal.by, pairs) for goal in spec.predict.improve]
    claims += [_claim(hold.metric, "hold", hold.tolerance, pairs) for hold in spec.predict.hold]
    outcomes = {claim.outcome for claim in claims}
    if unmatched := len(before.keys() ^ after.keys()):
        notes.append(f"Left out {counted(unmatched, 'task')} that only one side ran.")
    gravest: Outcome = (
        "rejected" if "rejected" in outcomes else "inconclusive" if "inconclusive" in outcomes else "supported"
    )
    return Comparison(gravest, len(tasks), claims, notes)


def _by_task(traces: Iterable[Trace], renames: Renames | None) -> tuple[_Tasks, list[str]]:
    """The runs of each task, and notes on those that were left out."""
    (runs, notes), tasks = observe_all(traces, renames), _Tasks()
    for run in runs:
        if run.task_id:
            tasks.setdefault(run.task_id, []).append(run)
    if unnamed := sum(not run.task_id for run in runs):
        notes.append(f"Left out {counted(unnamed, 'run')} with no task_id.")
    return tasks, notes


def _refuse_unlike(before: _Tasks, after: _Tasks, tasks: list[str], spec: ImprovementSpec) -> None:
    metrics = [goal.metric for goal in spec.predict.improve] + [hold.metric for hold in spec.predict.hold]
    by_mapping = "Use the same on both sides or, if they do mean the same, add --map OLD=NEW"
    whole = [[run for task in tasks for run in side[task]] for side in (before, after)]
    _refuse_if_unlike("the two sides", "boundaries", [{run.boundary for run in runs} for runs in whole], by_mapping)
    names = [{name for run in runs for name in run.measures} for runs in whole]
    for metric in metrics:
        versions = [{name for name in side if _family(name) == _family(metric)} for side in names]
        if all(versions):
            _refuse_if_unlike("the two sides", "evaluator versions", versions, by_mapping)
    for task in tasks:
        sides, place = (before[task], after[task]), f"task {task}"
        for what, kind in ("models", MODEL), ("evaluator versions", CASE), ("requirements", REQUIREMENT):
            if kind != spec.proposal.kind:
                used = [{run.of_kind(kind) for run in runs} - {""} for runs in sides]
                _refuse_if_unlike(place, what, used, "Run both sides with the same")
        for metric in metrics:
            targets = [{f"{run.measures[metric].target:g}" for run in runs if metric in run.measures} for runs in sides]
            if all(targets):
                _refuse_if_unlike(place, f"targets of {metric}", targets, "Give a changed metric a new version")


def _family(metric: str) -> str:
    return METRIC_VERSION.sub("", metric)


def _refuse_if_unlike(place: str, what: str, sides: list[set[str]], advice: str) -> None:
    if sides[0] != sides[1]:
        old, new = ("; ".join(sorted(side)) or "none" for side in sides)
        raise InputError(place, f"the {what} differ: {old} in the baseline, {new} in the candidate", advice)


def _claim(
    metric: str,
    predicted: Literal["improve", "hold"],
    amount: float,
    pairs: list[tuple[list[Observation], list[Observation]]],
) -> Claim:
    measures = [[[measure for run in runs if (measure := run.measure(metric))] for runs in pair] for pair in pairs]
    scored = [(old, new) for old, new in measures if old and new]
    claim = Claim(metric=metric, predicted=predicted, tasks=len(scored))
    gains = [fmean(m.gap for m in old) - fmean(m.gap for m in new) for old, new in scored]
    if scored:
        claim.baseline, claim.candidate = (
            fmean(fmean(m.value for m in pair[side]) for pair in scored) for side in (0, 1)
        )
        claim.gain, claim.low, claim.high = mean_of(gains)
    if len(scored) < _FEWEST_TASKS or claim.low is None or claim.high is None:
        claim.reason = f"it is measured on both sides of only {counted(len(scored), 'task')}; it takes {_FEWEST_TASKS}"
    elif claim.high < 0:
        claim.outcome, claim.reason = "rejected", "it got worse"
    elif predicted == "improve" and claim.high <= amount:
        claim.outcome, claim.reason = "rejected", f"it did not gain more than {amount:g}"
    elif (unscored := sum(bool(old) and not new for old, new in measures)) > _MOST_UNSCORED * len(scored):
        # The runs that crashed before they were scored may be the worst.
        claim.reason = f"the candidate has no score on {counted(unscored, 'task')} where the baseline has"
    elif predicted == "improve":
        is_clear = claim.low > amount and sum(gain > 0 for gain in gains) >= _FEWEST_TASKS
        claim.outcome, claim.reason = (
            ("supported", "it improved") if is_clear else ("inconclusive", "the gain may be chance")
        )
    elif claim.low >= -amount:
        claim.outcome, claim.reason = "supported", "it held"
    else:
        claim.reason = f"a loss of more than {amount:g} is not ruled out; run more tasks"
    return claim
