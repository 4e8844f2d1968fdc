"""How one metric differs between a baseline and a candidate, and whether that bears out what was predicted."""

from collections.abc import Iterable
from statistics import fmean
from typing import Literal

from msgspec import Struct

from skillspec_otel.model.text import counted
from skillspec_otel.rsi.likeness import Sides
from skillspec_otel.rsi.measures import CRASHED, SURE_DIGITS, Measure, without_float_error
from skillspec_otel.rsi.observations import Observation
from skillspec_otel.rsi.stats import Estimate, effect_between, mean_of, np

Outcome = Literal["supported", "rejected", "inconclusive"]
Prediction = Literal["improve", "hold"]

FEWEST_TASKS = 6  # fewer could all come out one way by chance more often than 1 time in 40
_MOST_UNSCORED = 0.05
_MOST_NEW_CRASHES = 0.05
_GAIN_DIGITS = SURE_DIGITS - 1  # the gaps were rounded, which leaves their last digit unsure


class Claim(Struct, kw_only=True):
    metric: str
    predicted: Prediction | None = None
    outcome: Outcome | None = None
    """Like `predicted`, it is None with no spec."""
    reason: str = ""
    tasks: int
    """Where tasks are not matched, the runs measured on the smaller side."""
    baseline: float | None = None
    candidate: float | None = None
    gain: float | None = None
    """How much nearer to the target the candidate is, with its 95% interval."""
    low: float | None = None
    high: float | None = None
    by_misses: bool = False
    """The mean moved one way and the misses of a ceiling or a floor the other, so the gain counts only the misses."""


class _Pairs:
    """The tasks that both sides measured on a metric."""

    def __init__(self, metric: str, tasks: Iterable[Sides], predicted: Prediction | None) -> None:
        measures = [(_measures(old, metric), _measures(new, metric)) for old, new in tasks]
        scored = [(old, new) for old, new in measures if old and new]
        self.unscored = sum(bool(old) and not new for old, new in measures)
        self.claim = claim = Claim(metric=metric, predicted=predicted, tasks=len(scored))
        # To hold is to stay within a ceiling or a floor. Anything else also counts what is gained within it.
        self.gains = [_gain(old, new, is_signed=predicted != "hold") for old, new in scored]
        if predicted != "hold" and any(old[0].can_have_room_to_spare for old, _ in scored):
            in_misses = [_gain(old, new, is_signed=False) for old, new in scored]
            if _goes_against(_mean(in_misses).value, _mean(self.gains).value):
                self.gains, claim.by_misses = in_misses, True
        if scored:
            claim.baseline, claim.candidate = (fmean([_value(pair[side]) for pair in scored]) for side in (0, 1))
            claim.gain, claim.low, claim.high = _mean(self.gains)


def _goes_against(gain_in_misses: float, gain_in_mean: float) -> bool:
    """Then the misses decide: room to spare on some tasks does not pay for breaking a ceiling or a floor on others."""
    return gain_in_misses != 0 and gain_in_misses * gain_in_mean <= 0


def _mean(gains: list[float]) -> Estimate:
    largest, (value, *interval) = max(map(abs, gains)), mean_of(gains)
    low, high = (None if end is None else without_float_error(end, largest) for end in interval)
    return Estimate(without_float_error(value, largest), low, high)


def _gain(old: list[Measure], new: list[Measure], *, is_signed: bool) -> float:
    """Rounded, or 0.8 - 0.7 would be more than 0.1."""
    largest = max(max(abs(measure.value), abs(measure.target)) for measure in old + new)
    return without_float_error(_gap(old, is_signed) - _gap(new, is_signed), largest, _GAIN_DIGITS)


def _measures(runs: list[Observation], metric: str) -> list[Measure]:
    return [run.measures[metric] for run in runs if metric in run.measures]


def _gaps(measures: list[Measure], is_signed: bool) -> list[float]:
    return [measure.signed_gap if is_signed else measure.gap for measure in measures]


