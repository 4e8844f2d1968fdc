"""A harness that records what the advice on missing proof says gets that proof past the real aligner."""

import json
import shutil

import pytest
import yaml

from skillspec_otel import align_runs
from skillspec_otel.gate import proofs
from tests.support.command import cli
from tests.support.gating import HARMLESS, edit
from tests.support.peers import peer, shared
from tests.support.runs import aligner_status, append_rows, decide


def judged(run, spec):
    (judgement,) = align_runs(run, spec=spec).runs
    return judgement


def follow_advice(run, missing):
    """As the harness would have written the ledger, had it been told."""
    ledger = run / "execution.jsonl"
    rows = [json.loads(line) for line in ledger.read_text().splitlines() if line.strip()] if ledger.exists() else []
    for fields in (json.loads(proof.on_every_process) for proof in missing if proof.on_every_process):
        rows = [row | fields if "process_started" in row["event"] else row for row in rows]
    ledger.unlink(missing_ok=True)
    append_rows(run, *rows, *(json.loads(proof.row) for proof in missing if proof.row))


def decided_again(run, judgement, events, folder):
    """The run with its ledger, under a spec whose `trace.record` has these events too."""
    spec = yaml.safe_load(open_spec := (folder / judgement.spec).read_text())
    assert not any(event in open_spec for event in events)
    spec["trace"]["record"] += events
    copy = shutil.copytree((folder / judgement.spec).parent, folder / f"spec-of-{run.name}") / "skill.spec.yml"
    copy.unlink()
    copy.write_text(yaml.safe_dump(spec))
    again = decide(copy, judgement.task, folder / "again")
    shutil.copy(run / "execution.jsonl", again)
    return again, copy


def test_every_unproven_run_in_the_corpus(tmp_path, corpus_specs):
    peer("skillspec")
    runs = shutil.copytree(shared("corpus/runs"), tmp_path / "runs", copy_function=shutil.copyfile)
    unproven = [run for run in align_runs(runs, spec=corpus_specs).runs if run.verdict == "unproven"]
    verdicts, needing_events = {}, 0
    for judgement in unproven:
        run, spec = runs / judgement.run_id, judgement.spec
        run.chmod(0o755)
        follow_advice(run, judgement.missing_proof)
        if events := [proof.trace_record for proof in judgement.missing_proof if proof.trace_record]:
            assert [proof.trace_record for proof in judged(run, spec).missing_proof] == events
            run, spec = decided_again(run, judgement, events, tmp_path)
            needing_events += 1
        verdicts[judgement.run_id] = aligner_status(spec, run)
    known = json.loads(shared("corpus/verdicts.json").read_text())
    assert verdicts == {run_id: "pass" for run_id in known if known[run_id]["status"] == "unproven"}
    assert needing_events == 6


@pytest.mark.parametrize("rows", [[], [{"event": "other"}]], ids=["no ledger", "a ledger"])
def test_the_skill_whose_obligations_need_evidence_of_their_own(tmp_path, corpus_specs, rows):
    spec = corpus_specs / "durable-executor/skill.spec.yml"
    run = decide(spec, "run cargo test in the background and summarise failures", tmp_path)
    append_rows(run, *rows)
    missing = judged(run, spec).missing_proof
    assert len(missing) > 10
    follow_advice(run, missing)
    assert [proof.id for proof in judged(run, spec).missing_proof if not proof.trace_record] == []


def test_a_field_that_every_process_needs(project):
    edit(project.spec, "native_search_as_answer", "untracked_stdout_scrollback")
    run = project.run(HARMLESS, {"event": "process_started", "command": "ls"})
    missing = judged(run, project.spec).missing_proof
    (proof,) = (proof for proof in missing if proof.cause != "phase_requirement")
    assert (proof.row, proof.on_every_process) == (None, '{"stdout_captured": true}')
    follow_advice(run, missing)
    assert aligner_status(project.spec, run) == "pass"


@pytest.mark.parametrize("name", proofs._ROWS_BY_OBLIGATION)
def test_each_obligation_that_the_aligner_knows_by_name(project, name):
    spec = yaml.safe_load((project.folder / "skill.spec.yml").read_text())
    rule = {"id": name, "when": {"user_says_any": ["review"]}, "prefer": name, "forbid": [name]}
    spec |= {"routes": [{"id": name, "label": "x", "checks": []}], "rules": [rule | {"after_success": [name]}]}
    spec["closures"] = {name: {"description": "x"}}
    (project.folder / "skill.spec.yml").write_text(yaml.safe_dump(spec))
    run = project.run({"event": "other"})
    follow_advice(run, judged(run, project.spec).missing_proof)
    assert aligner_status(project.spec, run) == "pass"


def test_the_advice_names_the_change_to_trace_record_and_warns_against_backfilling(project):
    kinds = "input_received, spec_loaded, rule_matched, route_selected, outcome_recorded"
    edit(project.spec, "  required: true", f"  required: true\n  record: [{kinds}]")
    shown = cli("align", project.run({"event": "other"}), "--spec", project.spec, "--all", code=3).stdout
    for words in (
        "Add forbid_added to the spec's trace.record",
        "When the route's work is done, record route_fulfilled with id=read_repository",
        "The aligner expects: structured execution evidence proving the selected route was fulfilled",
        "do not backfill rows",
    ):
        assert words in shown
