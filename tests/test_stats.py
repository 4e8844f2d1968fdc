"""`stats`. On the trial's week, its figures are held to counts taken from the runs' own files."""

import json
from collections import Counter

import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from skillspec_otel import run_stats
from skillspec_otel.gate.stats import wilson_interval
from tests.support.command import cli
from tests.support.gating import HARMLESS, VIOLATION, commit, edit, git


def facts_of(run):
    events = [json.loads(path.read_text()) for path in sorted(run.glob("events/*.json"))]
    rows = [json.loads(line) for line in (run / "execution.jsonl").read_text().splitlines()]
    forbids = [name for event in events for name in event["data"].get("forbid", ())]
    return {
        "skill": events[0]["skill_id"],
        "route": events[-1]["data"]["route"],
        "rules": events[-1]["data"]["matched_rules"],
        "failed": "native_search_as_answer" in forbids and any(row["event"] == "native_search" for row in rows),
        "tokens": sum(row.get("total_tokens", 0) for row in rows),
    }


@pytest.fixture
def runs(week):
    return [facts_of(run) for run in week.glob(".skillspec/traces/run-*")]


def groups(by):
    return cli("stats", "--spec", "skills", "--by", by, "--json").json["groups"]


def test_which_skill_fails_most(runs):
    failures = Counter(run["skill"] for run in runs if run["failed"])
    found = {group["name"]: group["outcomes"]["failed"] for group in groups("skill")}
    assert (+Counter(found), list(found.values())) == (failures, [5, 5, 0])


def test_what_each_route_costs(runs):
    tokens = Counter()
    for run in runs:
        tokens[run["skill"], run["route"]] += run["tokens"]
    assert {(group["skill_id"], group["name"]): group["tokens"]["total"] for group in groups("route")} == tokens


def test_which_rules_never_fire(runs):
    found = groups("rule")
    assert {group["name"]: group["runs"] for group in found if group["runs"]} == Counter(
        rule for run in runs for rule in run["rules"]
    )
    assert (found[0]["name"], found[0]["runs"]) == ("repeated_readiness_can_be_saved", 0)


def test_versions_are_named_by_their_commits(week):
    first, second = (group for group in groups("spec") if group["skill_id"] == "dev.repo_readiness")
    assert [second["name"], first["name"]] == git(week, "log", "--format=%h", "--abbrev=12").split()
    assert (second["description"].endswith("Tuesday edit"), second["trend"]) == (True, "unclear")


def test_what_proof_is_most_often_missing(week):
    lines = cli("stats", "--spec", "skills", "--by", "proof").stdout.splitlines()
    assert any("untracked_stdout_scrollback" in line and "stdout_captured=true" in line for line in lines[1:3])
    assert "do not backfill" in lines[-1]


def test_a_version_that_made_things_worse(project):
    for row in [HARMLESS] * 10, [VIOLATION] * 9 + [HARMLESS]:
        edit(project.spec, "\ntitle: ", "\ntitle: New ")
        commit(project.folder)
        for each in row:
            project.run(each)
    _, later = run_stats(project.runs, spec=project.spec, by="spec").groups
    assert later.trend == "worse"
    theirs = confint_proportions_2indep(9, 10, 0, 10, method="newcomb")
    assert (later.change.low, later.change.high) == pytest.approx(theirs, abs=1e-6)


def test_tokens_that_are_unknown_or_estimated_are_in_no_mean(project):
    for counts in {"total_tokens": 100}, {"input_tokens": 250, "output_tokens": 50}, {"agent_visible_tokens": 7}, {}:
        project.run(HARMLESS, {"event": "stats_collected", **counts})
    (group,) = run_stats(project.runs, spec=project.spec, by="route").groups
    assert (group.runs, group.tokens.runs, group.tokens.mean, group.estimated_tokens.mean) == (4, 2, 200, 7)


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 11), (5, 29), (10, 10), (317, 20_000)])
def test_the_interval_is_that_of_statsmodels(hits, count):
    ours, theirs = wilson_interval(hits, count), proportion_confint(hits, count, method="wilson")
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=1e-6)
