"""A run that is sent under several masking policies counts once. The first release made the files in FIRST_RELEASE."""

import json
import shutil
from itertools import permutations

import pytest

from skillspec_otel import import_runs
from skillspec_otel.wire.masked_versions import differ_only_by_masking
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.gating import END, VIOLATION, written
from tests.support.peers import ROOT
from tests.support.runs import append_rows, contents, make_run
from tests.support.spans import exported, imported, read_spans, write_spans

FIRST_RELEASE = ROOT / "tests/fixtures/format-1/masked"
RUN_IDS = sorted(path.name for path in (FIRST_RELEASE / "runs").iterdir())
ROWS = [{"event": "a", "command": "deploy acme to globex"}, END]
POLICIES = [{}, {"mask": "acme"}, {"mask": "globex"}, {"content": "none"}]


@pytest.fixture
def upgraded(project):
    shutil.copytree(FIRST_RELEASE / "runs", project.runs)
    return project


def test_runs_of_the_first_release_that_are_exported_again_count_once(upgraded):
    spans = read_spans(FIRST_RELEASE / "spans.jsonl") + exported(upgraded.runs)
    path = write_spans(upgraded.folder / "spans", spans)
    assert len(cli("show", path, "--json").statuses) == len(RUN_IDS)
    assert upgraded.gate(path, code=0) == dict.fromkeys(RUN_IDS, "pass")


@pytest.mark.parametrize("with_old_spans", [False, True])
def test_they_take_the_place_of_its_imports(upgraded, with_old_spans):
    out = shutil.copytree(FIRST_RELEASE / "imported", upgraded.folder / "out")
    spans = exported(upgraded.runs) + read_spans(FIRST_RELEASE / "spans.jsonl") * with_old_spans
    for _ in range(2):
        assert [run.run_id for run in imported(spans, out).runs] == RUN_IDS
    assert sorted(path.name for path in out.iterdir()) == RUN_IDS
    assert upgraded.gate(out, code=0) == dict.fromkeys(RUN_IDS, "pass")
    assert contents(out / "task-spared-now", derived=False) == contents(upgraded.runs / "task-spared-now")


def test_follow_goes_on_after_the_upgrade_and_calls_no_run_rewritten(upgraded):
    shutil.copy(FIRST_RELEASE / "spans.jsonl", upgraded.folder / "followed.jsonl")
    with InProcessFollower(upgraded.folder) as follower:
        follower.put_bookmarks(upgraded.runs, json.loads((FIRST_RELEASE / "bookmarks.json").read_text()))
        for run in upgraded.runs.iterdir():
            append_rows(run, VIOLATION, END)
            written(run, seconds_ago=5)
        follower.look_at(*upgraded.runs.iterdir())
    assert len(cli("show", follower.spans, "--json").statuses) == len(RUN_IDS)
    assert upgraded.gate(follower.spans, code=1) == dict.fromkeys(RUN_IDS, "fail")


@pytest.mark.parametrize("task", ["review", "review acme at globex"])
@pytest.mark.parametrize(("first", "second"), list(permutations(POLICIES, 2)))
@pytest.mark.parametrize("is_imported_between", [False, True])
def test_the_longer_version_counts(tmp_path, task, first, second, is_imported_between):
    run = make_run(tmp_path, task=task, rows=ROWS)
    shorter = exported(run, **first)
    append_rows(run, VIOLATION)
    longer = exported(run, **second)
    (alone,) = imported(longer, tmp_path / "alone").runs
    if is_imported_between:
        imported(shorter, tmp_path / "out")
    (back,) = imported(longer if is_imported_between else longer + shorter, tmp_path / "out").runs
    assert (back.status, back.masked, back.records) == (alone.status, alone.masked, {"decision": 4, "ledger": 3})
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run-1"]


@pytest.mark.parametrize("task", ["review", "review acme"])
@pytest.mark.parametrize("lost", ["skillspec.execution", "skillspec.seal"])
def test_a_whole_version_stands_in_for_one_as_long_but_not_for_a_longer_one(tmp_path, task, lost):
    def in_part(spans):
        return [span for span in spans if span["name"] != lost]

    run = make_run(tmp_path, task=task, rows=ROWS)
    whole = exported(run)
    assert [each.status for each in imported(whole + in_part(exported(run, mask="acme")), tmp_path / "a").runs] == [
        "complete"
    ]
    append_rows(run, VIOLATION)
    assert [each.status for each in imported(whole + in_part(exported(run, mask="acme")), tmp_path / "b").runs] == [
        "incomplete"
    ]


def test_an_edit_does_not_pass_for_other_masking(tmp_path):
    ledger = make_run(tmp_path, rows=[VIOLATION, *ROWS]) / "execution.jsonl"
    before = exported(ledger.parent)
    ledger.write_text(ledger.read_text().replace("native_search", "harmless"))
    (back,) = imported(before + exported(ledger.parent, mask="acme"), tmp_path / "out").runs
    assert back.problem_kinds == ["conflict"]


def test_a_number_that_is_gone_from_a_list_is_an_edit():
    assert differ_only_by_masking("ledger", b'{"codes":[1]}', b'{"codes":[0]}')
    assert not differ_only_by_masking("ledger", b'{"codes":[1]}', b'{"codes":[]}')


def test_two_runs_with_one_id_do_not_pass_for_versions(tmp_path):
    one, other = (make_run(tmp_path / task, task=f"{task} acme") for task in ("review", "deploy"))
    assert len(imported(exported(one) + exported(other, mask="acme"), tmp_path / "out").runs) == 2


def test_what_one_version_says_of_the_run_holds_for_the_other(tmp_path):
    run = make_run(tmp_path, rows=ROWS[:1])
    unfinished = exported(run)
    (run / "alignment.json").write_text(json.dumps({"decision_trace": "run-1", "execution_traces": ["other.jsonl"]}))
    (back,) = imported(unfinished + exported(run, mask="acme", final=True), tmp_path / "out").runs
    assert (back.masked, back.withheld, back.unfinished) == ([], ["another_ledger"], False)


def test_a_masked_import_that_is_sent_on_meets_its_original(tmp_path):
    run = make_run(tmp_path, rows=ROWS)
    (copy,) = imported(exported(run, mask="acme"), tmp_path / "copy").runs
    spans = exported(tmp_path / "copy" / copy.run_id) + exported(run)
    assert [each.status for each in imported(spans, tmp_path / "out").runs] == ["complete"]


@pytest.mark.parametrize("name", ["token:pr-{}", "token=Zq7Xv9Kp2Lm4Rt8{}"])
def test_runs_whose_ids_could_be_masked_alike_stay_two(tmp_path, name):
    for number in 1, 2:
        (run := tmp_path / "runs" / name.format(number)).mkdir(parents=True)
        append_rows(run, {"event": "start"}, {"event": f"e{number}"})
    spans = write_spans(tmp_path / "spans", exported(tmp_path / "runs") * 2)
    report = import_runs(spans, out=tmp_path / "out")
    assert (report.ok, len(report.runs), "Zq7" in spans.read_text()) == (True, 2, False)
