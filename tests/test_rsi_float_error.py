"""A score that was added up from parts, or kept in 32 bits, is the same score, in every `rsi` command."""

from functools import reduce
from operator import add

import numpy as np
import pytest

from skillspec_otel import rsi
from tests.simulation import at, call, named_in, trace

NEARLY_ONE = 0.7 + 0.1 + 0.1 + 0.1

# The score as it is meant, the same as arithmetic leaves it, and whether it is on target.
SCORES = {
    "just under its target": ({"value": 1, "target": 1}, {"value": NEARLY_ONE}, True),
    "just under its floor": ({"value": 1, "target": 1, "bound": "floor"}, {"value": NEARLY_ONE}, True),
    "just over its ceiling": ({"value": 0.3, "target": 0.3, "bound": "ceiling"}, {"value": 0.1 + 0.2}, True),
    "just within its floor": ({"value": 0.3, "target": 0.3, "bound": "floor"}, {"value": 0.1 + 0.2}, True),
    "what is left of a subtraction": ({"value": 0, "target": 0}, {"value": 1 - NEARLY_ONE}, True),
    "a fail, of pass or fail": ({"value": 0, "target": 1}, {"value": 1 - NEARLY_ONE}, False),
    "of a thousand parts": ({"value": 100, "target": 100}, {"value": reduce(add, [0.1] * 1000)}, True),
    "near a large target": ({"value": 1_000_001.03, "target": 1e6}, {"value": 1_000_001.03 + 2e-10}, False),
    "in 32 bits": ({"value": 0.9, "target": 0.9, "bound": "floor"}, {"value": float(np.float32(0.9))}, True),
    "a third": ({"value": 1 / 3, "target": 1 / 3, "bound": "floor"}, {"value": float(np.float32(1 / 3))}, True),
    "added up in 32 bits": ({"value": 1, "target": 1}, {"value": float(reduce(add, [np.float32(0.1)] * 10))}, True),
    "of parts in 32 bits": ({"value": 0.3, "target": 1}, {"value": float(np.float32(0.1)) * 3}, False),
    "with a target that was added up": ({"value": 0.3, "target": 0.3}, {"target": 0.1 + 0.2}, True),
}


@pytest.fixture(params=SCORES)
def scored(request):
    exact, changed, is_on_target = SCORES[request.param]
    assert exact != exact | changed
    return exact, exact | changed, is_on_target


def runs_of(version, score):
    return [trace(f"{version}-{n}", [("skill.load", "in", "s", version)], {"m/v1": score}) for n in range(30)]


def test_no_version_is_blamed_for_it(scored):
    exact, blurred, _ = scored
    assert named_in(runs_of("1", exact) + runs_of("2", blurred)) == []


def test_no_change_of_model_is_blamed_for_it(scored):
    def run(number, score):
        model = ("model.invoke", "out", "m", "old" if number < 30 else "new", at(number))
        return trace(str(number), [model, ("skill.load", "in", "s", "1"), *[call("search", "q")] * 2], {"m/v1": score})

    for first, second in scored[:2], scored[1::-1]:
        assert named_in([run(number, first if number < 30 else second) for number in range(60)]) == []


def test_neither_side_is_better_for_it(scored):
    exact, blurred, _ = scored
    (claim,) = rsi.compare(runs_of("1", exact), runs_of("2", blurred)).claims
    assert (claim.gain, claim.reason) == (0, "no clear difference")


def test_it_is_scored_the_same(scored):
    exact, blurred, is_on_target = scored
    overall, first, second = rsi.scores(runs_of("1", exact) + runs_of("2", blurred)).scores
    assert (overall.measured, overall.on_target) == (60, 60 * is_on_target)
    assert (first.mean, first.low, first.high) == (second.mean, second.low, second.high)


@pytest.mark.parametrize("value", [1_000_001, 1_000_001.0, 8191.0078125, 0.900001, 0.1234567])
def test_any_other_score_keeps_its_digits(value):
    assert rsi.scores(runs_of("1", {"value": value, "target": 0})[:1]).scores[0].mean == value
