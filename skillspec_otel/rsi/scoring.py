"""Each metric against its target: overall, by component version, and by model."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from skillspec_otel.rsi.observations import Observation, name_of, observe_all
from skillspec_otel.rsi.stats import score_of
from skillspec_otel.rsi.trace import MODEL, Renames, Trace


class Score(Struct):
    boundary: str
    metric: str
    target: float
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


def scores(traces: Iterable[Trace], *, renames: Renames | None = None) -> Scores:
    """Unlike metric names, targets and boundaries are never pooled, unless `renames` makes two names one."""
    result = Scores([], [])
    groups: dict[str, dict[tuple[str, str], list[Observation]]] = {}
    for run in observe_all(traces, renames, result.notes):
        names = [(c.kind, name_of(c.id, v)) for c, v in run.versions.items() if c.scope == "in" and c.kind != MODEL]
        in_boundary = groups.setdefault(run.boundary, {})
        for name in ("all", ""), *names, *([("model", run.models)] if run.models else []):
            in_boundary.setdefault(name, []).append(run)
    for boundary, by_name in sorted(groups.items()):
        goals = {(metric, measure.target) for run in by_name["all", ""] for metric, measure in run.measures.items()}
        order = sorted(by_name, key=lambda name: (name[0] != "all", name[0] == "model", name))
        result.scores += [_score(boundary, *goal, *name, by_name[name]) for goal in sorted(goals) for name in order]
    if len(groups) > 1:
        result.notes.append("Boundaries are scored apart. To pool two, map one to the other: --map OLD=NEW.")
    return result


def _score(boundary: str, metric: str, target: float, by: str, group: str, runs: list[Observation]) -> Score:
    measures = [measure for run in runs if (measure := run.measures.get(metric))]
    own = [measure for measure in measures if measure.target == target]
    score = Score(boundary, metric, target, by, group, len(own), len(runs) - len(measures), sum(not m.gap for m in own))
    if own:
        score.mean, score.low, score.high = score_of([measure.value for measure in own])
    return score
