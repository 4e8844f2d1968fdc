"""Late scores: masking shows in their run's status, and of two verdicts the later one counts."""

import json
import shutil

import pytest

from skillspec_otel import export_runs, import_runs, read_traces, rsi
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.hosts import Host
from tests.support.peers import ROOT
from tests.support.runs import append_rows, compact, decide, make_run
from tests.support.spans import exported, imported
from tests.support.stand_ins import Tempo

KEY = "sk-" + "Ab1" * 12


def with_late_score(run, name="rating/v1", **fields):
    scored = {"name": name, "value": 1, "target": 1}
    item = {"trace_id": "run-1", "item_id": "late-1", "kind": "evaluation", "harness_rsi.evaluation": scored, **fields}
    (run / "rsi.late.jsonl").write_text(compact(item) + "\n")
    return run


@pytest.mark.parametrize(
    ("fields", "options", "status"),
    [
        ({}, {}, "complete"),
        ({"name": "acme-rating/v1"}, {"mask": "acme"}, "masked"),
        ({"note": KEY}, {}, "masked"),
        ({"password": 1234}, {}, "masked"),
    ],
)
def test_a_run_whose_late_score_alone_was_masked_is_masked(tmp_path, fields, options, status):
    (sent,) = export_runs(with_late_score(make_run(tmp_path), **fields), to=tmp_path / "spans", **options).runs
    (back,) = import_runs(tmp_path / "spans", out=tmp_path / "out").runs
    (again,) = imported(exported(tmp_path / "out/run-1"), tmp_path / "again").runs
    assert [run.status for run in (sent, back, again)] == [status] * 3
    assert (tmp_path / "out/run-1/events").is_dir()  # no verdict turns on it


def test_follow_marks_it_too(tmp_path):
    run = make_run(tmp_path)
    with InProcessFollower(tmp_path) as follower:
        follower.look_at(run)
        follower.look_at(with_late_score(run, password=1234))
    assert import_runs(follower.spans, out=tmp_path / "out").runs[0].masked == ["late_score"]


def test_a_masked_score_from_evaluate_marks_a_run_that_was_imported_before(tmp_path):
    imported(exported(make_run(tmp_path)), tmp_path / "out")
    cli("evaluate", "run-1", "rating/v1", 1, "--target=1", "--turn", KEY, "--to", tmp_path / "late")
    assert import_runs(tmp_path / "late", out=tmp_path / "out").runs[0].status == "masked"
    assert cli("show", tmp_path / "out", "--json").statuses == ["masked"]


def test_a_masked_score_from_a_recorder_marks_its_run(tmp_path):
    recorder = (host := Host(tmp_path)).recorder(mask="acme")
    with recorder.run("run-1") as run:
        run.record("row")
    recorder.evaluate("run-1", "acme-rating/v1", 1, target=1)
    assert host.back()[0].masked == ["late_score"]


class Publishing:
    """Runs that pass under their own spec, and are unproven under another skill's."""

    def __init__(self, folder, count):
        self.runs, self.boundary = folder / "runs", folder / "boundary.yaml"
        self.specs = {"pass": shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", folder)}
        self.specs["unproven"] = folder / "other.spec.yml"
        self.specs["unproven"].write_text((folder / "skill.spec.yml").read_text().replace("demo.review", "another"))
        self.boundary.write_text("id: b\ncomponents: [{kind: skill.load, scope: in}]")
        for _ in range(count):
            run = decide(self.specs["pass"], "review this", self.runs)
            append_rows(run, {"event": "route_fulfilled", "id": "read_repository"})

    def publish(self, verdict, *where):
        cli("align", *where, "--spec", self.specs[verdict], "--publish", code=0 if verdict == "pass" else 3)

    def passes(self, *paths, **options):
        traces = read_traces(paths or None, boundary=self.boundary, **options)
        return sum(score.measured for score in rsi.scores(traces).scores if score.by == "all")


@pytest.mark.parametrize(
    "verdicts",
    [["unproven", "pass"], ["pass", "unproven"], ["pass", "unproven", "pass"], ["unproven", "pass", "unproven"]],
    ids=" then ".join,
)
def test_the_verdict_that_was_published_last_counts(tmp_path, verdicts):
    fleet, spans = Publishing(tmp_path, 8), tmp_path / "spans"
    export_runs(fleet.runs, to=spans)
    for verdict in verdicts:
        fleet.publish(verdict, fleet.runs, "--to", spans)
        import_runs(spans, out=tmp_path / "out")
    export_runs(tmp_path / "out", to=tmp_path / "second-trip")
    expected = 8 if verdicts[-1] == "pass" else 0
    assert [fleet.passes(tmp_path / name) for name in ("spans", "out", "second-trip")] == [expected] * 3
    assert rsi.check(read_traces(tmp_path / "out", boundary=fleet.boundary)) == []


def test_publishing_twice_changes_nothing_that_is_imported(tmp_path):
    fleet, spans, late = Publishing(tmp_path, 1), tmp_path / "spans", []
    export_runs(fleet.runs, to=spans)
    for _ in range(2):
        fleet.publish("pass", fleet.runs, "--to", spans)
        import_runs(spans, out=tmp_path / "out")
        late.append(next(tmp_path.glob("out/*/rsi.late.jsonl")).read_bytes())
    assert late[0] == late[1]


@pytest.mark.parametrize("backend", ["jaeger", "tempo"])
def test_a_verdict_that_comes_back_counts_in_a_backend(tmp_path, request, running, backend):
    """Jaeger keeps the last span with an id, and the Tempo stand-in the first."""
    server = running(Tempo()) if backend == "tempo" else request.getfixturevalue(backend)
    fleet = Publishing(tmp_path, 1)
    (sent,) = export_runs(fleet.runs, endpoint=server.endpoint, final=True).runs
    for verdict in "pass", "unproven", "pass":
        fleet.publish(verdict, "--from", server.url, "--run", sent.run_id, "--endpoint", server.endpoint)
    assert fleet.passes(from_url=server.url, run=sent.run_id) == 1


@pytest.mark.parametrize(("records", "measured"), [((9, 9), 0), ((5, 9), 1)])
def test_verdicts_that_do_not_say_when_they_were_published_go_by_size_or_do_not_count(tmp_path, records, measured):
    lines = [{"trace_id": "t", "scope_boundary": "b"}]
    for value, count in enumerate(records):
        scored = {"name": "skillspec.alignment/v1", "value": value, "target": 1}
        item = {"trace_id": "t", "item_id": f"verdict-{value}", "kind": "evaluation", "records": count}
        lines.insert(1, item | {"harness_rsi.evaluation": scored})
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, lines)))
    scores = rsi.scores(read_traces(tmp_path / "t.jsonl")).scores
    assert [score.mean for score in scores] == [1] * measured
