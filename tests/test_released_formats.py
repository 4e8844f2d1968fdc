"""What users stored with an earlier release opens whole. That release itself made the files in `fixtures`."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from skillspec_otel import import_runs
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.peers import ROOT
from tests.support.runs import append_rows, contents, make_run
from tests.support.spans import exported, imported

FORMAT_1 = ROOT / "tests/fixtures/format-1"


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
        # A bookmark is filed under absolute paths, so the stored ones are put in under this test's.
        with closing(sqlite3.connect(follower.bookmarks.path)) as database, database:
            for name, bookmark in json.loads((FORMAT_1 / "follow/bookmarks.json").read_text()).items():
                row = [follower.bookmarks._destination, os.fsencode(runs / name), json.dumps(bookmark)]
                database.execute("INSERT INTO sent_v1 VALUES (?, ?, ?)", row)
        append_rows(runs / "followed", {"event": "later"})
        follower.look_at(runs / "followed", runs / "lone")
    assert follower.spans.read_text().count('"name":"skillspec.run"') == 2
    for back in import_runs(follower.spans, out=tmp_path / "out").runs:
        assert contents(back.path, derived=False) == contents(runs / back.run_id, derived=False)
    assert len(os.listdir(tmp_path / "out")) == 2
