"""Each metric against its target: overall, by component version, and by model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from skillspec_otel.model.kinds import MODEL
from skillspec_otel.rsi.observations import Component, Observation, name_of, observe_all
from skillspec_otel.rsi.stats import np, score_of
from skillspec_otel.rsi.trace import Renames, Trace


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
    observed = observe_all(traces, renames)
    result = Scores([], observed.notes)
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
    in_scope = [(c, v, rows) for (c, v), rows in sorted(holders.items()) if c.scope == "in" and c.kind != MODEL]
    return {
        ("all", ""): list(range(len(runs))),
        **{(component.kind, name_of(component.id, version)): rows for component, version, rows in in_scope},
        **{("model", name): rows for name, rows in sorted(models.items()) if name},
    }


def _scores_under(boundary: str, runs: list[Observation]) -> Iterator[Score]:
    groups = {name: np.array(rows) for name, rows in _groups(runs).items()}
    for metric in sorted({metric for run in runs for metric in run.measures}):
        measures = [run.measures.get(metric) for run in runs]
        table = np.array([(m.value, m.target, m.gap) if m else (np.nan,) * 3 for m in measures], dtype=float)
        for target in sorted({measure.target for measure in measures if measure}):
            for (by, group), rows in groups.items():
                values, targets, gaps = table[rows].T
                own, unmeasured = targets == target, int(np.isnan(targets).sum())
                score = Score(
                    boundary, metric, target, by, group, int(own.sum()), unmeasured, int((gaps[own] == 0).sum())
                )
                if score.measured:
                    score.mean, score.low, score.high = score_of(values[own].tolist())
                yield score
