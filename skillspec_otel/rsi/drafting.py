"""What the spec for an association and the spec for a hypothesis have in common."""

from typing import Any

from skillspec_otel.model.kinds import REQUIREMENT
from skillspec_otel.rsi.improvement import Hold, Improve, Predict
from skillspec_otel.rsi.measures import COUNTED, Measure
from skillspec_otel.rsi.observations import Observation
from skillspec_otel.rsi.stats import Array, Effect, np

FALSE_ALARMS = 0.01  # over all the comparisons of one sort
RUNS_CITED = 3
_TOLERANCE = 0.1  # of a metric's scale


def gaps_of(runs: list[Observation], metric: str) -> Array:
    """NaN where a run is unmeasured."""
    return np.array([measure.gap if (measure := run.measures.get(metric)) else np.nan for run in runs], dtype=float)


def weight_of(runs: list[Observation], metric: str) -> float:
    return _measures(runs, metric)[-1].weight


def cited_scores(runs: list[Observation], metric: str) -> list[str]:
    return [f"{run.id}/{measure.item_id}" for run in runs if (measure := run.measures.get(metric)) and measure.item_id]


def size_of(effect: Effect, comparisons: int) -> dict[str, Any]:
    value, low, high = (float(f"{number:.4g}") for number in effect.estimate)
    corrected_p = float(f"{effect.p * comparisons:.2g}")
    return {"effect": value, "interval_95": [low, high], "comparisons_made": comparisons, "corrected_p": corrected_p}


def prediction(
    metric: str, runs: list[Observation], affected: list[Observation], example: Observation, source: str
) -> Predict:
    """`metric` improves, and every other score holds. `source` is cited if the `example` has no score to cite."""
    held = sorted({other for run in runs for other in run.measures} - {metric, *COUNTED})
    requirements = (c for c in example.versions if c.kind == REQUIREMENT and all(c in r.versions for r in affected))
    return Predict(
        improve=[Improve(metric=metric, bound=_measures(runs, metric)[-1].bound)],
        hold=[_hold(runs, other) for other in held],
        requirements=sorted({requirement.id for requirement in requirements}),
        sources=[cited for each in [metric, *held] for cited in cited_scores([example], each)] or [source],
    )


def _measures(runs: list[Observation], metric: str) -> list[Measure]:
    return [run.measures[metric] for run in runs if metric in run.measures]


def _hold(runs: list[Observation], metric: str) -> Hold:
    measures = _measures(runs, metric)
    scale = float(np.mean([max(abs(measure.target), abs(measure.value)) for measure in measures]))
    return Hold(metric=metric, tolerance=float(f"{_TOLERANCE * scale:.2g}"), bound=measures[-1].bound)
