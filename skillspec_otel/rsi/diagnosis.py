"""Writes an improvement spec from traces: for an association if there is one, and otherwise for a hypothesis."""

from collections import Counter
from collections.abc import Collection, Iterable

from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.text import counted
from skillspec_otel.rsi import association, hypothesis
from skillspec_otel.rsi.changing_versions import FEWEST_RUNS
from skillspec_otel.rsi.improvement import ImprovementSpec
from skillspec_otel.rsi.measures import EFFORT
from skillspec_otel.rsi.observations import Observation, check_are_measured, notes_on_unknown_repeats, observe_all
from skillspec_otel.rsi.trace import Bounds, Renames, Trace
from skillspec_otel.system.workers import Workers


def propose(
    traces: Iterable[Trace],
    *,
    metrics: Collection[str] = (),
    renames: Renames | None = None,
    bounds: Bounds | None = None,
    workers: Workers | int = 1,
) -> ImprovementSpec:
    """Raises NotFoundError when the evidence is too thin. It finds a suspect; `compare` tests the cause.

    `metrics` are those to improve. By default they are all but tokens, cost and duration.
    """
    return diagnose(observe_all(traces, renames, bounds, workers).runs, metrics, bounds or {})


def diagnose(observations: list[Observation], chosen: Collection[str], bounds: Bounds) -> ImprovementSpec:
    measured = sorted({metric for run in observations for metric in run.measures})
    check_are_measured([*chosen, *bounds], observations)
    metrics = sorted(chosen) or [metric for metric in measured if metric not in EFFORT]
    by_boundary: dict[str, list[Observation]] = {}
    for run in observations:
        by_boundary.setdefault(run.boundary, []).append(run)
    by_boundary.pop("", None)  # labels mean nothing without a boundary

    suspects = [suspect for runs in by_boundary.values() for suspect in association.suspects(runs, metrics)]
    if spec := association.spec_for_likeliest(suspects):
        return spec
    falls = [fall for runs in by_boundary.values() for fall in hypothesis.falls(runs, sorted(chosen) or measured)]
    if spec := hypothesis.spec_for_likeliest([fall for fall in falls if fall.metric in metrics]):
        return spec
    raise _too_thin(observations, len(suspects), falls)


def _too_thin(runs: list[Observation], comparisons: int, falls: list[hypothesis.Fall]) -> NotFoundError:
    advice = "Record more scored runs, with and without a component, or with two versions of it, on the same model"
    if falls:
        reason = f"{hypothesis.in_words(falls)}, but no repeated or failed call ties that to an `in` component"
        advice = "Read a few of those runs with `rsi project`, or record runs with two versions of a component"
    elif comparisons:
        reason = f"none of {counted(comparisons, 'comparison')} stands out from chance and from `out` dependencies"
    else:
        reason = (
            f"among {2 * FEWEST_RUNS} or more runs under a boundary, no metric varies with an `in` component, "
            "and none fell when a dependency changed"
        )
    if not falls and sum(count >= FEWEST_RUNS for count in Counter(run.models for run in runs).values()) > 1:
        advice += ". Models that ran side by side from the start are no change; `rsi scores` shows how each did"
    advice += "".join(f". {note.removesuffix('.')}" for note in notes_on_unknown_repeats(runs))
    return NotFoundError(counted(len(runs), "run"), f"the evidence is too thin: {reason}", advice)
