"""`rsi propose` on harnesses as they usually are: one version of everything, and agents that choose their tools."""

import asyncio
import random

import numpy as np
import pytest
import statsmodels.api as sm
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from scipy import stats

from skillspec_otel import InputError, NotFoundError, Recorder, read_traces, rsi
from skillspec_otel.rsi.stats import effect_within
from tests.simulation import HARMLESS, STORIES, at, call, harmless, is_story_solved, named_in, saved, trace
from tests.support.command import cli

SKILL = ("skill.load", "in", "spec-skill", "7")
SEARCH = call("search", {"query": "specs"})
BOUNDARY = """
id: b/v1
components:
{first}
  - {{kind: tool.call, scope: in, version: 1}}
  - {{kind: prompt.apply, scope: in}}
  - {{kind: model.invoke, scope: out}}
"""


@pytest.mark.parametrize("kind", STORIES)
def test_an_always_loaded_skill_is_named_or_listed(kind):
    assert sum(is_story_solved(kind, seed) for seed in range(40)) >= 36


@pytest.mark.parametrize("kind", HARMLESS)
def test_what_is_harmless_seldom_gets_a_proposal(kind):
    assert sum(bool(named_in(harmless(kind, seed))) for seed in range(60)) <= 3


def change(before, after, *, dependency=("model.invoke", "out", "m"), is_timed=True, is_scored=True):
    """Twenty runs with the parts `before`, and twenty with those `after` a new version of the dependency."""
    rng, traces = random.Random(1), []
    for number in range(40):
        is_later = number >= 20
        parts = [(*dependency, "new" if is_later else "old", at(number) if is_timed else {})]
        scores = {"efficiency/v1": rng.gauss(0.3 if is_later else 0.9, 0.05)} if is_scored else {}
        traces.append(trace(f"run-{number}", parts + (after if is_later else before), scores))
    return traces


@pytest.mark.parametrize(
    "how",
    [{}, {"is_timed": False}, {"is_scored": False}, {"dependency": ("service.response", "out", "index")}],
    ids=str,
)
def test_a_fall_with_a_mechanism_gives_a_sound_hypothesis(how):
    traces = change([SKILL, SEARCH], [SKILL, SEARCH, SEARCH, SEARCH], **how)
    spec = rsi.propose(reversed(traces))
    assert (spec.hypothesis, spec.proposal.component, spec.proposal.alternatives) == (True, "spec-skill", ["search"])
    assert "2 times a run, against 0 before" in spec.issue.summary
    assert rsi.get(traces, spec.issue.sources[0])["subject"]["id"] == "search"
    assert rsi.check_spec(spec, traces) == []
    assert spec.to_markdown().startswith("# Hypothesis: ")


def test_a_component_that_came_with_the_change_is_the_likeliest():
    prompt = ("prompt.apply", "in", "system")
    spec = rsi.propose(change([SKILL, (*prompt, "1"), SEARCH], [SKILL, (*prompt, "2"), SEARCH, SEARCH]))
    assert (spec.proposal.component, spec.proposal.version) == ("system", "2")


def test_a_component_that_holds_the_repeated_call_is_likelier_than_the_rest():
    given, inside = [SKILL, ("skill.load", "in", "zebra", "1")], call("search", {"query": "q"}, parent_id="2")
    assert named_in(change([*given, inside], [*given, inside, inside])) == ["zebra", "spec-skill", "search"]


def test_a_tool_that_begins_to_fail_is_a_mechanism():
    failed = call("search", {"query": "q"}, error_type="ValidationError")
    assert named_in(change([SKILL, SEARCH], [SKILL, failed, SEARCH])) == ["search", "spec-skill"]


def test_with_no_mechanism_it_says_what_fell_when_and_what_changed(tmp_path):
    traces = change([SKILL, SEARCH], [("skill.load", "in", "spec-skill", "8"), SEARCH, call("search", {"query": "b"})])
    said = cli("rsi", "propose", saved(traces, tmp_path / "traces"), code=3).stderr
    assert "efficiency/v1 went from 0.9" in said
    assert "m@old gave way to m@new and spec-skill@8 came in, at 2027-01-01T00:20:00Z in run run-20" in said


def test_a_new_evaluator_gives_no_hypothesis():
    with pytest.raises(NotFoundError, match="rubric@old gave way to rubric@new"):
        rsi.propose(
            change([SKILL, SEARCH, SEARCH], [SKILL, SEARCH, SEARCH], dependency=("evaluation.case", "out", "rubric"))
        )


def test_a_hypothesis_names_nothing_that_is_out():
    search = ("tool.call", "out", "search", "1", {"data": "q"})
    assert named_in(change([search], [search, search])) == []


@pytest.mark.parametrize("data", [None, {}, "", [], {"result": "ok"}, {"password": "[MASKED]"}], ids=repr)
def test_calls_whose_arguments_are_unknown_are_neither_repeats_nor_free_of_them(data):
    traces = change([SKILL, call("search", data)], [SKILL, *[call("search", data)] * 3])
    with pytest.raises(NotFoundError, match="In 20 runs a tool was called again with unknown arguments"):
        rsi.propose(traces)


