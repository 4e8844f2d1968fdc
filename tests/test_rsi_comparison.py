"""Counted metrics, bounds, and `rsi compare` with and without a spec."""

import random

import pytest

from skillspec_otel import InputError, Recorder, import_runs, read_traces, rsi
from skillspec_otel.rsi.improvement import parse_spec
from tests.simulation import SPEC, at, call, saved, sides, trace
from tests.support.command import cli

CRASH = ("run", None, None, None, {"error_type": "RuntimeError"})


def model(**fields):
    return "model.invoke", "out", "model-x", "new", fields


def means(*parts):
    return {score.metric: score.mean for score in rsi.scores([trace("a", parts, {})]).scores if score.by == "all"}


def test_metrics_are_counted_from_the_items():
    assert means(
        model(**at(0), duration_ms=500, input_tokens=10, output_tokens=5, cost_usd=0.25),
        call("search", "q", **at(0, 1), duration_ms=100, error_type="Timeout"),
        call("search", "q", **at(0, 2), duration_ms=100),
        call("search", "q", **at(0, 2), duration_ms=100),
        model(**at(0, 3), duration_ms=500, input_tokens=20, output_tokens=5, cost_usd=0.5),
    ) == {
        "run.tokens/v1": 40,
        "run.cost_usd/v1": 0.75,
        "run.duration_ms/v1": 3500,
        "run.failed_calls/v1": 1,
        "repeated_work/v1": 1,
    }


def test_a_total_is_unknown_if_one_call_does_not_tell_its_part():
    assert means(model(input_tokens=10, output_tokens=5, cost_usd=1), model(cost_usd=1)) == {"run.cost_usd/v1": 2}


def test_a_run_that_crashed_does_not_look_cheap():
    assert means(model(input_tokens=10, output_tokens=5), CRASH) == {"run.crashed/v1": 1}


def spec_holding(hold):
    text = (
        "{issue: {summary: s}, proposal: {component: c, change: c}, predict: {improve: [{metric: a/v1}], hold: [%s]}}"
    )
    return parse_spec("# YAML\n" + text % hold, "the test")


def scored_sides(old, new, **goal):
    """The candidate is better on a/v1. Both are also scored on b/v1."""
    rng = random.Random(1)
    return [
        [trace(str(n), [], {"a/v1": a, "b/v1": {"value": b + rng.random(), **goal}}, task_id=str(n)) for n in range(12)]
        for a, b in ((0.3, old), (0.9, new))
    ]


@pytest.mark.parametrize(
    ("old", "new", "goal", "stated", "outcome"),
    [
        (1901, 611, {"target": 2000, "bound": "ceiling"}, "", "supported"),
        (1901, 611, {"target": 2000}, "bound: ceiling", "supported"),
        (1901, 2500, {"target": 2000, "bound": "ceiling"}, "", "rejected"),
        (1901, 611, {"target": 2000, "bound": "floor"}, "", "rejected"),
        (2100, 9000, {"target": 2000}, "bound: floor", "supported"),
        (1000, 1010, {"target": 0}, "", "supported"),
        (1000, 1110, {"target": 0}, "", "rejected"),
    ],
)
def test_a_metric_holds_within_its_bound_and_tolerance(old, new, goal, stated, outcome):
    spec = spec_holding(f"{{metric: b/v1, tolerance: 100, {stated}}}")
    assert rsi.compare(*scored_sides(old, new, **goal), spec).outcome == outcome


def test_a_target_that_may_be_a_ceiling_gets_advice_that_works(tmp_path):
    paths = [
        saved(side, tmp_path / name) for side, name in zip(scored_sides(1901, 611, target=2000), "ab", strict=True)
    ]
    (tmp_path / "spec").write_text(spec_holding("{metric: b/v1, tolerance: 100}").to_yaml())
    assert "add --ceiling b/v1" in cli("rsi", "compare", *paths, "--spec", tmp_path / "spec", code=1).stderr
    cli("rsi", "compare", *paths, "--spec", tmp_path / "spec", "--ceiling", "b/v1")
    assert cli("rsi", "compare", *paths, "--ceiling", "b/v1", "--json").json["claims"][1]["reason"] == "better"


STEADY, SPIKY = [[1900]] * 40, [[300]] * 30 + [[3000]] * 10
"""Latencies for each run, under a ceiling of 2,000. The second has the lower mean."""


