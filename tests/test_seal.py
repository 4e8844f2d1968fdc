"""Loss, damage, growth and clashes: the same bytes, or a status that says otherwise."""

import copy
import json
import random
import shutil

import pytest

from skillspec_otel import InputError
from tests.campaign import run_case
from tests.support.command import cli
from tests.support.peers import ROOT
from tests.support.runs import aligner_status, append_rows, contents, decide, make_run
from tests.support.spans import attributes, exported, imported, write_spans


def records(run):
    return contents(run, derived=False)


def append_text(run, text):
    with open(run / "execution.jsonl", "a") as ledger:
        ledger.write(text)


def single_faults(spans):
    """Every way to lose or alter one span, one event or one attribute."""
    for index, span in enumerate(spans):
        yield spans[:index] + spans[index + 1 :]
        holders = [None, *range(len(span.get("events", ())))]
        for event in holders:

            def changed(change, index=index, event=event):
                damaged = copy.deepcopy(spans)
                change(damaged[index], damaged[index] if event is None else damaged[index]["events"][event])
                return damaged

            yield changed(lambda _, holder: holder.update(name="other"))
            if event is not None:
                yield changed(lambda span, holder: span["events"].remove(holder))
            for at in range(len((span if event is None else span["events"][event])["attributes"])):
                yield changed(lambda _, holder, at=at: holder["attributes"].pop(at))
                for value in {"stringValue": "other"}, {"intValue": "2"}, {"intValue": "x"}, {"arrayValue": {}}:
                    yield changed(lambda _, holder, at=at, value=value: holder["attributes"][at].update(value=value))


def test_any_one_fault_gives_the_same_bytes_or_incomplete(tmp_path):
    run = make_run(tmp_path, task="token=hunter2hunter2 first")
    (run / "rsi.jsonl").write_text('{"trace_id":"run-1"}\n{ "trace_id":"run-1","item_id":"1","kind":"tool.call"}\n')
    spans = exported(run)
    (sound,) = imported(spans, tmp_path / "sound").runs
    expected = {
        path.name: path.read_bytes() for path in (tmp_path / "sound").rglob("*.json*") if "receipt" not in path.name
    }
    outcomes = []
    for number, damaged in enumerate(single_faults(spans)):
        report = imported(damaged, out := tmp_path / f"out{number}")
        outcomes.append(statuses := {result.status for result in report.runs})
        if statuses == {"incomplete"}:
            assert {path.name for path in out.glob("*/*")} == {"otel-receipt.json"}
            assert all(result.problems for result in report.runs)
        else:
            assert [(r.status, r.withheld) for r in report.runs] == [("masked", sound.withheld)]
            assert {
                path.name: path.read_bytes() for path in out.rglob("*.json*") if "receipt" not in path.name
            } == expected
    assert outcomes.count({"incomplete"}) > 200


@pytest.mark.parametrize("seed", range(0, 300, 50))
def test_a_slice_of_the_fault_campaign(seed):
    assert {run_case(seed + offset) for offset in range(50)} == {"complete", "refused"}


def test_shuffling_repeating_and_new_ids_change_nothing(tmp_path):
    run = make_run(tmp_path, rows=[{"event": "same"}] * 300)
    spans, rng = exported(run) * 2, random.Random(1)
    rng.shuffle(spans)
    for span in spans:
        rng.shuffle(span.get("events", []))
        span.update(traceId=rng.randbytes(16).hex(), spanId="1" * 16, name=span["name"].upper(), startTimeUnixNano="1")
    (back,) = imported(spans, tmp_path / "out").runs
    assert records(back.path) == records(run)