def repeats_in(calls):
    scores = rsi.scores([trace("run", calls, {})]).scores
    return next((score.mean for score in scores if score.metric == "repeated_work/v1"), 0)


@pytest.mark.parametrize(
    "editor", ["Edit", "MultiEdit", "apply_patch", "mcp__fs__write", "str_replace_editor", "create_file", "applyDiff"]
)
def test_a_call_that_is_made_again_after_an_edit_is_no_repeat(editor):
    tests, edit = call("run_tests", {"only": "unit"}), call(editor, {"file": "a.py"})
    failed_edit = (*edit[:4], edit[4] | {"error_type": "NoSuchFile"})
    assert repeats_in([tests, edit, tests]) == 0
    assert repeats_in([tests, edit, tests, tests]) == 1
    assert repeats_in([tests, failed_edit, tests]) == 1
    assert repeats_in([edit, tests] * 3) == 0


@pytest.mark.parametrize("other", ["TodoWrite", "write_log", "update_plan", "credit_check", "dispatch", "read_file"])
def test_no_other_call_excuses_a_repeat(other):
    assert repeats_in([SEARCH, call(other, {"n": 1}), SEARCH]) == 1


def test_a_repeat_that_ended_before_the_call_that_it_names_counts():
    assert repeats_in([call("search", None, same_arguments_as="1"), call("search", None, arguments_seen=True)]) == 1


def test_a_table_says_where_repeats_are_unknown():
    unknown, known = ([trace("run", [call("search", data)] * 2, {"a/v1": 1})] for data in (None, "q"))
    for notes in rsi.scores(unknown).notes, rsi.compare(known, unknown).notes:
        assert any("In 1 run a tool was called again with unknown arguments" in note for note in notes)
    assert rsi.scores(known).notes == []


def test_tokens_are_improved_only_when_asked():
    def run(number):
        model = (
            "model.invoke",
            "out",
            "m",
            "1",
            {"input_tokens": 100 + 900 * (number % 2) + number, "output_tokens": 9},
        )
        return trace(str(number), [("prompt.apply", "in", "system", "AB"[number % 2]), model], {"correct/v1": 1})

    traces = list(map(run, range(40)))
    assert named_in(traces) == []
    spec = rsi.propose(traces, metrics=["run.tokens/v1"])
    assert (spec.proposal.version, rsi.check_spec(spec, traces)) == ("B", [])
    with pytest.raises(InputError, match=r"tokens: no run is measured on this metric\. Use one of correct/v1"):
        rsi.propose(traces, metrics=["tokens"])


@pytest.mark.parametrize(
    ("harm", "metric"),
    [(("run", None, None, None), "run.crashed/v1"), (("tool.call", "out", "search", "1"), "run.failed_calls/v1")],
)
def test_a_version_that_crashes_or_fails_is_found_with_no_scores(harm, metric):
    def run(number):
        model = [("model.invoke", "out", "m", "1")]
        usual, harmed = [*model, ("tool.call", "out", "search", "1")], [(*harm, {"error_type": "KeyError"})]
        rest = harmed + model * (harm[0] != "run") if number % 2 and number % 5 else usual
        return trace(str(number), [("skill.load", "in", "s", str(number % 2)), *rest], {})

    spec = rsi.propose(map(run, range(60)))
    assert (spec.proposal.version, spec.predict.improve[0].metric) == ("1", metric)


def test_a_version_that_is_further_under_a_ceiling_is_not_blamed():
    def run(number, **bound):
        latency = {"value": (600 if number % 2 else 1900) + number, "target": 2000, **bound}
        return trace(str(number), [("skill.load", "in", "s", str(number % 2))], {"latency_ms/v1": latency})

    assert named_in([run(number, bound="ceiling") for number in range(40)]) == []
    with pytest.raises(NotFoundError):
        rsi.propose(map(run, range(40)), bounds={"latency_ms/v1": "ceiling"})


def test_a_missed_target_that_may_be_a_ceiling_gets_advice_and_a_mistyped_name_is_refused():
    traces = [
        trace(
            str(n), [("skill.load", "in", "s", str(n % 2))], {"ms/v1": {"value": 600 + n % 2 * 900 + n, "target": 2000}}
        )
        for n in range(40)
    ]
    assert "add --ceiling ms/v1" in rsi.propose(traces).issue.summary
    for function in rsi.propose, rsi.scores:
        with pytest.raises(InputError, match="ms: no run is measured"):
            function(traces, bounds={"ms": "ceiling"})


def test_repeats_that_did_not_rise_are_called_weak_evidence():
    assert "no clear rise" in rsi.propose(change([SKILL, SEARCH, SEARCH], [SKILL, SEARCH, SEARCH])).issue.summary


