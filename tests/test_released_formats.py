"""What users stored with an earlier release opens whole. That release itself made the files in `fixtures`."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from skillspec_otel import export_runs, import_runs
from skillspec_otel.export import bookmarks
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.names import RECEIPT
from skillspec_otel.runs.receipt import read_receipt
from skillspec_otel.wire.policy import Policy
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.peers import ROOT
from tests.support.runs import ROWS, append_rows, contents, make_run
from tests.support.spans import attributes, exported, imported, read_spans

FORMAT_1, FORMAT_2 = ROOT / "tests/fixtures/format-1", ROOT / "tests/fixtures/format-2"


def test_spans_open(tmp_path):
    assert cli("import", FORMAT_1 / "spans.jsonl", "--out", tmp_path, "--json").statuses == ["complete"]
    assert contents(tmp_path / "run-1") == contents(FORMAT_1 / "run-1")
    assert (tmp_path / "run-1/rsi.late.jsonl").read_bytes() == (FORMAT_1 / "run-1/rsi.late.jsonl").read_bytes()


def test_an_imported_run_can_be_sent_on(tmp_path):
    (again,) = imported(exported(shutil.copytree(FORMAT_1 / "run-1", tmp_path / "run-1")), tmp_path / "again").runs
    assert (again.status, contents(again.path)) == ("complete", contents(FORMAT_1 / "run-1"))


@pytest.mark.parametrize(
    ("run_id", "status", "words"),
    [("lost-rows", "incomplete", "missing: ledger row 1 of 1"), ("half-written", "open", "more may follow")],
)
def test_a_partial_import_is_still_partial(run_id, status, words):
    (run,) = cli("show", FORMAT_1 / "partial" / run_id, "--json", code=3).json["runs"]
    assert run["status"] == status
    assert words in run["problems"][0]


@pytest.mark.parametrize("run_id", ["lost-rows", "half-written"])
def test_a_partial_import_is_mended_in_place(tmp_path, run_id):
    out = shutil.copytree(FORMAT_1 / "partial", tmp_path / "out")
    run = make_run(tmp_path, run_id, rows=[{"event": "a"}, {"event": "b"}])
    (back,) = imported(exported(run), out).runs
    assert (back.status, back.path) == ("complete", str(out / run_id))


def test_follow_goes_on_from_its_bookmarks(tmp_path):
    runs = shutil.copytree(FORMAT_1 / "follow/runs", tmp_path / "runs")
    shutil.copy(FORMAT_1 / "follow/spans.jsonl", tmp_path / "followed.jsonl")
    with InProcessFollower(tmp_path) as follower:
        follower.put_bookmarks(runs, json.loads((FORMAT_1 / "follow/bookmarks.json").read_text()))
        append_rows(runs / "followed", {"event": "later"})
        follower.look_at(runs / "followed", runs / "lone")
    assert follower.spans.read_text().count('"name":"skillspec.run"') == 2
    for back in import_runs(follower.spans, out=tmp_path / "out").runs:
        assert contents(back.path, derived=False) == contents(runs / back.run_id, derived=False)
    assert len(os.listdir(tmp_path / "out")) == 2
    assert {attributes(span)["skillspec.format"] for span in read_spans(follower.spans)} == {"1", "2"}


def test_bookmarks_are_filed_where_the_first_release_filed_them():
    assert bookmarks._name_of("/spans", Policy("none", ("a",))) == "24b46507ffe414cbfadfa41a6408142a"


def test_a_closed_seal_of_format_1_counts_as_ended_and_its_import_can_grow(tmp_path):
    run = shutil.copytree(FORMAT_1 / "follow/runs/followed", tmp_path / "followed")
    back = import_runs(FORMAT_1 / "follow/spans.jsonl", out=tmp_path / "out", run="followed").runs
    assert [(run.status, run.unfinished) for run in back] == [("complete", False)]
    append_rows(run, {"event": "later"})
    (grown,) = imported(exported(run), tmp_path / "out").runs
    assert (grown.path, grown.unfinished) == (back[0].path, True)
    assert contents(grown.path, derived=False) == contents(run, derived=False)


def files_in(folder):
    def content(path):
        return read_receipt(list_folder(path.parent)) if path.name == RECEIPT else path.read_bytes()

    return {path.relative_to(folder): content(path) for path in folder.rglob("*") if path.is_file()}


def test_format_2_spans_give_the_stored_runs_and_receipts(tmp_path):
    runs = import_runs(FORMAT_2 / "spans.jsonl", out=tmp_path).runs
    assert {run.run_id: (run.status, run.unfinished, run.problem_kinds) for run in runs} == {
        "ended": ("complete", False, []),
        "lost": ("incomplete", False, ["lost"]),
        "masked": ("masked", False, []),
        "unfinished": ("complete", True, []),
        "unreadable": ("incomplete", False, ["unreadable"]),
    }
    assert files_in(tmp_path) == files_in(FORMAT_2 / "imported")


def test_format_2_is_still_what_is_written(tmp_path):
    """Labels that are only for a backend's web page may be added."""
    labels = ["openinference.span.kind", "input.value", "output.value", "skillspec.skill.id", "skillspec.fault"]
    left_out = dict.fromkeys(["skillspec.policy", *labels], "")

    def carried(spans):
        own = [span for span in spans if attributes(span)["skillspec.run.id"] == "ended"]
        records = [span for span in own if span["name"] != "skillspec.seal"]
        return [
            (span["name"], attributes(span) | left_out, list(map(attributes, span.get("events", ()))))
            for span in records
        ]

    run = shutil.copytree(FORMAT_2 / "imported/ended", tmp_path / "ended")
    assert carried(exported(run)) == carried(read_spans(FORMAT_2 / "spans.jsonl"))


def test_format_2_receipts_are_replaced_by_their_runs(tmp_path):
    out = shutil.copytree(FORMAT_2 / "imported", tmp_path / "out")
    assert cli("show", out, "--json", code=3).statuses == ["complete", "masked", "complete", "incomplete", "incomplete"]
    for run_id in "lost", "unreadable":
        (back,) = imported(exported(make_run(tmp_path, run_id)), out).runs
        assert (back.status, back.path) == ("complete", str(out / run_id))


def test_new_goes_on_from_its_state_of_format_2(tmp_path):
    run, state = make_run(tmp_path, "followed"), json.loads((FORMAT_2 / "new/state.json").read_text())
    spans = shutil.copy(FORMAT_2 / "new/spans.jsonl", tmp_path / "followed.jsonl")
    with InProcessFollower(tmp_path) as follower:
        path, destination = follower.bookmarks.path, follower.bookmarks._destination
    with closing(sqlite3.connect(path)) as database, database:
        row = [destination, os.fsencode(run), json.dumps(state["bookmark"])]
        database.execute("INSERT INTO sent_v1 VALUES (?, ?, ?)", row)
        database.execute("INSERT INTO last_sent VALUES (?, ?)", [destination, json.dumps(state["last_sent"])])
    export_runs(run, to=spans, new=True, state=path)
    assert sum(len(span.get("events", ())) for span in read_spans(spans)) == 4 + len(ROWS)
    (back,) = import_runs(spans, out=tmp_path / "out").runs
    assert contents(back.path, derived=False) == contents(run, derived=False)