def test_the_report_names_what_is_missing_and_partial_names_stop_the_aligner(tmp_path):
    spec = shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path)
    run = decide(spec, "review this", tmp_path / "runs")
    append_rows(
        run, {"event": "route_fulfilled", "id": "read_repository"}, {"event": "native_search"}, {"event": "end"}
    )
    spans = exported(run)
    del next(span for span in spans if span["name"] == "skillspec.execution")["events"][1]
    lossy = write_spans(tmp_path / "lossy.json", spans)

    assert "missing: ledger row 2 of 3" in cli("import", lossy, "--out", tmp_path / "out", code=3).stderr
    assert [path.name for path in tmp_path.glob("out/*/*")] == ["otel-receipt.json"]
    cli("import", lossy, "--out", tmp_path / "out", "--partial", code=3)
    partial = tmp_path / "out" / run.name
    assert {path.name for path in partial.iterdir()} == {
        "events.partial",
        "execution.partial.jsonl",
        "otel-receipt.json",
    }
    assert (aligner_status(spec, run), aligner_status(spec, partial)) == ("fail", "error")
    assert "partial run" in cli("export", partial, "--to", tmp_path / "again", code=2).stderr

    assert imported(exported(run), tmp_path / "out").ok
    assert contents(partial) == contents(run)
    assert not list(partial.glob("*.partial*"))


def test_a_run_exported_three_times_as_it_grew_imports_whole(tmp_path):
    run = make_run(tmp_path, rows=None)
    spans = exported(run)
    (run / "execution.jsonl").write_text('{"event":"no newline yet"}')
    spans += exported(run)
    with open(run / "execution.jsonl", "a") as ledger:
        ledger.write('\n{"event":"last"}\n')
    (back,) = imported(exported(run) + spans, tmp_path / "out").runs
    assert (back.status, records(back.path)) == ("complete", records(run))