def _gap(measures: list[Measure], is_signed: bool) -> float:
    return sum(_gaps(measures, is_signed)) / len(measures)


def _value(measures: list[Measure]) -> float:
    return sum(measure.value for measure in measures) / len(measures)


def tested(metric: str, predicted: Prediction, amount: float, tasks: Iterable[Sides]) -> Claim:
    """`amount` is the least gain of a metric that should improve, or the tolerance of one that should hold."""
    pairs = _Pairs(metric, tasks, predicted)
    pairs.claim.outcome, pairs.claim.reason = _outcome(pairs, amount)
    return pairs.claim


def _outcome(pairs: _Pairs, amount: float) -> tuple[Outcome, str]:
    claim = pairs.claim
    should_improve = claim.predicted == "improve"
    if not claim.tasks and not pairs.unscored:
        return "inconclusive", "no run of the baseline is measured on it; `rsi scores` shows what is"
    if claim.tasks < FEWEST_TASKS or claim.low is None or claim.high is None:
        measured = counted(claim.tasks, "task")
        return "inconclusive", f"it is measured on both sides of only {measured}; it takes {FEWEST_TASKS}"
    if claim.high < (0 if should_improve else -amount):
        return "rejected", "it moved away from its target" + ("" if should_improve else f" by more than {amount:g}")
    if should_improve and claim.high <= amount:
        return "rejected", f"it did not gain more than {amount:g}"
    if pairs.unscored > _MOST_UNSCORED * (claim.tasks + pairs.unscored):  # those runs may be the worst
        return "inconclusive", f"the candidate has no score on {counted(pairs.unscored, 'task')} where the baseline has"
    if should_improve:
        is_clear = claim.low > amount and sum(gain > 0 for gain in pairs.gains) >= FEWEST_TASKS
        return ("supported", "it improved") if is_clear else ("inconclusive", "the gain may be chance")
    if claim.low >= -amount:
        return "supported", "it held"
    return "inconclusive", f"a loss of more than {amount:g} is not ruled out; run more tasks"


def on_crashes(tasks: Iterable[Sides]) -> Claim:
    """Every spec claims that no more runs crash, whether it says so or not."""
    claim = _Pairs(CRASHED, tasks, "hold").claim
    if claim.high is not None and claim.high < 0 and claim.tasks >= FEWEST_TASKS:
        claim.outcome, claim.reason = "rejected", "more runs crash"
    elif (claim.gain or 0) < -_MOST_NEW_CRASHES:
        claim.outcome, claim.reason = "inconclusive", "more runs crashed, which may be chance; run more tasks"
    else:
        claim.outcome, claim.reason = "supported", "it held"
    return claim


def difference_by_task(metric: str, tasks: Iterable[Sides]) -> Claim:
    return _described(_Pairs(metric, tasks, None).claim)


def difference_of_means(metric: str, sides: Sides) -> Claim:
    old, new = (_measures(runs, metric) for runs in sides)
    claim = Claim(metric=metric, tasks=min(len(old), len(new)))
    claim.baseline, claim.candidate = (_value(measures) if measures else None for measures in (old, new))
    if old and new:
        in_misses, in_mean = _gain(old, new, is_signed=False), _gain(old, new, is_signed=True)
        claim.by_misses = _goes_against(in_misses, in_mean)
        claim.gain = in_misses if claim.by_misses else in_mean
        old_gaps, new_gaps = (np.array(_gaps(measures, is_signed=not claim.by_misses)) for measures in (old, new))
        if effect := effect_between(new_gaps, old_gaps):
            claim.low, claim.high = effect.estimate.low, effect.estimate.high
    return _described(claim)


def _described(claim: Claim) -> Claim:
    if claim.tasks < FEWEST_TASKS:
        claim.reason = "too few to tell"
    elif (claim.low or 0) > 0:
        claim.reason = "better"
    elif (claim.high or 0) < 0:
        claim.reason = "worse"
    else:
        claim.reason = "no clear difference"
    return claim
