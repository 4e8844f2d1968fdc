"""The improvement loop."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from skillspec_otel import InputError, NotFoundError, export_runs, import_runs, read_traces, rsi
from tests.simulation import SPEC, WORLDS, is_diagnosed_rightly, saved, sides, trace, world
from tests.support.command import cli
from tests.support.peers import ROOT
from tests.support.runs import append_rows, compact, decide

CONFORMANCE = ROOT / "examples/conformance"


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("story") / "new"
    said = subprocess.run(
        [sys.executable, ROOT / "examples/model-upgrade/story.py", folder], capture_output=True, text=True
    )
    assert said.returncode == 0, said.stderr
    assert "careful: supported" in said.stdout
    assert "hasty: rejected" in said.stdout
    return folder


def test_the_model_upgrade_story_by_the_command_line(story):
    cli("rsi", "check", story / "traffic")
    spec = cli("rsi", "propose", story / "traffic.json", "--json").json
    assert (spec["hypothesis"], spec["proposal"]["component"]) == (True, "repository-spec-skill")
    assert "repository-style-skill" in spec["proposal"]["alternatives"]
    assert cli("rsi", "get", spec["issue"]["sources"][0], story / "traffic").json["same_arguments_as"]
    (story / "spec.md").write_text(cli("rsi", "propose", story / "traffic", "--format=markdown").stdout)
    assert rsi.read_spec(story / "spec.md") == rsi.read_spec(story / "spec.yaml")
    cli("rsi", "check", story / "traffic", "--spec", story / "spec.md")
    for candidate, code in ("careful", 0), ("hasty", 1):
        cli("rsi", "compare", story / "baseline", story / candidate, "--spec", story / "spec.yaml", code=code)
    assert "model model-x@model-x-2026-09-01" in cli("rsi", "scores", story / "traffic").stdout


@pytest.mark.parametrize(("name", "expected"), json.loads((CONFORMANCE / "expected.json").read_text()).items())
def test_the_conformance_files(name, expected):
    findings = cli("rsi", "check", CONFORMANCE / name, "--json", code=int(bool(expected["findings"]))).json["findings"]
    assert [[finding["source"], finding["rule"]] for finding in findings] == expected["findings"]
    scores = rsi.scores(read_traces(CONFORMANCE / name)).scores
    assert {score.metric: abs(score.mean - score.target) for score in scores} == pytest.approx(expected["gaps"])


@pytest.mark.parametrize("kind", WORLDS)
def test_propose_finds_a_planted_cause_and_invents_none(kind):
    assert sum(is_diagnosed_rightly(kind, seed) for seed in range(40)) >= (36 if kind in WORLDS[:3] else 38)


def test_too_thin(tmp_path):
    assert "too thin" in cli("rsi", "propose", CONFORMANCE / "metric-targets.jsonl", code=3).stderr
    # The skill changed exactly when the model did, so nothing tells the two apart.
    parts = [[("model.invoke", "out", "m", version), ("skill.load", "in", "s", version)] for version in "12"]
    with pytest.raises(NotFoundError):
        rsi.propose(trace(str(n), parts[n % 2], {"a/v1": n % 2}) for n in range(100))


def test_repeated_work_is_found_with_no_scores():
    search = ("tool.call", "out", "search", "1", {"data": {"query": "specs"}})
    traces = [
        trace(str(n), [("skill.load", "in", "s", str(n % 2))] + [search] * (1 + n % 3 + 3 * (n % 2)), {})
        for n in range(40)
    ]
    spec = rsi.propose(traces)
    assert (spec.proposal.version, spec.predict.improve[0].metric) == ("1", "repeated_work/v1")
    assert rsi.check_spec(spec, traces) == []


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (lambda spec: spec["issue"]["sources"].append("run-1/999"), "unknown_source"),
        (lambda spec: spec["issue"].update(summary="As run-1/999 shows."), "unknown_source"),
        (lambda spec: spec["issue"].pop("sources"), "no_sources"),
        (
            lambda spec: spec.update(proposal={"component": "model-x", "change": "swap", "sources": ["run-1/0"]}),
            "target_not_in_scope",
        ),
        (
            lambda spec: spec.update(proposal={"component": "bare", "change": "edit", "sources": ["odd/0"]}),
            "target_not_in_scope",
        ),
        (lambda spec: spec["proposal"].update(component="nothing"), "unknown_component"),
        (lambda spec: spec["predict"].update(improve=[]), "untestable"),
        (lambda spec: spec["predict"].update(improve=[{"metric": "happiness"}]), "untestable"),
    ],
)
def test_an_unsound_spec_is_refused_and_reaches_no_adapter(tmp_path, edit, rule):
    traces = [*world("presence", 1)[0], trace("odd", [("tool.call", None, "bare", "1")], {})]
    edit(fields := yaml.safe_load(rsi.propose(traces).to_yaml()))
    (tmp_path / "spec.json").write_text(json.dumps(fields))
    spec = rsi.read_spec(tmp_path / "spec.json")
    assert [finding.rule for finding in rsi.check_spec(spec, traces)] == [rule]
    assert isinstance(rsi.adapt(spec, None, traces), rsi.Rejection)


@pytest.fixture
def with_payloads(tmp_path):
    items = [
        {
            "item_id": "r1",
            "kind": "tool.call",
            "subject": {"id": "search"},
            "data": {"query": "q", "result": "x" * 5000},
        },
        {
            "item_id": "s",
            "kind": "skill.load",
            "harness_rsi.scope": "in",
            "subject": {"id": "skill", "version": "1"},
            "note": "n" * 100,
        },
        {"item_id": "c", "kind": "evaluation.case", "harness_rsi.scope": "out", "data": "RUBRIC"},
        {"item_id": "j", "parent_id": "e", "kind": "prompt.apply", "text": "RUBRIC"},
        {
            "item_id": "e",
            "kind": "evaluation",
            "harness_rsi.evaluation": {"name": "a/v1", "value": 0, "target": 1, "how": "RUBRIC"},
        },
    ]
    records = [{"schema_version": "2", "scope_boundary": "b/v1"}, *items]
    (path := tmp_path / "traces.jsonl").write_text(
        "".join(compact({"trace_id": "run-17", **record}) + "\n" for record in records)
    )
    return path


def test_only_an_item_that_can_take_a_label_is_shown_as_unlabeled(tmp_path):
    records = [{"schema_version": "2"}, {"item_id": "t", "kind": "turn"}, {"item_id": "c", "kind": "tool.call"}]
    (path := tmp_path / "traces.jsonl").write_text("".join(compact({"trace_id": "r", **r}) + "\n" for r in records))
    assert cli("rsi", "project", path).stdout.splitlines()[1:] == ["r/t turn", "r/c tool.call [unlabeled]"]
    assert cli("show", path).stdout.count("[unlabeled]") == 1


def test_a_projection_keeps_the_skeleton_and_get_gives_the_rest(with_payloads):
    lines = cli("rsi", "project", with_payloads).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == [f"run-17/{item}" for item in ("r1", "s", "c", "e", "j")]
    assert lines[1] == 'run-17/r1 tool.call [unlabeled] search data={"query":"q","result":"[compacted]"}'
    assert cli("rsi", "get", "run-17/r1", with_payloads).json["data"]["result"] == "x" * 5000
    cli("rsi", "get", "run-17/none", with_payloads, code=3)
    small = cli("rsi", "project", with_payloads, "--budget=400").stdout
    assert len(small) <= 400 < len("\n".join(lines))
    assert len(small.splitlines()) == len(lines)
    assert "needs" in cli("rsi", "project", with_payloads, "--budget=50", code=2).stderr
    assert "harness_rsi.scope" not in cli("rsi", "project", with_payloads, "--json").json["lines"][1]


@pytest.mark.parametrize(("component", "code"), [("skill", 0), ("search", 1)])
def test_a_command_writes_the_spec_and_never_sees_the_rubric(tmp_path, with_payloads, component, code):
    cited = {"sources": ["run-17/s"]}
    answer = {
        "issue": {"summary": "s", **cited},
        "proposal": {"component": component, "change": "c", **cited},
        "predict": {"improve": [{"metric": "a/v1"}], **cited},
    }
    (tmp_path / "answer").write_text(f"Here it is:\n```yaml\n{yaml.safe_dump(answer)}```\nGood luck.")
    stand_in = shlex.join(["sh", "-c", "cat >prompt; cat answer"])
    cli("rsi", "propose", with_payloads, "--with", stand_in, code=code, cwd=tmp_path)
    assert "run-17/e evaluation a/v1=0" in (prompt := (tmp_path / "prompt").read_text())
    assert "RUBRIC" not in prompt


def test_unmeasured_is_not_zero_and_versions_mix_only_by_a_mapping():
    traces = [
        trace("a", [], {"m/v1": 1}),
        trace("b", [], {"m/v2": 0.5}),
        trace("c", [], {}),
        trace("d", [], {"m/v1": 0}, scope_boundary="b/v2"),
    ]

    def rows(**options):
        return [(s.boundary, s.metric, s.measured, s.unmeasured, s.mean) for s in rsi.scores(traces, **options).scores]

    assert rows() == [("b/v1", "m/v1", 1, 2, 1), ("b/v1", "m/v2", 1, 2, 0.5), ("b/v2", "m/v1", 1, 0, 0)]
    assert rows(renames={"m/v1": "m/v2", "b/v1": "b/v2"}) == [("b/v2", "m/v2", 3, 1, 0.5)]


def test_intervals_are_scipys():
    from scipy import stats

    values, passes = [0.2, 0.5, 0.4, 0.9], [1, 1, 1, 0]
    traces = [trace(str(n), [], {"a/v1": a, "b/v1": b}) for n, (a, b) in enumerate(zip(values, passes, strict=True))]
    a, b = rsi.scores(traces).scores
    assert (a.low, a.high) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert (b.low, b.high) == pytest.approx(tuple(stats.binomtest(3, 4).proportion_ci()))


def test_a_plain_run_joins_in_with_its_published_verdict(tmp_path):
    spec = shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path)
    append_rows(decide(spec, "review this", tmp_path / "runs"), {"event": "native_search"})
    decide(spec, "any news?", tmp_path / "runs")
    export_runs(tmp_path / "runs", to=tmp_path / "spans")
    cli("align", tmp_path / "runs", "--spec", spec, "--publish", "--to", tmp_path / "spans", code=1)
    import_runs(tmp_path / "spans", out=tmp_path / "out")
    (boundary := tmp_path / "boundary.yaml").write_text("id: b/v1\ncomponents: [{kind: skill.load, scope: in}]")
    assert "--boundary" in cli("rsi", "project", tmp_path / "out", code=3).stderr
    assert (
        "/spec skill.load [in] demo.review@sha256:"
        in cli("rsi", "project", tmp_path / "out", "--boundary", boundary).stdout
    )
    traces = list(read_traces([tmp_path / "out", tmp_path / "spans"], boundary=boundary))
    assert rsi.check(traces) == []
    assert [(s.measured, s.unmeasured, s.mean) for s in rsi.scores(traces).scores] == [(1, 1, 0)] * 2


def test_compare_seldom_supports_what_makes_no_difference():
    assert sum(rsi.compare(*sides(seed), SPEC).outcome == "supported" for seed in range(200)) <= 10


@pytest.mark.parametrize(
    ("change", "outcome"),
    [({"gain": 0.2}, "supported"), ({"gain": -0.2}, "rejected"), ({"gain": 0.2, "loss": 0.3}, "rejected")],
)
def test_compare_supports_or_rejects(change, outcome):
    assert rsi.compare(*sides(1, **change), SPEC).outcome == outcome


def test_compare_cannot_tell_from_a_few_tasks(tmp_path):
    (tmp_path / "spec").write_text(SPEC.to_yaml())
    few = [saved(side, tmp_path / name) for side, name in zip(sides(1, gain=0.2, tasks=3), "ab", strict=True)]
    assert cli("rsi", "compare", *few, "--spec", tmp_path / "spec", "--json", code=3).json["outcome"] == "inconclusive"


def test_compare_cannot_tell_if_the_candidate_often_went_unscored():
    baseline, candidate = sides(1, gain=0.2)
    for crashed in candidate[:10]:
        del crashed.records[1:]
    assert rsi.compare(baseline, candidate, SPEC).outcome == "inconclusive"


def test_compare_refuses_unlike_models():
    with pytest.raises(InputError, match="models differ"):
        rsi.compare(*sides(1, gain=0.2, model="newer"), SPEC)


@pytest.mark.parametrize("calls_with_no_version", [1, 40])
def test_a_failed_or_streamed_call_is_no_other_model(calls_with_no_version):
    baseline, candidate = sides(1, gain=0.2)
    for run in candidate[:calls_with_no_version]:
        run.records[0] = run.records[0].replace(b',"version":"new"', b"")
    comparison = rsi.compare(baseline, candidate, SPEC)
    assert comparison.outcome == "supported"
    assert "a model gave no version" in comparison.notes[0]
    assert {score.group for score in rsi.scores(baseline + candidate).scores if score.by == "model"} == {"model-x@new"}


def test_a_model_with_no_version_gets_the_one_in_use_at_its_time_or_none():
    traces = [
        trace(f"run-{day}", [("model.invoke", "out", "m", version)], {"correct/v1": 1})
        for day, version in enumerate(["old", None, "old", None, "new", None, "new"])
    ]
    for day, each in enumerate(traces, 1):
        each.records[0] = each.records[0][:-1] + b',"time":"2027-01-0%dT00:00:00Z"}' % day
    scores = rsi.scores(traces)
    assert {s.group: s.measured for s in scores.scores if s.by == "model"} == {"m": 1, "m@new": 3, "m@old": 3}
    assert "In 1 run a model gave no version, and it may have been any of several." in scores.notes


def test_compare_refuses_unlike_evaluators_unless_they_are_mapped():
    baseline, candidate = sides(1, gain=0.2)
    for run in candidate:
        run.records = [record.replace(b"correct/v1", b"correct/v2") for record in run.records]
    with pytest.raises(InputError, match="evaluator versions differ"):
        rsi.compare(baseline, candidate, SPEC)
    assert rsi.compare(baseline, candidate, SPEC, renames={"correct/v2": "correct/v1"}).outcome == "supported"


@pytest.fixture(scope="module")
def enough_for_workers(tmp_path_factory):
    """Two sides, each of six tasks for a worker."""
    folder = tmp_path_factory.mktemp("large")
    baseline, candidate = sides(1, gain=0.2, tasks=60)
    for each in baseline + candidate:
        each.records.append(
            compact({"trace_id": each.id, "item_id": "x", "kind": "turn", "note": "n" * 10**5}).encode()
        )
    return saved(baseline, folder / "baseline.jsonl"), saved(candidate, folder / "candidate.jsonl")


@pytest.mark.parametrize("command", ["project", "scores", "compare"])
def test_workers_give_what_one_process_does(enough_for_workers, command):
    alone, together = (cli("rsi", command, *enough_for_workers, "--jobs", jobs) for jobs in (1, 2))
    assert "efficiency/v1" in alone.stdout
    assert (together.stdout, together.stderr) == (alone.stdout, alone.stderr)


def test_an_error_in_a_worker_is_told_as_any_other(tmp_path):
    scores = {"latency_ms/v1": {"value": 1, "target": 2, "bound": "ceiling"}}
    path = saved([trace(f"run-{n}", [], scores) for n in range(60)], tmp_path / "runs.jsonl")
    path.write_text(path.read_text().replace('"kind"', f'"note":"{"n" * 10**5}","kind"'))
    said = cli("rsi", "scores", path, "--floor", "latency_ms/v1", "--jobs", 2, code=2).stderr
    assert said.startswith("error: latency_ms/v1: its target was recorded as a ceiling")