def test_a_version_that_had_a_period_to_itself_is_doubted():
    traces = [
        trace(str(n), [("prompt.apply", "in", "p", str(n // 10), at(n))], {"a/v1": int(n // 10 != 2)})
        for n in range(50)
    ]
    assert "a period to themselves" in rsi.propose(traces).issue.summary


def test_a_skill_that_loads_within_a_model_call_was_chosen():
    model, skill = ("model.invoke", "out", "m", "1", at(0) | {"duration_ms": 9000}), (*SKILL, at(0, 5))
    assert named_in([trace(str(n), [model] + [skill] * (n % 2), {"a/v1": 1 - n % 2}) for n in range(40)]) == []


def test_crashed_runs_that_hide_their_prompt_are_pointed_out():
    crash = ("run", None, None, None, {"error_type": "Overflow"})
    traces = [trace(str(n), [crash if n < 3 else ("prompt.apply", "in", "system", "1")], {}) for n in range(9)]
    assert rsi.scores(traces).notes[0].startswith("3 crashed runs did not show the version of system")


def record_agent(folder, scripts, first_rule=""):
    """Each script is an agent's instructions and the files that it reads."""

    def read_file(path: str) -> str:
        return "text"

    (folder / "boundary.yaml").write_text(BOUNDARY.format(first=first_rule))
    provider = TracerProvider()
    recorder = Recorder(folder / "boundary.yaml", tracer_provider=provider, trace_dir=folder / "runs", strict=True)
    provider.add_span_processor(recorder.span_processor())
    for instructions, files in scripts:
        replies = iter([*(ToolCallPart("read_file", {"path": file}) for file in files), TextPart("done")])

        async def reply(messages, info, replies=replies):
            return ModelResponse([next(replies)])

        agent = Agent(FunctionModel(reply, model_name="m"), name="agent", instructions=instructions, tools=[read_file])
        agent.instrument = InstrumentationSettings(tracer_provider=provider)
        with recorder.run() as run:
            asyncio.run(agent.run("review"))
            run.evaluate("correct/v1", 1, target=1)
    return folder / "runs"


@pytest.mark.parametrize(("files", "named"), [("abcd", []), ("aaaa", ["agent/instructions"])])
def test_a_real_agent_that_reads_four_files_repeats_itself_only_if_they_are_one(tmp_path, files, named):
    runs = record_agent(tmp_path, [("Be quick.", "a"), ("Be thorough.", files)] * 10)
    assert named_in(read_traces(runs)) == named


@pytest.mark.parametrize(("command", "code"), [("check", 0), ("scores", 0), ("propose", 3)])
def test_a_prompt_that_is_new_in_every_run_is_pointed_out(tmp_path, command, code):
    runs = record_agent(tmp_path, [(f"You work for user {number}.", "") for number in range(10)])
    said = cli("rsi", command, runs, code=code)
    assert "agent/instructions has 10 versions in 10 runs" in said.stderr
    assert "sha256" not in said.stdout


def test_the_advice_on_such_a_prompt_gives_it_one_version(tmp_path):
    scripts = [(f"You work for user {number}.", "") for number in range(10)]
    (note,) = rsi.scores(read_traces(record_agent(tmp_path, scripts))).notes
    (again := tmp_path / "again").mkdir()
    scores = rsi.scores(read_traces(record_agent(again, scripts, "  " + note.partition("in the boundary: ")[2])))
    assert (scores.notes, {s.group for s in scores.scores if s.by == "prompt.apply"}) == ([], {"agent/instructions@1"})


@pytest.mark.parametrize("unequal_noise", [0, 3])
@pytest.mark.parametrize("seed", range(5))
def test_the_regression_is_statsmodels(seed, unequal_noise):
    rng = np.random.default_rng(seed)
    strata, feature = rng.integers(4, size=200), (rng.random(200) < 0.3).astype(float)
    outcome = strata + 0.4 * feature + rng.normal(size=200) * (1 + unequal_noise * feature)
    model = sm.OLS(outcome, np.column_stack([feature, np.eye(4)[strata]]))
    fit = max(model.fit(), model.fit(cov_type="HC2", use_t=True), key=lambda fit: fit.bse[0])
    effect = effect_within(strata, feature, outcome)
    assert effect.estimate == pytest.approx((fit.params[0], *fit.conf_int()[0]))
    assert effect.p == pytest.approx(stats.t.sf(fit.tvalues[0], fit.df_resid))


def test_the_regression_that_allows_for_another_feature_is_close_to_statsmodels():
    rng = np.random.default_rng(0)
    strata, feature = rng.integers(4, size=200), (rng.random(200) < 0.5).astype(float)
    other = (rng.random(200) < 0.2 + 0.6 * feature).astype(float)
    outcome = strata + other + rng.normal(size=200)
    model = sm.OLS(outcome, np.column_stack([feature, other, np.eye(4)[strata]]))
    fit = max(model.fit(), model.fit(cov_type="HC2", use_t=True), key=lambda fit: fit.bse[0])
    effect = effect_within(strata, feature, outcome, other)
    assert effect.estimate.value == pytest.approx(fit.params[0])
    assert effect.t == pytest.approx(fit.tvalues[0], rel=0.01)  # its leverage leaves the other feature out
