"""Finds what fell when a dependency changed, and a mechanism in the trace that ties the fall to an `in` component.

With one version of everything there is nothing to compare a component with. So the spec is only a hypothesis.
"""

import re
from collections import Counter
from typing import NamedTuple

from skillspec_otel.model.kinds import CASE, MODEL, SKILL
from skillspec_otel.model.text import rounded
from skillspec_otel.model.times import format_time
from skillspec_otel.rsi.changes import Change, changes_among
from skillspec_otel.rsi.drafting import FALSE_ALARMS, RUNS_CITED, cited_scores, gaps_of, prediction, size_of, weight_of
from skillspec_otel.rsi.improvement import ImprovementSpec, Issue, Proposal
from skillspec_otel.rsi.measures import EFFORT, REPEATED_WORK, advice_on_bound
from skillspec_otel.rsi.observations import Call, Component, Observation, name_of
from skillspec_otel.rsi.stats import Array, Effect, effect_between, np
from skillspec_otel.rsi.trace import CALLS

_NEARLY_ALL = 0.8


class Fall(NamedTuple):
    change: Change
    metric: str
    effect: Effect
    comparisons: int = 0


class _Mechanism(NamedTuple):
    """Calls of one tool that are wasted, since they fail or since they repeat an earlier one."""

    tool: Component
    is_failure: bool

    def calls_in(self, run: Observation) -> list[Call]:
        return [call for call in (run.failures if self.is_failure else run.repeats) if call.component == self.tool]


def falls(runs: list[Observation], metrics: list[str]) -> list[Fall]:
    """The heaviest metric comes first, and tokens, cost and time last."""
    tested = [
        Fall(change, metric, effect)
        for change in changes_among(runs)
        for metric in metrics
        if (effect := effect_between(gaps_of(change.before, metric), gaps_of(change.after, metric)))
    ]
    clear = [fall._replace(comparisons=len(tested)) for fall in tested if fall.effect.p * len(tested) < FALSE_ALARMS]
    return sorted(
        clear, key=lambda fall: (weight_of(runs, fall.metric), fall.metric not in EFFORT, fall.effect.t), reverse=True
    )


def in_words(found: list[Fall]) -> str:
    """What fell, when, and what changed then."""
    changes_by_metric: dict[str, list[Change]] = {}
    for fall in found:
        changes_by_metric.setdefault(fall.metric, []).append(fall.change)
    metrics_by_cause: dict[str, list[str]] = {}
    for metric, changes in changes_by_metric.items():
        old, new = (_mean(runs, metric) for runs in (changes[0].before, changes[0].after))
        cause = " and ".join(f"{change.old} gave way to {change.new}" for change in changes)
        cause += "".join(f" and {name_of(c.id, version)} came in" for c, version in changes[0].alongside().items())
        first = changes[0].after[0]
        when = f", at {format_time(first.time_ns // 10**9 * 10**9)} in run {first.id}" if first.time_ns else ""
        metrics_by_cause.setdefault(cause + when, []).append(f"{metric} went from {old} to {new}")
    return "; ".join(f"{' and '.join(metrics)} when {cause}" for cause, metrics in metrics_by_cause.items())


def _mean(runs: list[Observation], metric: str) -> str:
    return rounded(float(np.mean([run.measures[metric].value for run in runs if metric in run.measures])))


def spec_for_likeliest(found: list[Fall]) -> ImprovementSpec | None:
    # A new test or evaluator may only have changed the marking.
    remarked = {fall.metric for fall in found if fall.change.kind == CASE}
    for fall in (fall for fall in found if fall.metric not in remarked):
        if (mechanism := _mechanism(fall)) and (suspects := _suspects(fall.change, mechanism)):
            return _spec(fall, mechanism, suspects, [other for other in found if other.metric == fall.metric])
    return None


def _mechanism(fall: Fall) -> _Mechanism | None:
    """A call repeats more than before, in nearly all later runs, or in the worse ones; or an `in` tool fails more."""
    before, after = fall.change.before, fall.change.after
    if repeated := _commonest([call for run in after for call in run.repeats]):
        mechanism = _Mechanism(repeated, is_failure=False)
        has_rise = _is_higher(_counts(before, mechanism), _counts(after, mechanism))
        gaps, repeating = gaps_of(after, fall.metric), np.array([bool(mechanism.calls_in(run)) for run in after])
        if has_rise or repeating.mean() >= _NEARLY_ALL or _is_higher(gaps[~repeating], gaps[repeating]):
            return mechanism
    own_tools = [c for run in after for c in run.failures if c.component.kind in CALLS and c.component.scope == "in"]
    if failing := _commonest(own_tools):
        mechanism = _Mechanism(failing, is_failure=True)
        if _is_higher(_counts(before, mechanism), _counts(after, mechanism)):
            return mechanism
    return None


