"""Each run reduced to what the statistics need. The run is the unit: its items are not independent."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from sys import intern
from typing import NamedTuple

from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.kinds import MODEL, PROMPT
from skillspec_otel.model.scores import EVALUATION, VERDICT_METRIC
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import parse_time
from skillspec_otel.rsi.changing_versions import VersionCount
from skillspec_otel.rsi.measures import (
    CALL_KINDS,
    CRASHED,
    REPEATED_WORK,
    Measure,
    counted_measures,
    has_numbers,
    scored_measure,
)
from skillspec_otel.rsi.repeats import repeats_among
from skillspec_otel.rsi.trace import CALLS, Bounds, Item, Renames, Subject, Trace, no_whole_trace
from skillspec_otel.system.workers import Workers, as_workers, in_tasks

_DEEPEST = 16  # items can name each other as parents in a ring


class Component(NamedTuple):
    kind: str
    id: str
    scope: str
    """`in`, `out`, or empty if it has no label."""


class Call(NamedTuple):
    item_id: str
    component: Component
    within: tuple[Component, ...]
    """Those of the items above it."""


class Observation(Struct, kw_only=True):
    id: str
    boundary: str
    task_id: str | None
    harness_version: str | None
    time_ns: int | None
    """Of its first item that has one."""
    versions: dict[Component, str]
    """Several in one run are joined by `+`."""
    first_items: dict[Component, str]
    came_later: frozenset[Component]
    """What first appeared after a model had been called, so that the agent may have chosen it."""
    measures: dict[str, Measure]
    bad_scores: int
    renamed: tuple[str, ...]
    """The old names, of its boundary and its metrics, that were mapped to others."""
    calls: dict[str, int]
    """How many of each kind."""
    repeats: list[Call]
    failures: list[Call]

    def of_kind(self, kind: str) -> str:
        return ", ".join(sorted(name_of(c.id, version) for c, version in self.versions.items() if c.kind == kind))

    @property
    def models(self) -> str:
        return self.of_kind(MODEL)

    @property
    def has_crashed(self) -> bool:
        return self.measures[CRASHED].gap > 0

    def chose(self, component: Component) -> bool:
        return component.kind in CALLS or component in self.came_later


def name_of(component_id: str, version: str) -> str:
    return f"{component_id}@{version}" if version else component_id


class Observed(NamedTuple):
    runs: list[Observation]
    notes: list[str]
    """On what was left out."""


def observe_all(
    traces: Iterable[Trace], renames: Renames | None, bounds: Bounds | None, workers: Workers | int
) -> Observed:
    observations, notes, left_out = [], [], 0
    observe = partial(_observe_whole_ones, dict(renames or {}), dict(bounds or {}))
    for some, not_whole in as_workers(workers).map(observe, in_tasks(traces)):
        observations += some
        left_out += not_whole
    if left_out:
        notes.append(f"Left out {counted(left_out, 'run')} that did not come back whole.")
    if bad := sum(run.bad_scores for run in observations):
        notes.append(f"Left out {counted(bad, 'score')} with no number for a value or target; `rsi check` names them.")
    if not observations:
        raise no_whole_trace()
    versions = VersionCount()
    for run in observations:
        versions.add_run((c.kind, c.id, version) for c, version in run.versions.items() if c.scope == "in")
    return Observed(
        observations, notes + versions.notes() + _notes_on_crashes(observations) + fill_in_model_versions(observations)
    )


def check_are_measured(metrics: Iterable[str], runs: list[Observation]) -> None:
    """A name that was mistyped must not be passed over."""
    measured = {metric for run in runs for metric in run.measures}
    if unknown := sorted(set(metrics) - measured):
        raise InputError(unknown[0], "no run is measured on this metric", f"Use one of {', '.join(sorted(measured))}")


def notes_on_unused(renames: Renames | None, runs: list[Observation]) -> list[str]:
    """It may be mistyped. But it is no error, since a script goes on mapping a name after the last such run is gone."""
    unused = set(renames or ()).difference(name for run in runs for name in run.renamed)
    return [
        f"--map changed nothing for {name}: no run has a score or boundary of that name." for name in sorted(unused)
    ]


def notes_on_unknown_repeats(runs: list[Observation]) -> list[str]:
    if not (unknown := sum(REPEATED_WORK not in run.measures for run in runs)):
        return []
    return [
        f"In {counted(unknown, 'run')} a tool was called again with unknown arguments, which may hide repeats. "
        "To see those, give each call its arguments as `data`, or let the instrumentation capture content."
    ]


def _notes_on_crashes(runs: list[Observation]) -> list[str]:
    """Some libraries tell a prompt only when its call succeeds."""
    crashed, others = ([run for run in runs if run.has_crashed == wanted] for wanted in (True, False))
    if not crashed or not others:
        return []
    given = (c for c in others[0].versions if c.scope == "in" and not others[0].chose(c))
    always = [component for component in given if all(component in run.versions for run in others)]
    return [
        f"{counted(unknown, 'crashed run')} did not show the version of {component.id}, so none is blamed for those. "
        "To be sure of it, record it with run.observe as the run begins."
        for component in always
        if (unknown := sum(component not in run.versions for run in crashed))
    ]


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


def _observe_whole_ones(renames: Renames, bounds: Bounds, traces: list[Trace]) -> tuple[list[Observation], int]:
    """And how many others there are. This runs in a worker."""
    observations = [_observe(trace, renames, bounds) for trace in traces if trace.is_whole]
    return observations, len(traces) - len(observations)


def _observe(trace: Trace, renames: Renames, bounds: Bounds) -> Observation:
    items = list(trace.items())
    scores: dict[str, list[Item]] = {}
    score_names: set[str] = set()
    versions: dict[Component, str] = {}
    several: dict[Component, set[str]] = {}
    first_items: dict[Component, Item] = {}
    for item in items:
        if item.kind == EVALUATION:
            if type(item.score) is dict and type(name := item.score.get("name")) is str:
                score_names.add(name)
                scores.setdefault(renames.get(name, name), []).append(item)
        elif used := _used_by(item):
            component, version = used
            if component not in versions:
                versions[component], first_items[component] = version, item
            elif version and version != versions[component]:  # a call that failed, say, may not tell its version
                several.setdefault(component, {versions[component]}).add(version)
    versions |= {component: "+".join(sorted(found - {""})) for component, found in several.items()}
    scored = {name: scored_measure(name, evaluations, bounds.get(name)) for name, evaluations in scores.items()}
    repeats, calls = repeats_among(items), [item for item in items if item.kind in CALL_KINDS]
    boundary = trace.setting("scope_boundary") or ""
    return Observation(
        id=trace.id,
        boundary=renames.get(boundary, boundary),
        task_id=trace.setting("task_id"),
        harness_version=trace.setting("harness_version"),
        time_ns=next(filter(None, (parse_time(item.time) for item in items if item.time)), None),
        versions=versions,
        first_items={component: intern(str(item.item_id)) for component, item in first_items.items()},
        came_later=_after_first_call(first_items, calls),
        measures=counted_measures(items, repeats) | {name: measure for name, measure in scored.items() if measure},
        bad_scores=sum(not has_numbers(item) for name in scores if name != VERDICT_METRIC for item in scores[name]),
        renamed=tuple(name for name in renames if name == boundary or name in score_names),
        calls=dict(Counter(intern(call.kind) for call in calls)),
        repeats=_in_their_places(repeats or [], items),
        failures=_in_their_places([call for call in calls if call.error_type], items),
    )


def _used_by(item: Item) -> tuple[Component, str] | None:
    """A component and its version."""
    if type(item.subject) is not Subject or type(item.kind) is not str:
        return None
    return _shared(item.kind, item.subject, item.scope if item.scope in ("in", "out") else "")


@lru_cache(maxsize=4096)
def _shared(kind: str, subject: Subject, scope: str) -> tuple[Component, str] | None:
    """One object for all runs, to save memory."""
    version = "" if subject.version is None else str(subject.version)
    return None if subject.id is None else (Component(kind, str(subject.id), scope), version)


def _after_first_call(first_items: dict[Component, Item], calls: list[Item]) -> frozenset[Component]:
    """A model item with no duration or tokens only says which model is in use, and is no call."""
    timed = (call for call in calls if call.kind == MODEL and (call.duration_ms or call.output_tokens) and call.time)
    first = min(timed, key=lambda call: parse_time(call.time) or 0, default=None)
    if first is None:
        return frozenset()
    start_ns = parse_time(first.time) or 0
    return frozenset(
        component
        for component, item in first_items.items()
        if (parse_time(item.time) or 0) > start_ns and not (item.kind == PROMPT and item.parent_id == first.item_id)
    )


def _in_their_places(calls: list[Item], items: list[Item]) -> list[Call]:
    if not calls:
        return []
    by_id = {str(item.item_id): item for item in items}

    def ancestors(item: Item) -> Iterator[Item]:
        for _ in range(_DEEPEST):
            if (parent := by_id.get(str(item.parent_id))) is None:
                return
            yield (item := parent)

    return [
        Call(str(call.item_id), used[0], tuple(above for above, _ in filter(None, map(_used_by, ancestors(call)))))
        for call in calls
        if (used := _used_by(call))
    ]
