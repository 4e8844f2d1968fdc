"""The tables of `rsi scores` and `rsi compare`."""

from typing import TYPE_CHECKING

from skillspec_otel.model.text import counted, printable, rounded
from skillspec_otel.report.layout import table
from skillspec_otel.rsi.measures import COUNTED

if TYPE_CHECKING:  # they import scipy, which the other `rsi` commands do without
    from skillspec_otel.rsi.comparison import Comparison
    from skillspec_otel.rsi.scoring import Score


def score_lines(scores: list[Score]) -> list[str]:
    tables: dict[str, list[list[object]]] = {}
    for score in scores:
        goal = "counted from the items" if score.metric in COUNTED else f"{score.bound or 'target'} {score.target:g}"
        title = f"{score.metric}, {goal}, under {score.boundary or 'no boundary'}"
        row = [f"{score.by} {score.group}", score.measured, score.unmeasured, score.on_target]
        tables.setdefault(title, []).append([*row, _number(score.mean), _interval(score.low, score.high)])
    header = ["RUNS WITH", "MEASURED", "UNMEASURED", "ON TARGET", "MEAN", "95% INTERVAL"]
    return [line for title, rows in tables.items() for line in ("", printable(title), *table(header, rows))][1:]


def comparison_lines(result: Comparison) -> list[str]:
    if not result.claims:
        return ["No run has a score, or an item to count from."]
    header = ["METRIC", "TASKS" if result.tasks else "RUNS", "BASELINE", "CANDIDATE", "GAIN", "95% INTERVAL", "RESULT"]
    rows = [
        [
            f"{claim.metric} should {claim.predicted}" if claim.predicted else claim.metric,
            claim.tasks,
            *map(_number, (claim.baseline, claim.candidate, claim.gain)),
            _interval(claim.low, claim.high),
            f"{claim.outcome}: {claim.reason}" if claim.outcome else claim.reason,
        ]
        for claim in result.claims
    ]
    ending = ["", f"{result.outcome}, on {counted(result.tasks, 'matched task')}"] if result.outcome else []
    return [*table(header, rows), *ending]


def _number(value: float | None) -> str | None:
    return None if value is None else rounded(value)


def _interval(low: float | None, high: float | None) -> str | None:
    return None if low is None else f"{_number(low)} to {_number(high)}"
