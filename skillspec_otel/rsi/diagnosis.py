"""Finds the `in` component that best explains missed targets or repeated work, and writes a spec for it.

A component is compared with its absence, and a version with the others, but only among runs whose `out` dependencies
are the same. So a skill that shipped together with a model upgrade is blamed for nothing that the model might explain.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.kinds import CASE, MODEL, PROMPT, REQUIREMENT, SKILL
from skillspec_otel.model.text import counted
from skillspec_otel.rsi.improvement import Hold, Improve, ImprovementSpec, Issue, Predict, Proposal
from skillspec_otel.rsi.observations import REPEATED_WORK, Component, Observation, name_of, observe_all
from skillspec_otel.rsi.stats import Array, Effect, effect_within, np
from skillspec_otel.rsi.trace import Renames, Trace

_FALSE_ALARMS = 0.01  # over all the comparisons that one call makes
_FEWEST_RUNS = 5
_INSTRUCTIONS = (SKILL, PROMPT)
_RUNS_CITED = 3
_TOLERANCE = 0.1  # of a metric's scale


class _Suspect(NamedTuple):
    runs: list[Observation]
    component: Component
    version: str | None
    """None if its mere presence is suspected."""
    metric: str
    weight: float
    rows: Array
    """Whether each run takes part."""
    strata: Array
    feature: Array
    outcome: Array
    effect: Effect

    def besides(self, other: Array) -> Effect | None:
        """What is left of the effect once another feature is allowed for."""
        return effect_within(*(column[self.rows] for column in (self.strata, self.feature, self.outcome, other)))


def propose(traces: Iterable[Trace], *, renames: Renames | None = None) -> ImprovementSpec:
    """Raises NotFoundError when the evidence is too thin. It finds an association; `compare` tests the cause."""
    return diagnose(observe_all(traces, renames).runs)


def diagnose(observations: list[Observation]) -> ImprovementSpec:
    by_boundary: dict[str, list[Observation]] = {}
    for run in observations:
        by_boundary.setdefault(run.boundary, []).append(run)
    by_boundary.pop("", None)  # labels mean nothing without a boundary
    tested = [suspect for runs in by_boundary.values() for suspect in _suspects(runs)]
    unlikely = [suspect for suspect in tested if suspect.effect.p * len(tested) < _FALSE_ALARMS]
    if guilty := [suspect for suspect in unlikely if not _is_explained_away(suspect)]:
        return _spec(_likeliest(guilty), len(tested))
    if tested:
        reason = f"none of {counted(len(tested), 'comparison')} stands out from chance and from `out` dependencies"
    else:
        reason = f"no `in` component under a boundary varies among {2 * _FEWEST_RUNS} runs with like dependencies"
    advice = "Record more scored runs, with and without a component, or with two versions of it, on the same model"
    raise NotFoundError(counted(len(observations), "run"), f"the evidence is too thin: {reason}", advice)


def _strata(runs: list[Observation]) -> Array:
    """A number for each combination of models and of the versions of other `out` or unlabeled dependencies."""
    versions: dict[Component, Counter[str]] = {}
    for run in runs:
        for component, version in run.versions.items():
            if component.scope != "in" and component.kind != MODEL:
                versions.setdefault(component, Counter())[version] += 1
    # Leaves out what is new in nearly every run, such as a requirement versioned by the task's hash.
    changing = {c for c, seen in versions.items() if 1 < len(seen) <= seen.total() / _FEWEST_RUNS}
    tasks = Counter(run.task_id for run in runs)
    by_task = len(tasks) <= len(runs) / 4
    kinds_of_task = {
        c for c, seen in versions.items() if c.kind in (REQUIREMENT, CASE) and seen.total() >= _FEWEST_RUNS
    }
    numbers: dict[object, int] = {}
    keys = (
        (
            run.models,
            by_task and run.task_id,
            frozenset((c, c in changing and v) for c, v in run.versions.items() if c in changing or c in kinds_of_task),
        )
        for run in runs
    )
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _features(runs: list[Observation]) -> Iterator[tuple[Component, str | None, Array, Array]]:
    """Each component's presence, among all runs, and each of its versions, among the runs that have it."""
    holders: dict[Component, dict[str, list[int]]] = {}
    for index, run in enumerate(runs):
        for component, version in run.versions.items():
            holders.setdefault(component, {}).setdefault(version, []).append(index)
    disputed = {(component.kind, component.id) for component in holders if component.scope != "in"}
    for component, by_version in sorted(holders.items()):
        if (component.kind, component.id) in disputed or sum(map(len, by_version.values())) < _FEWEST_RUNS:
            continue
        present = np.zeros(len(runs))
        present[[index for indexes in by_version.values() for index in indexes]] = 1
        yield component, None, np.ones(len(runs)), present
        for version, indexes in sorted(by_version.items()) if len(by_version) > 1 else ():
            if version and len(indexes) >= _FEWEST_RUNS:
                has_version = np.zeros(len(runs))
                has_version[indexes] = 1
                yield component, version, present, has_version


