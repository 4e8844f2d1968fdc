"""Compares a candidate with its baseline: as the test of a spec's prediction or, with no spec, on every metric."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.text import counted, first_few, rounded
from skillspec_otel.rsi import claims, likeness
from skillspec_otel.rsi.claims import FEWEST_TASKS, Claim, Outcome
from skillspec_otel.rsi.improvement import Hold, Improve, ImprovementSpec
from skillspec_otel.rsi.likeness import Sides
from skillspec_otel.rsi.measures import CRASHED, advice_on_bound, metrics_to_show
from skillspec_otel.rsi.observations import (
    Observation,
    check_are_measured,
    fill_in_model_versions,
    notes_on_unknown_repeats,
    notes_on_unused,
    observe_all,
)
from skillspec_otel.rsi.trace import Bounds, Renames, Trace
from skillspec_otel.system.workers import Workers

_GRAVEST_FIRST: tuple[Outcome, ...] = ("rejected", "inconclusive", "supported")


class Comparison(Struct):
    outcome: Outcome | None
    """None with no spec."""
    tasks: int
    """How many were matched. With no spec it may be 0, and then the means of the two sides are compared."""
    claims: list[Claim]
    notes: list[str]


def compare(
    baseline: Iterable[Trace],
    candidate: Iterable[Trace],
    spec: ImprovementSpec | None = None,
    *,
    renames: Renames | None = None,
    bounds: Bounds | None = None,
    workers: Workers | int = 1,
) -> Comparison:
    """With a spec, it raises InputError if anything but the harness differs between the two sides."""
    before, after = (
        observe_all(traces, renames, _with_those_of(spec, bounds), workers) for traces in (baseline, candidate)
    )
    notes = [f"The baseline: {note}" for note in before.notes] + [f"The candidate: {note}" for note in after.notes]
    runs = before.runs + after.runs
    check_are_measured(bounds or (), runs)
    notes += notes_on_unused(renames, runs)
    # One side may name no version at all, as when it streams every call.
    return _compare((before.runs, after.runs), spec, notes + fill_in_model_versions(runs))


def compare_versions(
    traces: Iterable[Trace],
    spec: ImprovementSpec | None = None,
    *,
    versions: tuple[str, str] | None = None,
    renames: Renames | None = None,
    bounds: Bounds | None = None,
    workers: Workers | int = 1,
) -> Comparison:
    """`compare`, on one set of traces that is split by `harness_version`. `versions` names the baseline's first."""
    runs, notes = observe_all(traces, renames, _with_those_of(spec, bounds), workers)
    check_are_measured(bounds or (), runs)
    notes += notes_on_unused(renames, runs)
    by_version: dict[str, list[Observation]] = {}
    for run in sorted(runs, key=lambda run: run.time_ns or 0):
        if run.harness_version:
            by_version.setdefault(run.harness_version, []).append(run)
    old, new = _chosen_versions(by_version, versions, must_be_sure=spec is not None)
    sides = by_version[old], by_version[new]
    notes.append(f"The baseline is harness_version {old}, and the candidate is {new}.")
    if others := len(runs) - len(sides[0]) - len(sides[1]):
        notes.append(f"Left out {counted(others, 'run')} with another harness_version, or none.")
    return _compare(sides, spec, notes)


def _chosen_versions(
    by_version: dict[str, list[Observation]], named: tuple[str, str] | None, *, must_be_sure: bool
) -> tuple[str, str]:
    found = f"its runs have the harness_version {first_few(list(by_version))}"
    if len(by_version) < 2:
        problem = f"{found} alone" if by_version else "no run has a harness_version"
        raise InputError("the input", problem, "Give a second path, or record with Recorder(harness_version=...)")
    if named:
        if named[0] == named[1] or not by_version.keys() >= set(named):
            raise InputError("the input", found, "Name two of those in --versions")
        return named
    old, new, *more = by_version
    # With the sides the wrong way round, a good candidate would be rejected.
    if more or (must_be_sure and (by_version[old][-1].time_ns or 0) >= (by_version[new][0].time_ns or 0)):
        problem = found if more else f"{found}, and their times do not show which came first"
        raise InputError("the input", problem, "Say which is the baseline and which the candidate: --versions OLD NEW")
    return old, new


def _goals(spec: ImprovementSpec) -> list[Improve | Hold]:
    return [*spec.predict.improve, *spec.predict.hold]


def _with_those_of(spec: ImprovementSpec | None, bounds: Bounds | None) -> Bounds:
    return {**{goal.metric: goal.bound for goal in (_goals(spec) if spec else ()) if goal.bound}, **(bounds or {})}