def with_latencies(runs, bound):
    """Under a floor, they are negated."""
    sign = 1 if bound == "ceiling" else -1

    def scored(value):
        score = {"name": "a/v1", "value": sign * value, "target": sign * 2000, "bound": bound}
        return "evaluation", None, None, None, {"harness_rsi.evaluation": score}

    return [trace(str(n), list(map(scored, values)), {}, task_id=str(n)) for n, values in enumerate(runs)]


@pytest.mark.parametrize("bound", ["ceiling", "floor"])
@pytest.mark.parametrize(
    ("old", "new", "gain", "outcome", "reason"),
    [
        (STEADY, SPIKY, -250, "rejected", "worse"),
        (SPIKY, STEADY, 250, "supported", "better"),
        (STEADY, [[100, 3500]] * 40, -750, "rejected", "worse"),
        (STEADY, [[300]] * 39 + [[2400]], -10, "inconclusive", "no clear difference"),
    ],
)
def test_room_to_spare_does_not_pay_for_a_miss(bound, old, new, gain, outcome, reason):
    baseline, candidate = with_latencies(old, bound), with_latencies(new, bound)
    result = rsi.compare(baseline, candidate, spec_holding(""))
    assert (result.outcome, result.claims[0].gain) == (outcome, gain)
    assert f"its misses of the {bound} did not move the same way" in result.notes[-1]
    by_task = rsi.compare(baseline, candidate)
    for run in baseline:
        del run.header["task_id"]
    for table in by_task, rsi.compare(baseline, candidate):
        assert (table.claims[0].gain, table.claims[0].reason) == (gain, reason)


@pytest.mark.parametrize("bound", ["ceiling", "floor"])
def test_room_to_spare_counts_if_the_misses_are_no_worse(bound):
    baseline, candidate = with_latencies([[1900]] * 39 + [[2300]], bound), with_latencies([[600]] * 40, bound)
    (claim,) = rsi.compare(baseline, candidate, spec_holding("")).claims
    assert (claim.outcome, claim.gain, claim.by_misses) == ("supported", 1310, False)


@pytest.mark.parametrize(("unscored", "outcome"), [(2, "supported"), (3, "inconclusive")])
def test_a_candidate_may_lack_one_score_in_twenty(unscored, outcome):
    baseline, candidate = sides(1, gain=0.2)
    for number in range(unscored):
        replaced(candidate, number, model())
    assert rsi.compare(baseline, candidate, SPEC).outcome == outcome


def test_a_bound_is_recorded_and_travels(tmp_path):
    recorder = Recorder(trace_dir=tmp_path / "runs", send="never", strict=True)
    with recorder.run("a") as run:
        run.evaluate("latency_ms/v1", 600, target=2000, bound="ceiling")
        with pytest.raises(InputError, match="Write ceiling or floor"):
            Recorder(strict=True).evaluate("a", "latency_ms/v1", 600, target=2000, bound="max")
    cli("export", tmp_path / "runs", "--to", tmp_path / "spans")
    cli("evaluate", "a", "recall/v1", "0.9", "--target=0.8", "--bound=floor", "--to", tmp_path / "spans")
    import_runs(tmp_path / "spans", out=tmp_path / "out")
    scores = rsi.scores(read_traces(tmp_path / "out")).scores
    assert [(score.bound, score.on_target) for score in scores] == [("ceiling", 1), ("floor", 1)]


def test_a_step_can_be_given_its_tokens_and_cost(tmp_path):
    with Recorder(trace_dir=tmp_path, send="never", strict=True).run() as run, run.step("model.invoke", "m") as step:
        step.update(input_tokens=900, output_tokens=40, cost_usd=0.002)
    found = {score.metric: score.mean for score in rsi.scores(read_traces(tmp_path)).scores}
    assert (found["run.tokens/v1"], found["run.cost_usd/v1"]) == (940, 0.002)


def test_a_spec_cannot_reverse_a_recorded_bound():
    spec = spec_holding("{metric: b/v1, tolerance: 1, bound: floor}")
    with pytest.raises(InputError, match="recorded as a ceiling, and is now called a floor"):
        rsi.compare(*scored_sides(600, 3000, target=2000, bound="ceiling"), spec)


@pytest.mark.parametrize("text", ["predict:\n  hold: []\n  hold: []", '{"predict": {"hold": [], "hold": []}}'])
def test_a_key_that_is_given_twice_is_refused(text):
    with pytest.raises(InputError, match="hold is given twice"):
        parse_spec(text, "the test")


