"""Finds the `in` component whose presence or version best explains a missed target, and writes a spec for it.

A component is compared with its absence, and a version with the others, but only among runs whose `out` dependencies
are the same. So a skill that shipped together with a model upgrade is blamed for nothing that the model might explain.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from skillspec_otel.model.kinds import CASE, MODEL, REQUIREMENT
from skillspec_otel.rsi.changing_versions import FEWEST_RUNS
from skillspec_otel.rsi.drafting import FALSE_ALARMS, RUNS_CITED, cited_scores, gaps_of, prediction, size_of, weight_of
from skillspec_otel.rsi.improvement import ImprovementSpec, Issue, Proposal
from skillspec_otel.rsi.measures import CALL_KINDS, CRASHED, FAILED_CALLS, advice_on_bound
from skillspec_otel.rsi.observations import Component, Observation, name_of
from skillspec_otel.rsi.stats import Array, Effect, effect_within, np


class Suspect(NamedTuple):
    runs: list[Observation]
    component: Component
    version: str | None
    """None if its mere presence is suspected."""
    metric: str
    rows: Array
    """Whether each run takes part."""
    strata: Array
    feature: Array
    outcome: Array
    effect: Effect

    def besides(self, other: Array) -> Effect | None:
        """What is left of the effect once another feature is allowed for."""
        return effect_within(*(column[self.rows] for column in (self.strata, self.feature, self.outcome, other)))


def suspects(runs: list[Observation], metrics: list[str]) -> Iterator[Suspect]:
    """Every comparison that these runs allow, whatever its result."""
    strata = _strata(runs)
    gaps = {metric: gaps_of(runs, metric) for metric in metrics}
    for component, version, eligible, feature in _features(runs):
        for metric, outcome in gaps.items():
            rows = (eligible > 0) & ~np.isnan(outcome)
            if effect := effect_within(strata[rows], feature[rows], outcome[rows]):
                yield Suspect(runs, component, version, metric, rows, strata, feature, outcome, effect)


def spec_for_likeliest(tested: list[Suspect]) -> ImprovementSpec | None:
    unlikely = [suspect for suspect in tested if suspect.effect.p * len(tested) < FALSE_ALARMS]
    if guilty := [s for s in unlikely if not _goes_with_an_outside_call(s) and not _only_makes_more_calls(s)]:
        return _spec(max(guilty, key=lambda s: (weight_of(s.runs, s.metric), s.effect.t)), len(tested))
    return None


def _strata(runs: list[Observation]) -> Array:
    """A number for each combination of models and of the versions of other `out` or unlabeled dependencies."""
    versions: dict[Component, Counter[str]] = {}
    for run in runs:
        for component, version in run.versions.items():
            if component.scope != "in" and component.kind != MODEL:
                versions.setdefault(component, Counter())[version] += 1
    # Leaves out what is new in nearly every run, such as a requirement versioned by the task's hash.
    changing = {c for c, seen in versions.items() if 1 < len(seen) <= seen.total() / FEWEST_RUNS}
    tasks = Counter(run.task_id for run in runs)
    by_task = len(tasks) <= len(runs) / 4
    kinds_of_task = {c for c, seen in versions.items() if c.kind in (REQUIREMENT, CASE) and seen.total() >= FEWEST_RUNS}
    numbers: dict[object, int] = {}
    keys = (
        (
            run.models,
            by_task and run.task_id,
            frozenset((c, c in changing and v) for c, v in run.versions.items() if c in changing or c in kinds_of_task),
        )
        for run in runs
    )
    strata = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    # A run that crashed before it called a model shows no dependencies. It had those of the run before it.
    for earlier, index in pairwise(sorted(range(len(runs)), key=lambda index: runs[index].time_ns or 0)):
        if runs[index].has_crashed and not runs[index].models:
            strata[index] = strata[earlier]
    return strata


def _features(runs: list[Observation]) -> Iterator[tuple[Component, str | None, Array, Array]]:
    """Each component's presence, among all runs, and each of its versions, among the runs that have it.

    What the agent chose to use is an outcome: it is present on the tasks that needed it, which may be the hard ones.
    """
    holders: dict[Component, dict[str, list[int]]] = {}
    for index, run in enumerate(runs):
        for component, version in run.versions.items():
            holders.setdefault(component, {}).setdefault(version, []).append(index)
    disputed = {(component.kind, component.id) for component in holders if component.scope != "in"}
    for component, by_version in sorted(holders.items()):
        if (component.kind, component.id) in disputed or sum(map(len, by_version.values())) < FEWEST_RUNS:
            continue
        present = np.zeros(len(runs))
        users = [index for indexes in by_version.values() for index in indexes]
        present[users] = 1
        if sum(runs[index].chose(component) for index in users) < len(users) / 2:
            yield component, None, np.ones(len(runs)), present
        for version, indexes in sorted(by_version.items()) if len(by_version) > 1 else ():
            if version and len(indexes) >= FEWEST_RUNS:
                has_version = np.zeros(len(runs))
                has_version[indexes] = 1
                yield component, version, present, has_version


def _goes_with_an_outside_call(suspect: Suspect) -> bool:
    """Whether the harm really goes with an `out` tool or service that only some runs use."""
    users = Counter(component for run in suspect.runs for component in run.versions if component.scope != "in")
    for other, count in users.items():
        if FEWEST_RUNS <= count <= len(suspect.runs) - FEWEST_RUNS:
            is_used = np.array([other in run.versions for run in suspect.runs])
            if suspect.metric == CRASHED and suspect.outcome[is_used].mean() < suspect.outcome[~is_used].mean():
                continue  # the runs that crashed did not get that far
            rest = suspect.besides(is_used.astype(float))
            if rest and rest.p > FALSE_ALARMS and rest.estimate.value < suspect.effect.estimate.value / 2:
                return True
    return False


def _only_makes_more_calls(suspect: Suspect) -> bool:
    """More calls bring more failed calls, even if each is as likely to fail as before."""
    if suspect.metric != FAILED_CALLS:
        return False
    made = np.array([[run.calls.get(kind, 0) for kind in CALL_KINDS] for run in suspect.runs])
    failed = Counter(call.component.kind for run in suspect.runs for call in run.failures)
    usual_rates = np.array([failed[kind] for kind in CALL_KINDS]) / np.maximum(made.sum(axis=0), 1)
    excess = suspect.outcome - made @ usual_rates
    effect = effect_within(*(column[suspect.rows] for column in (suspect.strata, suspect.feature, excess)))
    return effect is None or effect.p > FALSE_ALARMS


def _doubts(affected: list[Observation], spared: list[Observation], metric: str) -> Iterator[str | None]:
    yield advice_on_bound(metric, affected[0].measures[metric])
    if times := [run.time_ns for run in affected if run.time_ns]:
        period = range(min(times), max(times))
        if not any(run.time_ns and run.time_ns in period for run in spared):
            yield "Those runs had a period to themselves, so the cause may be the time, as with a date in a prompt."


def _spec(suspect: Suspect, comparisons: int) -> ImprovementSpec:
    component, metric, effect = suspect.component, suspect.metric, suspect.effect.estimate.value
    taking_part = [(run, has) for run, row, has in zip(suspect.runs, suspect.rows, suspect.feature, strict=True) if row]
    affected = sorted((run for run, has in taking_part if has), key=lambda run: -run.measures[metric].gap)
    spared = sorted((run for run, has in taking_part if not has), key=lambda run: run.measures[metric].gap)
    version = suspect.version or Counter(run.versions[component] for run in affected).most_common(1)[0][0]
    cited = [run for run in affected if run.versions[component] == version][:RUNS_CITED]
    items = [f"{run.id}/{run.first_items[component]}" for run in cited]
    name = name_of(component.id, version)
    others = "its other versions" if suspect.version else "it absent"
    if suspect.version:
        change = (
            f"Find what sets {name} apart from {name_of(component.id, spared[0].versions[component])}, and remove it."
        )
    else:
        change = f"Change {name} so that it causes less of this, or use it only for the tasks that need it."
    return ImprovementSpec(
        boundary=cited[0].boundary,
        issue=Issue(
            summary=f"With {name}, {metric} is {effect:.3g} further from its target than with {others}, among runs "
            "that share their models and other out-of-scope dependencies. This is an association, not yet a cause."
            + "".join(f" {doubt}" for doubt in _doubts(affected, spared, metric) if doubt),
            sources=items + cited_scores(cited + spared[:1], metric),
            evidence={"runs_with": len(affected), "runs_without": len(spared), **size_of(suspect.effect, comparisons)},
        ),
        proposal=Proposal(
            component=component.id, kind=component.kind, version=version or None, change=change, sources=items
        ),
        predict=prediction(metric, suspect.runs, affected, cited[0], items[0]),
    )
