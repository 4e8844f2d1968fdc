"""A run's result on each metric: those that it was scored on, and those that are counted from its items."""

from collections.abc import Iterable
from math import ceil, inf, isclose, log10
from statistics import fmean

from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.kinds import MODEL, RUN
from skillspec_otel.model.scores import BOUNDS, VERDICT_METRIC, Bound
from skillspec_otel.model.times import parse_time
from skillspec_otel.rsi.trace import WORK, Item, is_number

REPEATED_WORK = "repeated_work/v1"
CRASHED = "run.crashed/v1"
FAILED_CALLS = "run.failed_calls/v1"
TOKENS = "run.tokens/v1"
COST = "run.cost_usd/v1"
DURATION = "run.duration_ms/v1"

WASTE = (CRASHED, FAILED_CALLS, REPEATED_WORK)
"""Less of these is always better."""
EFFORT = (TOKENS, COST, DURATION)
"""More of these may be the price of better work."""
COUNTED = WASTE + EFFORT

CALL_KINDS = (MODEL, *WORK)

SURE_DIGITS = 13
"""A float has about 16, and adding a score up from its parts blurs the last few."""
_ERROR_OF_32_BITS = 5e-7  # after a few additions


class Measure(Struct, frozen=True, gc=False):
    value: float
    gap: float
    """By how much the target is missed."""
    item_id: str = ""
    target: float = 0
    bound: Bound | None = "ceiling"
    weight: float = 0
    """It is 0 only for what is counted, so that the owner's own scores come first."""

    @property
    def signed_gap(self) -> float:
        """It is below 0 by as much as the value has to spare within a ceiling or a floor."""
        if not self.bound:
            return self.gap
        return self.value - self.target if self.bound == "ceiling" else self.target - self.value

    @property
    def can_have_room_to_spare(self) -> bool:
        """What is counted has a ceiling of 0, and is never under it."""
        return bool(self.bound and self.weight)


_ZERO = Measure(0, 0)


def metrics_to_show(of_runs: Iterable[dict[str, Measure]]) -> list[str]:
    """Each that was scored, and then each counted one that is not 0 in every run."""
    seen = {metric for measures in of_runs for metric, measure in measures.items() if measure.weight or measure.value}
    return sorted(seen.difference(COUNTED)) + [metric for metric in COUNTED if metric in seen]


def advice_on_bound(metric: str, measure: Measure) -> str | None:
    """A target of 0 or 1 is usually the end of its scale. Any other that is missed may have been meant as a limit."""
    if measure.bound or measure.target in (0, 1):
        return None
    bound = "ceiling" if measure.value < measure.target else "floor"
    return (
        f"{metric} has a target of exactly {measure.target:g}, so a miss on either side counts. "
        f'If that is a {bound}, add --{bound} {metric}, or record it with bound="{bound}".'
    )


def has_numbers(evaluation: Item) -> bool:
    return is_number(evaluation.score.get("value")) and is_number(evaluation.score.get("target"))


def scored_measure(name: str, evaluations: list[Item], bound: Bound | None) -> Measure | None:
    """The mean of a run's scores on one metric; of published verdicts, the latest."""
    evaluations = list(filter(has_numbers, _latest_verdict(evaluations) if name == VERDICT_METRIC else evaluations))
    if not evaluations:
        return None
    first = evaluations[0].score
    recorded = first["bound"] if first.get("bound") in BOUNDS else None
    if bound and recorded and bound != recorded:
        raise InputError(name, f"its target was recorded as a {recorded}, and is now called a {bound}", "Mend one")
    bound = bound or recorded
    values, targets = ([_as_meant(item.score[member]) for item in evaluations] for member in ("value", "target"))
    values = [target if _is_nearly(value, target) else value for value, target in zip(values, targets, strict=True)]
    gap = fmean([_gap(*pair, bound) for pair in zip(values, targets, strict=True)])
    return Measure(
        value=without_float_error(fmean(values), max(map(abs, values))),
        gap=without_float_error(gap, max(map(abs, values + targets))),
        item_id=str(evaluations[0].item_id),
        target=without_float_error(fmean(targets), max(map(abs, targets))),
        bound=bound,
        weight=first["weight"] if is_number(first.get("weight")) else 1,
    )


def _as_meant(number: float) -> float:
    """The 0.9 of a 32-bit float, as NumPy and PyTorch give, arrives as 0.8999999761581421."""
    short = number if number.is_integer() else float(f"{number:.4g}")
    return short if _is_nearly(number, short) else number


def _is_nearly(number: float, other: float) -> bool:
    """A whole number is taken to be exact."""
    return not number.is_integer() and isclose(number, other, rel_tol=_ERROR_OF_32_BITS)


def without_float_error(result: float, largest_operand: float, digits: int = SURE_DIGITS) -> float:
    """Or 0.7 + 0.1 + 0.1 + 0.1 would miss a target of 1, and in every run alike, so that it would look certain.

    An operand below 1 counts as 1, since it may be what was left of `1 - accuracy`.
    """
    if largest_operand == inf or result in (0, 1):  # most targets, and many scores
        return result or 0.0
    return round(result, digits - ceil(log10(max(largest_operand, 1)))) or 0.0  # never a negative zero


def _gap(value: float, target: float, bound: Bound | None) -> float:
    is_within = (bound == "ceiling" and value < target) or (bound == "floor" and value > target)
    return 0 if is_within else abs(value - target)


def _latest_verdict(items: list[Item]) -> list[Item]:
    """Nothing, if that cannot be told: the first release did not say when it published one."""

    def order(item: Item) -> tuple[int, int]:
        return parse_time(item.published) or 0, item.records if type(item.records) is int else 0

    last = max(map(order, items))
    latest = [item for item in items if order(item) == last]
    return latest[:1] if all(item.score == latest[0].score for item in latest) else []


def counted_measures(items: list[Item], repeats: list[Item] | None) -> dict[str, Measure]:
    """A metric is absent where the items do not tell it."""
    failures = [item for item in items if item.error_type]
    crashes = [item for item in failures if item.kind == RUN]
    measures = {
        CRASHED: _count(crashes[:1]),
        FAILED_CALLS: _count([item for item in failures if item.kind in CALL_KINDS]),
    }
    if repeats is not None:
        measures[REPEATED_WORK] = _count(repeats)
    if crashes:  # it did not do the whole job, and must not look cheap or quick for that
        return measures
    answered = [item for item in items if item.kind == MODEL and not item.error_type]
    amounts = {
        TOKENS: _total([tokens for call in answered for tokens in (call.input_tokens, call.output_tokens)]),
        COST: _total([call.cost_usd for call in answered]),
        DURATION: _duration_ms(items),
    }
    return measures | {name: Measure(amount, amount) for name, amount in amounts.items() if amount is not None}


def _count(items: list[Item]) -> Measure:
    return Measure(len(items), len(items), str(items[0].item_id)) if items else _ZERO


def _total(amounts: list[float]) -> float | None:
    return sum(amounts) if amounts and all(map(is_number, amounts)) else None


def _duration_ms(items: list[Item]) -> float | None:
    """From the start of the first timed item to the end of the last."""
    timed = [(parse_time(item.time), item.duration_ms) for item in items if item.duration_ms is not None]
    periods = [(start_ns / 1e6, took_ms) for start_ns, took_ms in timed if start_ns and is_number(took_ms)]
    if not periods:
        return None
    return round(float(max(start + took for start, took in periods) - min(periods)[0]), 3)
