"""Intervals and tests. The distributions are scipy's."""

from collections.abc import Sequence
from math import sqrt
from typing import Any, NamedTuple

from skillspec_otel.model.errors import InputError
from skillspec_otel.system.installing import command_to_install

try:
    import numpy as np
    from scipy import special
except ImportError:
    raise InputError("rsi", "its statistics need scipy", f"Run `{command_to_install('scipy')}`") from None

__all__ = ["Array", "Effect", "Estimate", "effect_between", "effect_within", "mean_of", "np", "score_of"]

Array = np.ndarray[Any, Any]
_TINY = 1e-9
_LEAST_SPREAD = 2.5  # what five runs with a feature and five without give


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None
    """The 95% interval; None with a single run."""


def mean_of(values: Sequence[float]) -> Estimate:
    """With Student's t interval."""
    sample = np.asarray(values, dtype=float)
    mean = float(sample.mean())
    if len(sample) < 2:
        return Estimate(mean, None, None)
    margin = float(special.stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / sqrt(len(sample)))
    return Estimate(mean, mean - margin, mean + margin)


def score_of(values: Sequence[float]) -> Estimate:
    """A pass rate gets the Clopper-Pearson interval, since Student's would call ten passes in ten certain."""
    if not set(values) <= {0, 1}:
        return mean_of(values)
    passes, failures = sum(values), len(values) - sum(values)
    low = float(special.betaincinv(passes, failures + 1, 0.025)) if passes else 0.0
    high = float(special.betaincinv(passes + 1, failures, 0.975)) if failures else 1.0
    return Estimate(passes / len(values), low, high)


class Effect(NamedTuple):
    estimate: Estimate
    t: float
    p: float
    """One-sided: that the outcome is no higher with the feature than without."""


def effect_within(strata: Any, feature: Array, outcome: Array, besides: Array | None = None) -> Effect | None:
    """How much higher the outcome is with the feature, comparing only runs in one stratum, and allowing for `besides`.

    This is least squares with a fixed effect for each stratum. None if too few runs differ in the feature there, or
    none in the outcome.
    """
    if not len(outcome) or not np.ptp(outcome):
        return None
    sizes = np.maximum(np.bincount(strata), 1)

    def centred(values: Array) -> Array:
        return np.asarray(values - (np.bincount(strata, values) / sizes)[strata])

    x, y = centred(feature), centred(outcome)
    # A stratum whose runs all agree on the feature says nothing of it, not even of the noise.
    useful = np.abs(x) > _TINY
    if besides is not None and (z := centred(besides)) @ z > _TINY:
        x, y = x - z * (x @ z) / (z @ z), y - z * (y @ z) / (z @ z)
    x, y, strata = x[useful], y[useful], strata[useful]
    spread, freedom = float(x @ x), len(x) - np.count_nonzero(np.bincount(strata)) - 1 - (besides is not None)
    if spread < _LEAST_SPREAD or freedom < 1:
        return None
    slope = float(x @ y) / spread
    residuals = y - slope * x
    leverage = np.minimum(1 / sizes[strata] + x**2 / spread, 0.95)
    # The larger of the usual error and one that allows for unequal noise (HC2): each fails where the other holds.
    variance = max(
        float(residuals @ residuals) / freedom / spread, float(np.sum(x**2 * residuals**2 / (1 - leverage))) / spread**2
    )
    error = max(sqrt(variance), _TINY * float(np.abs(outcome).max()), 1e-300)
    margin = float(special.stdtrit(freedom, 0.975)) * error
    return Effect(
        Estimate(slope, slope - margin, slope + margin), slope / error, float(special.stdtr(freedom, -slope / error))
    )


def effect_between(first: Array, second: Array) -> Effect | None:
    """How much higher the second sample is than the first. NaN, for unmeasured, is left out."""
    outcome, is_second = np.concatenate([first, second]), np.repeat([0.0, 1.0], [len(first), len(second)])
    measured = ~np.isnan(outcome)
    return effect_within(np.zeros(int(measured.sum()), dtype=int), is_second[measured], outcome[measured])