def test_what_the_spec_overlooks_is_noted():
    assert rsi.compare(*scored_sides(200, 400, target=0), spec_holding("")).notes == [
        "The spec would change c, which is in no run of either side.",
        "The spec does not hold b/v1, which got worse: from 200 to 400.",
    ]


def replaced(side, number, *parts):
    side[number] = trace(f"run-{number}", parts, {}, task_id=f"task-{number}")


@pytest.mark.parametrize(
    "parts",
    [
        [CRASH],
        [("model.invoke", "out", "model-x", None, {"error_type": "RateLimitError"}), CRASH],
        [model(error_type="RateLimitError"), ("model.invoke", "out", "fallback", "1")],
    ],
    ids=["before any call", "in a call", "with a fallback"],
)
def test_one_run_that_goes_wrong_does_not_stop_a_comparison(parts):
    baseline, candidate = sides(1, gain=0.2)
    replaced(candidate, 0, *parts)
    assert rsi.compare(baseline, candidate, SPEC).outcome == "supported"


def test_a_side_that_always_fell_back_to_another_model_is_refused():
    baseline, candidate = sides(1, gain=0.2)
    for number in range(len(candidate)):
        replaced(candidate, number, model(error_type="NotFound"), ("model.invoke", "out", "fallback", "1"))
    with pytest.raises(InputError, match="models differ"):
        rsi.compare(baseline, candidate, SPEC)


@pytest.mark.parametrize(("crashes", "outcome"), [(3, "inconclusive"), (10, "rejected")])
def test_crashes_count_against_a_candidate(crashes, outcome):
    baseline, candidate = sides(1, gain=0.2)
    for number in range(crashes):
        replaced(candidate, number, model(), CRASH)
    result = rsi.compare(baseline, candidate, SPEC)
    assert (result.outcome, result.claims[-1].metric, result.claims[-1].outcome) == (outcome, "run.crashed/v1", outcome)


@pytest.mark.parametrize("has_task_ids", [True, False])
def test_with_no_spec_every_metric_is_tabulated(has_task_ids):
    baseline, candidate = sides(1, gain=0.2, model="newer")
    for run in () if has_task_ids else candidate:
        del run.header["task_id"]
    result = rsi.compare(baseline, candidate)
    assert (result.outcome, result.tasks) == (None, 40 * has_task_ids)
    assert {c.metric: c.reason for c in result.claims} == {
        "correct/v1": "no clear difference",
        "efficiency/v1": "better",
    }
    assert "the models differ: model-x@new in the baseline, model-x@newer in the candidate" in result.notes[0]


def versioned(path, times):
    """One file, with a version for each of `times`. All but the first are better."""
    traces = [
        trace(
            f"{version}-{n}",
            [model(**at(minute, n))],
            {"efficiency/v1": 0.3 + 0.5 * bool(index) + n / 99, "correct/v1": 1},
            task_id=str(n),
            harness_version=version,
        )
        for index, (version, minute) in enumerate(times.items())
        for n in range(10)
    ]
    (path / "spec").write_text(SPEC.to_yaml())
    return saved(traces[::-1], path / "traces")


def test_one_folder_is_split_by_harness_version(tmp_path):
    traces = versioned(tmp_path, {"zz": 0, "aa": 5})
    said = cli("rsi", "compare", traces)
    assert "better" in said.stdout
    assert "The baseline is harness_version zz, and the candidate is aa." in said.stderr
    cli("rsi", "compare", traces, "--spec", tmp_path / "spec")
    cli("rsi", "compare", traces, "--spec", tmp_path / "spec", "--versions", "aa", "zz", code=1)


@pytest.mark.parametrize(
    ("times", "options", "said"),
    [
        ({"a": 0}, [], "harness_version a alone"),
        ({"a": 0, "b": 1, "c": 2}, [], "--versions OLD NEW"),
        ({"a": 0, "b": 0}, ["--spec=spec"], "--versions OLD NEW"),
        ({"a": 0, "b": 1}, ["--versions", "a", "x"], "Name two of those"),
    ],
)
def test_a_split_is_never_guessed(tmp_path, times, options, said):
    assert said in cli("rsi", "compare", versioned(tmp_path, times), *options, cwd=tmp_path, code=2).stderr