def _suspects(runs: list[Observation]) -> Iterator[_Suspect]:
    strata = _strata(runs)
    weights = {metric: measure.weight for run in runs for metric, measure in run.measures.items()} | {REPEATED_WORK: 0}
    gaps = {
        m: np.array([measure.gap if (measure := run.measure(m)) else np.nan for run in runs]) for m in sorted(weights)
    }
    for component, version, eligible, feature in _features(runs):
        for metric, outcome in gaps.items():
            if metric == REPEATED_WORK and version is None:
                # A longer run has both more tools and more repeats, and what is absent cannot repeat.
                if component.kind not in _INSTRUCTIONS:
                    continue
                outcome = outcome - [run.repeats.get(component.id, 0) for run in runs]
            rows = (eligible > 0) & ~np.isnan(outcome)
            if (
                rows.any()
                and np.ptp(outcome[rows])
                and (effect := effect_within(strata[rows], feature[rows], outcome[rows]))
            ):
                yield _Suspect(
                    runs, component, version, metric, weights[metric], rows, strata, feature, outcome, effect
                )


def _is_explained_away(suspect: _Suspect) -> bool:
    """Whether the harm really goes with an `out` tool or service that only some runs use."""
    users = Counter(component for run in suspect.runs for component in run.versions if component.scope != "in")
    for other, count in users.items():
        if _FEWEST_RUNS <= count <= len(suspect.runs) - _FEWEST_RUNS:
            rest = suspect.besides(np.array([float(other in run.versions) for run in suspect.runs]))
            if rest and rest.p > _FALSE_ALARMS and rest.estimate.value < suspect.effect.estimate.value / 2:
                return True
    return False


def _likeliest(guilty: list[_Suspect]) -> _Suspect:
    top = max(guilty, key=lambda suspect: (suspect.weight, suspect.effect.t))
    if top.component.kind in _INSTRUCTIONS:
        return top
    # A skill that forces a tool call makes both look guilty. Blame the tool only if it does harm of its own.
    rivals = [s for s in guilty if s.component.kind in _INSTRUCTIONS and s.metric == top.metric and s.runs is top.runs]
    for rival in sorted(rivals, key=lambda suspect: -suspect.effect.t):
        own = top.besides(rival.feature)
        if own is None or own.p > _FALSE_ALARMS:
            return rival
    return top


def _spec(suspect: _Suspect, comparisons: int) -> ImprovementSpec:
    component, metric, (effect, low, high) = suspect.component, suspect.metric, suspect.effect.estimate
    taking_part = [(run, has) for run, row, has in zip(suspect.runs, suspect.rows, suspect.feature, strict=True) if row]
    affected = sorted((run for run, has in taking_part if has), key=lambda run: -_gap(run, metric))
    spared = sorted((run for run, has in taking_part if not has), key=lambda run: _gap(run, metric))
    version = suspect.version or Counter(run.versions[component] for run in affected).most_common(1)[0][0]
    cited = [run for run in affected if run.versions[component] == version][:_RUNS_CITED]
    items = [f"{run.id}/{run.first_items[component]}" for run in cited]
    name = name_of(component.id, version)
    others = "its other versions" if suspect.version else "it absent"
    if suspect.version:
        change = (
            f"Find what sets {name} apart from {name_of(component.id, spared[0].versions[component])}, and remove it."
        )
    else:
        change = f"Change {name} so that it causes less of this, or use it only for the tasks that need it."
    held = sorted({other for run in suspect.runs for other in run.measures} - {metric})
    return ImprovementSpec(
        boundary=cited[0].boundary,
        issue=Issue(
            summary=f"With {name}, {metric} is {effect:.3g} further from its target than with {others}, among runs "
            "that share their models and other out-of-scope dependencies. This is an association, not yet a cause.",
            sources=items + _scores(cited + spared[:1], metric),
            evidence={
                "runs_with": len(affected),
                "runs_without": len(spared),
                "effect": float(f"{effect:.4g}"),
                "interval_95": [float(f"{edge:.4g}") for edge in (low, high)],
                "comparisons_made": comparisons,
                "corrected_p": float(f"{suspect.effect.p * comparisons:.2g}"),
            },
        ),
        proposal=Proposal(
            component=component.id, kind=component.kind, version=version or None, change=change, sources=items
        ),
        predict=Predict(
            improve=[Improve(metric=metric)],
            hold=[Hold(metric=other, tolerance=_tolerance(suspect.runs, other)) for other in held],
            requirements=sorted(
                {c.id for c in cited[0].versions if c.kind == REQUIREMENT and all(c in r.versions for r in affected)}
            ),
            sources=[source for each in [metric, *held] for source in _scores(cited[:1], each)] or items[:1],
        ),
    )


def _gap(run: Observation, metric: str) -> float:
    return measure.gap if (measure := run.measure(metric)) else 0


def _scores(runs: list[Observation], metric: str) -> list[str]:
    return [f"{run.id}/{measure.item_id}" for run in runs if (measure := run.measure(metric)) and measure.item_id]


def _tolerance(runs: list[Observation], metric: str) -> float:
    sizes = [max(abs(measure.target), abs(measure.value)) for run in runs if (measure := run.measures.get(metric))]
    return float(f"{_TOLERANCE * float(np.mean(sizes)):.2g}")
