"""One test of whether a run can be trusted, which every command follows."""

import json
import shutil

import pytest

from skillspec_otel import InputError, export_runs, import_runs, read_traces
from skillspec_otel.model.problems import Problem
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import ANOTHER_LEDGER, LOST_ITEM, Marks
from skillspec_otel.runs import trust
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.peers import ROOT, peer
from tests.support.runs import append_rows, make_run
from tests.support.spans import exported, imported, without, write_spans

SPEC = ROOT / "skillspec_otel/demo/skill.spec.yml"


@pytest.mark.parametrize(
    ("kinds", "marks", "status", "obstacle"),
    [
        ([], Marks(), "complete", None),
        ([], Marks(unsealed=True), "unsealed", None),
        ([], LOST_ITEM, "masked", None),
        ([], ANOTHER_LEDGER, "masked", "masked"),
        (["open_seal"], LOST_ITEM, "open", "open"),
        (["half_written", "half_written"], Marks(), "open", "open"),
        (["half_written", "missing"], Marks(), "incomplete", "incomplete"),
        (["unspecified"], Marks(), "incomplete", "incomplete"),
        (["missing", "changed_since_import"], Marks(), "changed", "changed_since_import"),
    ],
)
def test_a_status_follows_from_kinds_and_marks_and_never_from_notes(kinds, marks, status, obstacle):
    run = RecordedRun(run_id="r", key="", problems=list(map(Problem, kinds)), marks=marks, notes=["missing: a note"])
    assert (trust.status_of(run), trust.obstacle_to_judging(run)) == (status, obstacle)


def add_event(run):
    last = json.loads((run / "events/000004.outcome_recorded.json").read_text())
    (run / "events/000005.outcome_recorded.json").write_text(json.dumps(last | {"seq": 5}))


def append(name, text):
    def edit(run):
        with open(run / name, "a") as file:
            file.write(text)

    return edit


EDITS = {
    "a row is added": append("execution.jsonl", '{"event":"route_fulfilled","id":"read"}\n'),
    "half a row is added": append("execution.jsonl", '{"event":"route_f'),
    "a blank line is added": append("execution.jsonl", "\n"),
    "a row is replaced": lambda run: (run / "execution.jsonl").write_text('{"event":"fine"}\n'),
    "the ledger is removed": lambda run: (run / "execution.jsonl").unlink(),
    "an event is added": add_event,
    "a late score is added": append("rsi.late.jsonl", '{"trace_id":"run-1","item_id":"1","kind":"evaluation"}\n'),
    "an event is removed": lambda run: (run / "events/000004.outcome_recorded.json").unlink(),
    "RSI items are added": append("rsi.jsonl", '{"trace_id":"run-1","item_id":"1","kind":"tool.call"}\n'),
    "the ledger is renamed": lambda run: (run / "execution.jsonl").rename(run / "execution.partial.jsonl"),
}


@pytest.fixture(params=EDITS)
def edited(request, tmp_path):
    imported(exported(make_run(tmp_path, rows=[{"event": "other"}])), tmp_path / "out")
    EDITS[request.param](tmp_path / "out/run-1")
    return tmp_path / "out/run-1"


def test_export_refuses_an_import_that_was_changed(tmp_path, edited):
    with pytest.raises(InputError, match="changed after it was imported"):
        export_runs(edited, to=tmp_path / "laundered")
    (back,) = import_runs(tmp_path / "laundered", out=tmp_path / "again", partial=True).runs
    assert (back.problem_kinds, back.records) == (["unreadable"], {})


def test_show_calls_it_changed(edited):
    (run,) = cli("show", edited, "--json", code=3).json["runs"]
    assert (run["status"], run["problem_kinds"]) == ("changed", ["changed_since_import"])


def test_a_ledger_added_to_an_import_that_had_none_is_a_change(tmp_path):
    imported(exported(make_run(tmp_path, rows=None)), tmp_path / "out")
    append_rows(tmp_path / "out/run-1", {"event": "route_fulfilled", "id": "read"})
    assert "changed after" in cli("export", tmp_path / "out", "--to=-", code=2).stderr


def test_naming_an_imports_rsi_file_does_not_get_round_its_receipt(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"trace_id":"t"}\n{"trace_id":"t","item_id":"1","kind":"a"}\n')
    imported(exported(path), tmp_path / "out")
    append("rsi.jsonl", '{"trace_id":"t","item_id":"2","kind":"a"}\n')(tmp_path / "out/t")
    assert "changed after" in cli("export", tmp_path / "out/t/rsi.jsonl", "--to=-", code=2).stderr
    assert [trace.is_whole for trace in read_traces(tmp_path / "out/t/rsi.jsonl")] == [False]


def test_follow_sends_no_row_that_is_added_to_an_import_while_it_watches(tmp_path):
    imported(exported(make_run(tmp_path, rows=[{"event": "other"}])), tmp_path / "out")
    with InProcessFollower(tmp_path, idle_s=300) as follower:
        follower.look_at(tmp_path / "out/run-1")
        append_rows(tmp_path / "out/run-1", {"event": "route_fulfilled", "id": "read"})
        follower.look_at(tmp_path / "out/run-1")
    assert "route_fulfilled" not in follower.spans.read_text()
    assert "changed after it was imported" in str(follower.news[-1])


def without_a_row(spans):
    next(span for span in spans if span["name"] == "skillspec.execution")["events"].pop(1)
    return spans


@pytest.mark.parametrize("command", ["import", "show", "align"])
@pytest.mark.parametrize(
    ("damage", "kinds", "first_words"),
    [
        (lambda spans: without(spans, "skillspec.execution"), ["missing"], "missing: ledger rows 1-4 of 4"),
        (lambda spans: without(spans, "skillspec.seal"), ["no_seal"], "the seal is missing"),
        (without_a_row, ["missing", "damaged"], "missing: ledger row 2 of 4"),
    ],
)
def test_json_gives_each_problems_kind_beside_its_words(tmp_path, command, damage, kinds, first_words):
    if command == "align":
        peer("skillspec")
    path = write_spans(tmp_path / "spans", damage(exported(make_run(tmp_path))))
    options = {"import": ["--out", tmp_path / "out"], "show": [], "align": ["--spec", shutil.copy(SPEC, tmp_path)]}
    (run,) = cli(command, path, *options[command], "--json", code=3).json["runs"]
    assert run["problem_kinds"] == kinds
    assert len(run["problems"]) == len(kinds)
    assert run["problems"][0].startswith(first_words)


def test_a_partial_import_keeps_its_typed_problems(tmp_path):
    imported(without(exported(make_run(tmp_path)), "skillspec.execution"), tmp_path / "out", partial=True)
    assert cli("show", tmp_path / "out", "--json", code=3).json["runs"][0]["problem_kinds"] == ["missing"]
    receipt = json.loads((tmp_path / "out/run-1/otel-receipt.json").read_text())
    assert receipt["typed_problems"] == [{"kind": "missing", "stream": "ledger", "positions": [[1, 4]], "count": 4}]
