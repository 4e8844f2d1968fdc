"""A run that is exported before the records that make its key are there, and again later, is one run."""

import os
import shutil

import pytest

from skillspec_otel import import_runs
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.runs import append_rows, contents, make_run
from tests.support.spans import exported, imported, without, write_spans

HEADER = '{"trace_id":"run-1","schema_version":"2"}\n'
ITEM = '{"trace_id":"run-1","item_id":"1","kind":"tool.call"}\n'


def adding(name, text):
    def grow(run):
        with open(run / name, "a") as file:
            file.write(text)

    return grow


def add_decision(run):
    shutil.move(make_run(run.parent / "made", rows=None) / "events", run)


GROWTHS = {
    "a header, then an item": (adding("rsi.jsonl", HEADER), adding("rsi.jsonl", ITEM)),
    "a header, then a ledger": (adding("rsi.jsonl", HEADER), adding("execution.jsonl", '{"event":"a"}\n')),
    "items, then a decision": (adding("rsi.jsonl", HEADER + ITEM), add_decision),
    "a ledger, then a decision": (adding("execution.jsonl", '{"event":"a"}\n'), add_decision),
    "an empty ledger, then a row": (adding("execution.jsonl", ""), adding("execution.jsonl", '{"event":"a"}\n')),
    "half a row, then the rest": (adding("execution.jsonl", '{"eve'), adding("execution.jsonl", 'nt":"a"}\n')),
}
ORDERS = {
    "together": [["young", "grown"]],
    "in turn": [["young"], ["grown"]],
    "in turn, and both": [["young"], ["young", "grown"]],
    "backwards": [["grown"], ["young"]],
}


def young_and_grown(tmp_path, growth):
    (run := tmp_path / "run-1").mkdir()
    spans = {}
    for name, grow in zip(["young", "grown"], GROWTHS[growth], strict=True):
        grow(run)
        spans[name] = exported(run)
    return run, spans


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("growth", GROWTHS)
def test_it_imports_as_one_run(tmp_path, growth, order):
    run, spans = young_and_grown(tmp_path, growth)
    for names in ORDERS[order]:
        report = imported([span for name in names for span in spans[name]], tmp_path / "out", partial=True)
    assert [(result.status, result.path) for result in report.runs] == [("complete", str(tmp_path / "out/run-1"))]
    assert os.listdir(tmp_path / "out") == ["run-1"]
    assert contents(tmp_path / "out/run-1", derived=False) == contents(run, derived=False)


def test_reading_spans_without_importing_them_sees_one_run_too(tmp_path):
    _, spans = young_and_grown(tmp_path, "a header, then an item")
    assert cli("show", write_spans(tmp_path / "s", spans["young"] + spans["grown"]), "--json").statuses == ["complete"]


def test_a_young_version_that_lost_its_seal_is_mended_by_the_later_one(tmp_path):
    _, spans = young_and_grown(tmp_path, "a ledger, then a decision")
    report = imported(without(spans["young"], "skillspec.seal") + spans["grown"], tmp_path / "out")
    assert [result.status for result in report.runs] == ["complete"]


def test_an_imported_stub_is_no_longer_whole_once_the_run_is_known_to_have_grown(tmp_path):
    _, spans = young_and_grown(tmp_path, "a header, then an item")
    imported(spans["young"], tmp_path / "out")
    imported(without(spans["grown"], "skillspec.seal"), tmp_path / "out")
    assert cli("show", tmp_path / "out", "--json", code=3).statuses == ["incomplete"]


def test_a_stale_stub_beside_its_run_is_cleared_away(tmp_path):
    """The first release left these."""
    _, spans = young_and_grown(tmp_path, "a header, then an item")
    imported(spans["young"], tmp_path / "out")
    (grown,) = imported(spans["grown"], tmp_path / "apart").runs
    shutil.move(grown.path, tmp_path / "out" / f"run-1-{grown.key[:8]}")
    imported(spans["grown"], tmp_path / "out")
    assert os.listdir(tmp_path / "out") == [f"run-1-{grown.key[:8]}"]


def test_two_runs_that_only_begin_alike_stay_two(tmp_path):
    with_decision = make_run(tmp_path / "a", rows=[{"event": "first"}, {"event": "forbid_violated"}])
    (ledger_only := tmp_path / "run-1").mkdir()
    append_rows(ledger_only, {"event": "first"}, {"event": "fine"})
    report = imported(exported(with_decision) + exported(ledger_only), tmp_path / "out")
    assert [result.status for result in report.runs] == ["complete", "complete"]


def test_follow_which_keeps_the_young_key_and_export_send_one_run(tmp_path):
    (run := tmp_path / "run-1").mkdir()
    with InProcessFollower(tmp_path) as follower:
        for grow in GROWTHS["items, then a decision"]:
            grow(run)
            follower.look_at(run)
    report = import_runs([follower.spans, write_spans(tmp_path / "plain", exported(run))], out=tmp_path / "out")
    assert [(result.status, result.records) for result in report.runs] == [("complete", {"decision": 4, "rsi": 2})]