def _commonest(calls: list[Call]) -> Component | None:
    return Counter(call.component for call in calls).most_common(1)[0][0] if calls else None


def _counts(runs: list[Observation], mechanism: _Mechanism) -> Array:
    """Runs whose repeats are unknown are left out."""
    known = (run for run in runs if mechanism.is_failure or REPEATED_WORK in run.measures)
    return np.array([len(mechanism.calls_in(run)) for run in known], dtype=float)


def _is_higher(one: Array, other: Array) -> bool:
    effect = effect_between(one, other)
    return effect is not None and effect.p < FALSE_ALARMS


def _suspects(change: Change, mechanism: _Mechanism) -> list[Component]:
    """The tool, and what is there in nearly every run with such a call, if they are `in`. The likeliest comes first."""
    affected = [run for run in change.after if mechanism.calls_in(run)]
    present = Counter(
        c for run in affected for c in run.versions if c.kind not in (MODEL, *CALLS) or c == mechanism.tool
    )
    barred = {(c.kind, c.id) for run in change.before + change.after for c in run.versions if c.scope != "in"}
    above = {component for run in affected for call in mechanism.calls_in(run) for component in call.within}
    came_with_it = change.alongside()

    def likelihood(component: Component) -> tuple[int, ...]:
        return (
            component in came_with_it,
            (component == mechanism.tool) == mechanism.is_failure,  # a tool can fail, but cannot repeat itself
            component in above,
            present[component],
            component.kind == SKILL,
            len(_words(component.id) & _words(mechanism.tool.id)),
        )

    likely = [c for c, runs in present.items() if (c.kind, c.id) not in barred and runs >= _NEARLY_ALL * len(affected)]
    return sorted(sorted(likely), key=likelihood, reverse=True)


def _words(name: str) -> set[str]:
    return {word.removesuffix("s") for word in re.split(r"[\W_]+", name.lower())}


def _spec(fall: Fall, mechanism: _Mechanism, suspects: list[Component], same_metric: list[Fall]) -> ImprovementSpec:
    change, metric, (component, *others) = fall.change, fall.metric, suspects
    affected = [run for run in change.after if mechanism.calls_in(run) and component in run.versions]
    version = Counter(run.versions[component] for run in affected).most_common(1)[0][0]
    examples = [run for run in affected if run.versions[component] == version]
    cited = sorted(examples, key=lambda run: metric not in run.measures)[:RUNS_CITED]
    items = [f"{run.id}/{run.first_items[component]}" for run in cited]
    wasted = [f"{run.id}/{mechanism.calls_in(run)[0].item_id}" for run in cited]
    old, new = (_counts(runs, mechanism) for runs in (change.before, change.after))
    earlier = f", against {rounded(old.mean())} before" if len(old) else ""
    if not _is_higher(old, new):
        earlier += ". That is no clear rise, so it explains the fall only if those calls have become waste"
    name, tool = name_of(component.id, version), mechanism.tool.id
    seen = "fails" if mechanism.is_failure else "is called again with the same arguments"
    how_often = "once" if (times := rounded(new.mean())) == "1" else f"{times} times"
    remedy = f"calls of {tool} no longer fail" if mechanism.is_failure else f"{tool} is called only when it is needed"
    rivals = f" The data cannot tell it apart from {', '.join(other.id for other in others)}." if others else ""
    advice = advice_on_bound(metric, next(run.measures[metric] for run in change.after if metric in run.measures))
    return ImprovementSpec(
        boundary=cited[0].boundary,
        hypothesis=True,
        issue=Issue(
            summary=f"{in_words(same_metric)}. Since then {tool} {seen} {how_often} a run{earlier}. "
            f"The hypothesis is that {name} causes this.{rivals} {advice or ''}".rstrip(),
            sources=list(dict.fromkeys(wasted + cited_scores(cited + change.before[-1:], metric))),
            evidence={
                "runs_before": len(change.before),
                "runs_after": len(change.after),
                **size_of(fall.effect, fall.comparisons),
            },
        ),
        proposal=Proposal(
            component=component.id,
            kind=component.kind,
            version=version or None,
            change=f"Change {name} so that, with {change.new}, {remedy}.",
            sources=items,
            alternatives=[other.id for other in others],
        ),
        predict=prediction(metric, change.before + change.after, affected, cited[0], items[0]),
    )
