"""The Python names that users may rely on, and no others."""

import pytest

import skillspec_otel
from skillspec_otel import rsi
from tests.support.hosts import Host, lines

PUBLIC = {
    skillspec_otel: "BackendError Decision InputError NotFoundError Recorder Report Run RunResult SkillSpecOtelError "
    "Step align_runs current_run export_runs import_runs read_traces replay_runs rsi run_stats show_runs",
    rsi: "Adapter Candidate Comparison Finding ImprovementSpec Rejection Trace adapt check check_spec compare "
    "compare_versions get "
    "project propose propose_with read_spec scores",
}


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


@pytest.mark.parametrize("package", PUBLIC, ids=lambda package: package.__name__)
def test_dir_and_all_give_just_the_public_names_and_each_loads(package):
    assert public(package) == sorted(set(package.__all__) - {"__version__"}) == PUBLIC[package].split()
    assert all(getattr(package, name) for name in package.__all__)


def test_a_run_and_a_step_show_none_of_their_insides(tmp_path):
    with Host(tmp_path).recorder().run() as run, run.step("tool.call", "t") as step:
        assert skillspec_otel.current_run() is run
    assert " ".join(public(run)) == (
        "decide decide_async decision evaluate id observe path phase problems record resume step turn"
    )
    assert " ".join(public(step)) == "data id kind name subject update version"


def test_no_field_overrides_what_a_row_says_of_itself(tmp_path):
    with (host := Host(tmp_path)).recorder().run("run-1") as run:
        run.record("forbid_violated", event="click", given_event="taken", run_id="theirs", schema=2, at_unix_ms=7)
    assert lines(host.back()[0], "execution.jsonl") == [
        {
            "schema": "skillspec.execution.v1",
            "run_id": "run-1",
            "event": "forbid_violated",
            "at_unix_ms": 7,
            "given_event": "taken",
            "given_given_event": "click",
            "given_run_id": "theirs",
            "given_schema": 2,
        }
    ]


def test_a_field_that_agrees_with_the_row_is_not_repeated(tmp_path):
    with (host := Host(tmp_path)).recorder().run("run-1") as run:
        run.record("note", event="note", run_id="run-1", at_unix_ms=7)
    assert list(lines(host.back()[0], "execution.jsonl")[0]) == ["schema", "run_id", "event", "at_unix_ms"]


def test_no_field_overrides_the_kind_of_a_decision_event(tmp_path):
    with (host := Host(tmp_path)).recorder().run("run-1") as run:
        run.decision("outcome_recorded", event="click")
    (event,) = lines(host.back()[0], "trace.jsonl")
    assert event["data"] == {"event": "outcome_recorded", "given_event": "click"}