def _compare(sides: Sides, spec: ImprovementSpec | None, notes: list[str]) -> Comparison:
    by_task: dict[str, Sides] = {}
    for side, runs in enumerate(sides):
        for run in (run for run in runs if run.task_id):
            by_task.setdefault(str(run.task_id), ([], []))[side].append(run)
    matched = {task: by_task[task] for task in sorted(by_task) if all(by_task[task])}
    result = _tabulate(sides, matched) if spec is None else _test(matched, spec)
    if result.tasks:
        if unnamed := sum(not run.task_id for runs in sides for run in runs):
            result.notes.append(f"Left out {counted(unnamed, 'run')} with no task_id.")
        if unmatched := len(by_task) - len(matched):
            result.notes.append(f"Left out {counted(unmatched, 'task')} that only one side ran.")
    result.notes = [*notes, *result.notes, *_notes_on_bounds(result.claims, sides[1])]
    return result


def _runs_of(matched: dict[str, Sides]) -> Sides:
    return [run for old, _ in matched.values() for run in old], [run for _, new in matched.values() for run in new]


def _test(matched: dict[str, Sides], spec: ImprovementSpec) -> Comparison:
    if not spec.predict.improve:
        raise InputError("the spec", "it names no metric that should improve", "Add one under predict.improve")
    if not matched:
        raise InputError("the two sides", "they share no task_id", "Run both on the same tasks: recorder.run(task=...)")
    sides, metrics, tasks = _runs_of(matched), [goal.metric for goal in _goals(spec)], matched.values()
    likeness.refuse_unlike_scoring(sides, matched, metrics)
    likeness.refuse_unlike_dependencies(sides, matched, spec.proposal.kind)
    results = [claims.tested(goal.metric, "improve", goal.by, tasks) for goal in spec.predict.improve]
    results += [claims.tested(hold.metric, "hold", hold.tolerance, tasks) for hold in spec.predict.hold]
    if CRASHED not in metrics and any(run.has_crashed for runs in sides for run in runs):
        results.append(claims.on_crashes(tasks))
    gravest = next(outcome for outcome in _GRAVEST_FIRST if any(claim.outcome == outcome for claim in results))
    return Comparison(gravest, len(matched), results, list(_notes_beside_the_spec(sides, matched, spec)))


def _tabulate(sides: Sides, matched: dict[str, Sides]) -> Comparison:
    """Two stretches of live traffic share few tasks, and matching would throw most of their runs away."""
    paired = _runs_of(matched)
    if len(matched) >= FEWEST_TASKS and 2 * min(map(len, paired)) >= min(map(len, sides)):
        sides = paired
    else:
        matched = {}
    metrics = metrics_to_show(run.measures for runs in sides for run in runs)
    likeness.refuse_unlike_scoring(sides, matched, metrics)
    notes = likeness.notes_on_dependencies(sides) + notes_on_unknown_repeats(sides[0] + sides[1])
    if matched:
        return Comparison(None, len(matched), [claims.difference_by_task(m, matched.values()) for m in metrics], notes)
    notes.append("Too few tasks match by task_id, so the means are compared. One side may have had easier tasks.")
    return Comparison(None, 0, [claims.difference_of_means(metric, sides) for metric in metrics], notes)


def _notes_beside_the_spec(sides: Sides, matched: dict[str, Sides], spec: ImprovementSpec) -> Iterator[str]:
    name = spec.proposal.component
    old, new = ({v for run in runs for c, v in run.versions.items() if c.id == name} for runs in sides)
    if old == new:
        how = "has the same version on both sides" if old else "is in no run of either side"
        yield f"The spec would change {name}, which {how}."
    boundary = sides[0][0].boundary
    if spec.boundary not in (None, boundary):
        yield f"The spec was written under the boundary {spec.boundary}, and these runs are under {boundary or 'none'}."
    claimed = {CRASHED, *(goal.metric for goal in _goals(spec))}
    for metric in metrics_to_show(run.measures for runs in sides for run in runs):
        if metric not in claimed and (other := claims.difference_by_task(metric, matched.values())).reason == "worse":
            change = f"from {rounded(other.baseline or 0)} to {rounded(other.candidate or 0)}"
            change = f"it misses its target by {rounded(-(other.gain or 0))} more" if other.by_misses else change
            yield f"The spec does not hold {metric}, which got worse: {change}."


def _notes_on_bounds(results: list[Claim], runs: list[Observation]) -> Iterator[str]:
    for claim in (claim for claim in results if claim.by_misses or (claim.high or 0) < 0):
        measure = next(run.measures[claim.metric] for run in runs if claim.metric in run.measures)
        if claim.by_misses:
            yield (
                f"The mean of {claim.metric} and its misses of the {measure.bound} did not move the same way, "
                "so its gain counts only the misses."
            )
        elif advice := advice_on_bound(claim.metric, measure):
            yield advice
