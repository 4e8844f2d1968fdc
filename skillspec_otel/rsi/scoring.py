"""Each metric against its target: overall, by component version, and by model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from skillspec_otel.model.kinds import MODEL
from skillspec_otel.model.scores import Bound
from skillspec_otel.rsi.changing_versions import is_ever_changing
from skillspec_otel.rsi.measures import metrics_to_show
from skillspec_otel.rsi.observations import (
    Component,
    Observation,
    check_are_measured,
    name_of,
    notes_on_unknown_repeats,
    notes_on_unused,
    observe_all,
)
from skillspec_otel.rsi.stats import np, score_of
from skillspec_otel.rsi.trace import Bounds, Renames, Trace
from skillspec_otel.system.workers import Workers


class Score(Struct):
    boundary: str
    metric: str
    target: float
    bound: Bound | None
    by: str
    """`all`, `model`, or the kind of an `in` component."""
    group: str
    measured: int
    unmeasured: int
    """Runs of this group with no such score. They are in no mean."""
    on_target: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None


class Scores(Struct):
    scores: list[Score]
    notes: list[str]


def scores(
    traces: Iterable[Trace], *, renames: Renames | None = None, bounds: Bounds | None = None, workers: Workers | int = 1
) -> Scores:
    """Unlike metric names, targets and boundaries are never pooled, unless `renames` makes two names one."""
    observed = observe_all(traces, renames, bounds, workers)
    check_are_measured(bounds or (), observed.runs)
    result = Scores(
        [], observed.notes + notes_on_unused(renames, observed.runs) + notes_on_unknown_repeats(observed.runs)
    )
    by_boundary: dict[str, list[Observation]] = {}
    for run in observed.runs:
        by_boundary.setdefault(run.boundary, []).append(run)
    for boundary, runs in sorted(by_boundary.items()):
        result.scores += _scores_under(boundary, runs)
    if len(by_boundary) > 1:
        result.notes.append("Boundaries are scored apart. To pool two, map one to the other: --map OLD=NEW.")
    return result


def _groups(runs: list[Observation]) -> dict[tuple[str, str], list[int]]:
    """The indexes of the runs in each row of the table."""
    holders: dict[tuple[Component, str], list[int]] = defaultdict(list)
    models: dict[str, list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        models[run.models].append(index)
        for used in run.versions.items():
            holders[used].append(index)
    versions, users = Counter(c for c, _ in holders), Counter(c for run in runs for c in run.versions)
    groups = {("all", ""): list(range(len(runs)))}
    for (component, version), rows in sorted(holders.items()):
        if component.scope == "in" and component.kind != MODEL:
            shown = "" if is_ever_changing(versions[component], users[component]) else version
            groups.setdefault((component.kind, name_of(component.id, shown)), []).extend(rows)
    return groups | {("model", name): rows for name, rows in sorted(models.items()) if name}


def _scores_under(boundary: str, runs: list[Observation]) -> Iterator[Score]:
    groups = {name: np.array(rows) for name, rows in _groups(runs).items()}
    for metric in metrics_to_show(run.measures for run in runs):
        measures = [run.measures.get(metric) for run in runs]
        table = np.array([(m.value, m.gap) if m else (np.nan, np.nan) for m in measures], dtype=float)
        for target, bound in sorted(
            {(m.target, m.bound) for m in measures if m}, key=lambda goal: (goal[0], goal[1] or "")
        ):
            has_this_goal = np.array([m is not None and m.target == target and m.bound == bound for m in measures])
            for (by, group), rows in groups.items():
                (values, gaps), own = table[rows].T, has_this_goal[rows]
                counts = int(own.sum()), int(np.isnan(values).sum()), int((gaps[own] == 0).sum())
                score = Score(boundary, metric, target, bound, by, group, *counts)
                if score.measured:
                    score.mean, score.low, score.high = score_of(values[own].tolist())
                yield score
