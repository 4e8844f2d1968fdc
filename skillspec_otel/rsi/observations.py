"""Each run reduced to what the statistics need. The run is the unit: its items are not independent."""

from __future__ import annotations

from collections.abc import Iterable
from statistics import fmean
from sys import intern
from typing import NamedTuple

from msgspec import Struct

from skillspec_otel.model.kinds import MODEL
from skillspec_otel.model.scores import VERDICT_METRIC
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import parse_time
from skillspec_otel.rsi.trace import WORK, Item, Renames, Subject, Trace, is_number, no_whole_trace

REPEATED_WORK = "repeated_work/v1"
"""Counted here, with a target of 0: calls and loads that repeat an earlier one of the run, with the same data."""


class Component(NamedTuple):
    kind: str
    id: str
    scope: str
    """`in`, `out`, or empty if it has no label."""


class Measure(Struct, gc=False):
    value: float
    target: float
    weight: float
    gap: float
    """The distance from the target, which is the wanted value whichever side it is missed on."""
    item_id: str


class Observation(Struct):
    id: str
    boundary: str
    task_id: str | None
    versions: dict[Component, str]
    """Several in one run are joined by `+`."""
    first_items: dict[Component, str]
    measures: dict[str, Measure]
    repeats: dict[str, int]
    """By subject."""
    repeated_item: str | None
    bad_scores: int = 0
    time_ns: int | None = None
    """Of its first item that has one."""

    def of_kind(self, kind: str) -> str:
        return ", ".join(sorted(name_of(c.id, version) for c, version in self.versions.items() if c.kind == kind))

    @property
    def models(self) -> str:
        return self.of_kind(MODEL)

    def measure(self, metric: str) -> Measure | None:
        if metric == REPEATED_WORK:
            count = sum(self.repeats.values())
            return Measure(count, 0, 1, count, self.repeated_item or "")
        return self.measures.get(metric)


def name_of(component_id: str, version: str) -> str:
    return f"{component_id}@{version}" if version else component_id


class Observed(NamedTuple):
    runs: list[Observation]
    notes: list[str]
    """On what was left out."""


def observe_all(traces: Iterable[Trace], renames: Renames | None) -> Observed:
    observations, notes, left_out = [], [], 0
    components: dict[tuple[object, ...], tuple[Component, str]] = {}
    for trace in traces:
        if trace.is_whole:
            observations.append(_observe(trace, renames or {}, components))
        else:
            left_out += 1
    if left_out:
        notes.append(f"Left out {counted(left_out, 'run')} that did not come back whole.")
    if bad := sum(run.bad_scores for run in observations):
        notes.append(f"Left out {counted(bad, 'score')} with no number for a value or target; `rsi check` names them.")
    if not observations:
        raise no_whole_trace()
    return Observed(observations, notes + fill_in_model_versions(observations))


def fill_in_model_versions(runs: list[Observation]) -> list[str]:
    """A call that failed or was streamed may not tell its model's version, and is no other model for that.

    It gets the only version that the other runs name, or the only one that was in use at its time. Returns notes.
    """
    times_of_use: dict[Component, dict[str, list[int]]] = {}
    for run in runs:
        for component, version in run.versions.items():
            if component.kind == MODEL and version:
                times_of_use.setdefault(component, {}).setdefault(version, []).append(run.time_ns or 0)
    filled = unknown = 0
    for model, times in times_of_use.items():
        periods = {version: range(min(used), max(used) + 1) for version, used in times.items()}
        for run in (run for run in runs if run.versions.get(model) == ""):
            in_use = [v for v, period in periods.items() if len(periods) == 1 or (run.time_ns or -1) in period]
            if len(in_use) == 1:
                run.versions[model], filled = in_use[0], filled + 1
            else:
                unknown += 1
    notes = []
    if filled:
        notes.append(f"In {counted(filled, 'run')} a model gave no version, so it was taken from the other runs.")
    if unknown:
        notes.append(f"In {counted(unknown, 'run')} a model gave no version, and it may have been any of several.")
    return notes


def _observe(
    trace: Trace, renames: Renames, components: dict[tuple[object, ...], tuple[Component, str]]
) -> Observation:
    boundary = trace.setting("scope_boundary") or ""
    run = Observation(trace.id, renames.get(boundary, boundary), trace.setting("task_id"), {}, {}, {}, {}, None)
    scores: dict[str, list[Item]] = {}
    several: dict[Component, set[str]] = {}
    work_done: set[tuple[str, bytes]] = set()
    for item in trace.items():
        if run.time_ns is None and item.time:
            run.time_ns = parse_time(item.time)
        if item.is_evaluation:
            if type(item.score) is dict and type(name := item.score.get("name")) is str:
                scores.setdefault(renames.get(name, name), []).append(item)
                run.bad_scores += name != VERDICT_METRIC and not _has_numbers(item)
        elif type(item.subject) is Subject and type(item.kind) is str and item.subject.id is not None:
            key = (item.kind, item.subject, item.scope if item.scope in ("in", "out") else "")
            if key not in components:  # one object for all runs, to save memory
                components[key] = Component(item.kind, str(item.subject.id), key[2]), item.version or ""
            component, version = components[key]
            if component not in run.versions:
                run.versions[component], run.first_items[component] = version, intern(str(item.item_id))
            elif not run.versions[component]:  # a call that failed, say, did not tell its version
                run.versions[component] = version
            elif version and version != run.versions[component]:
                several.setdefault(component, {run.versions[component]}).add(version)
            if item.kind in WORK:
                work = (component.id, bytes(item.data))
                if item.same_arguments_as if item.tool_class else work in work_done:
                    run.repeats[component.id] = run.repeats.get(component.id, 0) + 1
                    run.repeated_item = run.repeated_item or str(item.item_id)
                work_done.add(work)
    run.versions |= {component: "+".join(sorted(found)) for component, found in several.items()}
    run.measures = {name: measure for name, items in scores.items() if (measure := _measure(name, items))}
    return run


def _has_numbers(item: Item) -> bool:
    return is_number(item.score.get("value")) and is_number(item.score.get("target"))


def _latest_verdict(items: list[Item]) -> list[Item]:
    """Nothing, if that cannot be told: the first release did not say when it published one."""

    def order(item: Item) -> tuple[int, int]:
        return parse_time(item.published) or 0, item.records if type(item.records) is int else 0

    last = max(map(order, items))
    latest = [item for item in items if order(item) == last]
    return latest[:1] if all(item.score == latest[0].score for item in latest) else []


def _measure(name: str, items: list[Item]) -> Measure | None:
    """The mean of a run's scores on one metric; of published verdicts, the latest."""
    items = list(filter(_has_numbers, _latest_verdict(items) if name == VERDICT_METRIC else items))
    if not items:
        return None
    pairs = [(item.score["value"], item.score["target"]) for item in items]
    weight = items[0].score.get("weight")
    return Measure(
        fmean([value for value, _ in pairs]),
        pairs[0][1] if len({target for _, target in pairs}) == 1 else fmean(target for _, target in pairs),
        weight if is_number(weight) else 1,
        fmean([abs(value - target) for value, target in pairs]),
        str(items[0].item_id),
    )