def test_importing_again_is_a_no_op_or_extends_and_never_shrinks(tmp_path):
    run, back = make_run(tmp_path), tmp_path / "out" / "run-1"
    first = exported(run)
    imported(first, back.parent)
    (back / "notes.txt").write_text("mine")
    times = {path: path.stat().st_mtime_ns for path in back.rglob("*")}
    imported(first, back.parent)
    assert times == {path: path.stat().st_mtime_ns for path in back.rglob("*")}
    append_rows(run, {"event": "later"})
    imported(exported(run), back.parent)
    assert imported(first, back.parent).ok
    assert records(back) == records(run)
    assert (back / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("arrives", ["skillspec.run", "skillspec.decision", "skillspec.seal"])
def test_an_earlier_import_becomes_partial_once_it_is_known_to_have_grown(tmp_path, arrives):
    run, back = make_run(tmp_path), tmp_path / "out" / "run-1"
    first, ledger = exported(run), (run / "execution.jsonl").read_bytes()
    imported(first, back.parent)
    append_rows(run, {"event": "forbid_violated"})
    second = exported(run)
    for spans in [span for span in second if span["name"] == arrives], first:
        assert imported(spans, back.parent).runs[0].status == "incomplete"
        assert not (back / "events").exists()
        assert (back / "execution.partial.jsonl").read_bytes() == ledger
    assert imported(second, back.parent).ok
    assert records(back) == records(run)


def test_a_damaged_copy_leaves_a_whole_import_alone(tmp_path):
    run = make_run(tmp_path)
    spans = exported(run)
    imported(spans, tmp_path / "out")
    spans[2]["events"].pop()
    imported(spans, tmp_path / "out", partial=True)
    assert records(tmp_path / "out" / "run-1") == records(run)


def test_exporting_again_by_a_mended_path_heals_a_damaged_run(tmp_path):
    damaged = exported(run := make_run(tmp_path))
    damaged[2]["events"].pop()
    assert not imported(damaged, tmp_path / "alone").ok
    assert imported(damaged + exported(run, profile="attributes"), tmp_path / "mended").ok


def test_two_runs_with_one_id_both_import(tmp_path):
    runs = [make_run(tmp_path / name, task=name) for name in ("a", "b")]
    report = imported(exported(runs[0]) + exported(runs[1]), tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"run-1", f"run-1-{report.runs[1].key[:8]}"}
    assert sorted(sorted(records(r.path).items()) for r in report.runs) == sorted(
        sorted(records(r).items()) for r in runs
    )
    again = imported(exported(runs[1]) + exported(runs[0]), tmp_path / "out")
    assert [result.path for result in again.runs] == [result.path for result in report.runs]


def test_a_ledger_edited_between_exports_is_in_conflict(tmp_path):
    run = make_run(tmp_path, rows=[{"event": "forbid_violated"}])
    spans = exported(run)
    (run / "execution.jsonl").write_text('{"event":"fine"}\n')
    (back,) = imported(spans + exported(run), tmp_path / "out").runs
    assert back.status == "incomplete"
    assert "in conflict: ledger row 1" in back.problems[0]


def test_import_leaves_an_original_as_it_is(tmp_path):
    run = make_run(tmp_path / "runs")
    spans = exported(run)
    assert imported(spans, run.parent).runs[0].path == str(run)
    assert not (run / "otel-receipt.json").exists()


def test_import_overwrites_no_edit(tmp_path):
    spans = exported(make_run(tmp_path))
    imported(spans, tmp_path / "out")
    (ledger := tmp_path / "out" / "run-1" / "execution.jsonl").write_text('{"event":"edited"}\n')
    with pytest.raises(InputError, match="changed after it was imported"):
        imported(spans, tmp_path / "out")
    assert ledger.read_text() == '{"event":"edited"}\n'


def test_an_import_that_was_edited_just_as_the_original_grew_is_extended(tmp_path):
    run = make_run(tmp_path)
    imported(exported(run), tmp_path / "out")
    append_rows(tmp_path / "out/run-1", {"event": "later"})
    append_rows(run, {"event": "later"}, {"event": "last"})
    assert imported(exported(run), tmp_path / "out").ok
    assert records(tmp_path / "out/run-1") == records(run)


@pytest.mark.parametrize(
    ("first_lacks", "then_lacks", "holds"),
    [
        (["skillspec.execution", "skillspec.seal"], ["skillspec.seal"], {"decision", "ledger"}),
        (["skillspec.execution", "skillspec.seal"], ["skillspec.decision", "skillspec.seal"], {"decision"}),
    ],
)
def test_a_partial_import_is_replaced_only_by_one_that_holds_all_of_it(tmp_path, first_lacks, then_lacks, holds):
    spans = exported(make_run(tmp_path))
    for lacking in first_lacks, then_lacks:
        imported([span for span in spans if span["name"] not in lacking], tmp_path / "out", partial=True)
    assert cli("show", tmp_path / "out", "--json", code=3).json["runs"][0]["records"].keys() == holds


@pytest.mark.parametrize(
    "unfinish",
    [
        lambda run: append_text(run, '{"event":"forbid_vio'),
        lambda run: (run / "events" / "000005.forbid_added.json.tmp").write_text("{"),
        lambda run: (run / "events" / "000004.outcome_recorded.json").unlink(),
    ],
)
def test_a_half_written_run_is_open(tmp_path, unfinish):
    run = make_run(tmp_path)
    unfinish(run)
    result = cli("import", write_spans(tmp_path / "s", exported(run)), "--out", tmp_path / "out", "--json", code=3)
    assert result.json["runs"][0].items() >= {"status": "open", "path": None}.items()


def test_a_half_written_row_reopens_a_closed_run(tmp_path):
    run = make_run(tmp_path)
    spans = exported(run)
    append_text(run, '{"event":')
    assert imported(spans + exported(run), tmp_path / "out").runs[0].status == "open"


def test_a_newer_format_is_named(tmp_path):
    spans = exported(make_run(tmp_path))
    newer = json.loads(
        json.dumps(spans).replace('format", "value": {"intValue": "2"', 'format", "value": {"intValue": "3"')
    )
    assert {attributes(span)["skillspec.format"] for span in newer} == {"3"}
    assert "upgrade" in imported(newer, tmp_path / "b").runs[0].problems[0]