def scored_alike(efficiency, correct):
    """Twenty tasks. Each is run once for every score in `efficiency`."""
    return [
        trace(f"{task}-{n}", [model()], {"efficiency/v1": value, "correct/v1": correct}, task_id=f"task-{task}")
        for task in range(20)
        for n, value in enumerate(efficiency)
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [([0.1, 0.2], [0.15, 0.15]), ([0.15, 0.15], [0.1, 0.2]), ([0.7], [0.6, 0.8]), ([1 / 3, 1 / 3], [1 / 9, 5 / 9])],
)
def test_the_error_of_floats_is_no_gain_or_loss(old, new):
    baseline, candidate = scored_alike(old, 1), scored_alike(new, 1)
    claim = rsi.compare(baseline, candidate, SPEC).claims[0]
    assert (claim.gain, claim.outcome, claim.reason) == (0, "rejected", "it did not gain more than 0")
    by_task = rsi.compare(baseline, candidate)
    for run in baseline:
        del run.header["task_id"]
    by_means = rsi.compare(baseline, candidate)
    assert (by_task.tasks, by_means.tasks) == (20, 0)
    for comparison in by_task, by_means:
        assert {(c.gain, c.reason) for c in comparison.claims} == {(0, "no clear difference")}


@pytest.mark.parametrize("tenths", range(1, 11))
def test_a_change_of_just_the_stated_amount_is_not_more_than_it(tenths):
    higher, lower = tenths / 10, (tenths - 1) / 10
    spec = parse_spec(SPEC.to_yaml().replace("efficiency/v1", "efficiency/v1\n    by: 0.1"), "the test")
    gained, lost = rsi.compare(scored_alike([lower], higher), scored_alike([higher], lower), spec).claims[:2]
    assert (gained.reason, lost.reason) == ("it did not gain more than 0.1", "it held")


@pytest.mark.parametrize(("old", "new", "gain"), [(3e-12, 2e-12, 1e-12), (10**12, 10**12 - 1, 1)])
def test_a_gain_in_the_twelfth_digit_counts(old, new, gain):
    baseline, candidate = (scored_alike([{"value": cost, "target": 0}], 1) for cost in (old, new))
    claim = rsi.compare(baseline, candidate, SPEC).claims[0]
    assert (claim.gain, claim.outcome) == (gain, "supported")


def test_targets_that_differ_only_in_the_seventh_digit_are_unlike():
    baseline, candidate = (scored_alike([{"value": 1, "target": target}], 1) for target in (1_000_001, 1_000_002))
    with pytest.raises(InputError, match="exactly 1000001 in the baseline, exactly 1000002 in the candidate"):
        rsi.compare(baseline, candidate)


def test_one_huge_score_does_not_blur_the_other_tasks():
    baseline, candidate = scored_alike([0.5], 1), scored_alike([0.6], 1)
    for side in baseline, candidate:
        side[0] = scored_alike([1e18], 1)[0]
    assert rsi.compare(baseline, candidate, SPEC).outcome == "supported"


@pytest.mark.parametrize("command", ["scores", "propose", "compare", "compare versions"])
def test_a_name_to_map_that_no_run_has_is_said(tmp_path, command):
    baseline, candidate = sides(1, gain=0.2)
    for version, runs in ("1", baseline), ("2", candidate):
        for run in runs:
            run.id = run.header["trace_id"] = f"v{version}-{run.id}"
            run.header["harness_version"] = version
            run.records = [record.replace(b'"run-', b'"v%s-run-' % version.encode()) for record in run.records]
    for run in candidate:
        run.header["scope_boundary"] = "b/v2"
        run.records = [record.replace(b"correct/v1", b"correct/v2") for record in run.records]
    paths = saved(baseline, tmp_path / "old.jsonl"), saved(candidate, tmp_path / "new.jsonl")
    arguments = {
        "compare": ["compare", *paths],
        "compare versions": ["compare", tmp_path, "--versions", "1", "2"],
    }.get(command, [command, tmp_path])
    renames = ["--map=correct/v2=correct/v1", "--map=b/v2=b/v1", "--map=efficency/v1=speed/v1"]
    said = cli("rsi", *arguments, *renames, code=3 if command == "propose" else 0).stderr
    assert [line for line in said.splitlines() if "--map" in line] == [
        "--map changed nothing for efficency/v1: no run has a score or boundary of that name."
    ]
