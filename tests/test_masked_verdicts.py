"""Masking never gives another verdict, and costs the verdict only where it could have. The aligner is the real one."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillspec_otel import align_runs, export_runs, import_runs
from skillspec_otel.wire.replayable import PHRASES_OF_THE_ALIGNER
from tests import masking_samples as samples
from tests.support.command import cli
from tests.support.gating import END, HARMLESS, VIOLATION, Project
from tests.support.hosts import Host
from tests.support.peers import shared
from tests.support.runs import aligner_status, append_rows, decide

S = "Zq7Xv9Kp2Lm4Rt8W"
KEY_BLOCK = f"-----BEGIN PRIVATE KEY-----\n{S}\n-----END PRIVATE KEY-----"
PROOFS = [{"event": "route_fulfilled", "id": route} for route in ("read_repository", "web_search")]
FOREGROUND = {"event": "process_started", "command": f"DB_PASS={S} make"}


def judged(source, spec):
    (judgement,) = align_runs(source, spec=spec).runs
    return judgement


def through_spans(run, spec, **options):
    spans = run.parent / "spans"
    (sent,) = export_runs(run, to=spans, final=True, **options).runs
    return sent, judged(spans, spec)


@pytest.mark.parametrize("secret", [f"DB_PASS={S}", f"mysql -p{S}", KEY_BLOCK])
@pytest.mark.parametrize(("rows", "verdict"), [([HARMLESS], "pass"), ([HARMLESS, VIOLATION], "fail"), ([], "unproven")])
def test_a_masked_task_gets_its_originals_verdict_from_spans_and_from_an_import(project, secret, rows, verdict):
    append_rows(run := decide(project.spec, f"review it with {secret} today", project.runs), *rows, END)
    sent, judgement = through_spans(run, project.spec)
    (back,) = import_runs(project.runs / "spans", out=project.folder / "out").runs
    assert aligner_status(project.spec, run) == verdict
    for each in judgement, judged(back.path, project.spec):
        assert (each.status, each.verdict, each.reason, each.decision_only) == ("masked", verdict, None, False)
    assert (sent.replayable, back.replayable, aligner_status(project.spec, back.path)) == (True, True, "error")


def test_a_masked_text_that_matches_other_rules_is_unproven_until_it_is_kept(project):
    append_rows(run := decide(project.spec, "look at DB_PASS=review-42", project.runs), HARMLESS, END)
    _, judgement = through_spans(run, project.spec)
    assert (judgement.verdict, judgement.reason, judgement.findings) == ("unproven", "masked", [])
    assert "--keep" in judgement.how_to_mend[0]
    export_runs(run, to=project.folder / "kept", keep="review-42")
    assert project.gate(project.runs / "spans", project.folder / "kept", code=0) == {run.name: "pass"}


@pytest.mark.parametrize("phrase", PHRASES_OF_THE_ALIGNER)
def test_each_phrase_is_one_that_the_aligner_reads_and_masking_a_word_of_it_costs_the_verdict(project, phrase):
    def run_of(task):
        append_rows(run := decide(project.spec, task, project.runs), HARMLESS, FOREGROUND, END)
        return run

    original = run_of(f"review x{phrase.upper()}x")
    assert aligner_status(project.spec, original) == "fail"
    for word in phrase.upper().split():
        assert aligner_status(project.spec, run_of(f"review x{phrase.upper().replace(word, '[MASKED]')}x")) == "pass"
        _, judgement = through_spans(original, project.spec, mask=word)
        assert (judgement.verdict, judgement.reason) == ("unproven", "masked")


@pytest.mark.parametrize("edited", ["000001.*", "000002.*"])
def test_a_task_that_did_not_match_its_hash_is_not_given_a_new_one(project, edited):
    append_rows(run := decide(project.spec, f"review it with DB_PASS={S}", project.runs), HARMLESS, END)
    (event,) = run.glob(f"events/{edited}")
    event.write_text(re.sub(r'("input_sha256": "sha256:)\w', r"\1x", event.read_text()))
    assert through_spans(run, project.spec)[1].reason == "masked"


@pytest.mark.parametrize(("by_harness", "reason"), [(False, None), (True, "masked")])
def test_only_the_real_evaluators_decision_is_replayed(project, by_harness, reason):
    host, task = Host(project.folder), f"review it with DB_PASS={S}"
    with host.recorder(trace_dir=project.runs).run("live", spec=project.spec) as run:
        if by_harness:
            run.decision("input_received", input=task)
            run.decision("outcome_recorded", route="read_repository", matched_rules=["reviews_read_the_code"])
        else:
            run.decide(project.spec, task)
        run.record("route_fulfilled", id="read_repository")
    assert judged(host.saved(), project.spec).reason == reason
    assert through_spans(project.runs / "live", project.spec)[1].reason == reason


WORDS = ["review", "news", "pull request", "latest release", "it", "in the", "background", "process", "tracked", "as"]
SECRETS = [f"token={S}", "DB_PASS=review-1", "mysql -pmy-news-2024", "password='in the background 1'", KEY_BLOCK]
MASKS = ["review", "news", "e", r"\w+", "back", "the", "pull request", " ", "it", "Zq7", "search", "^r", "[0-9a-f]{64}"]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project")).spec


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(WORDS + SECRETS), min_size=1, max_size=5).map(" ".join),
    st.lists(st.sampled_from([*PROOFS, VIOLATION, FOREGROUND, END]), max_size=4),
    st.lists(st.sampled_from(MASKS), max_size=1),
)
def test_masking_never_gives_another_verdict(spec, task, rows, mask):
    with tempfile.TemporaryDirectory() as folder:
        append_rows(run := decide(spec, task, Path(folder)), *rows)
        sent, judgement = through_spans(run, spec, mask=mask)
        if judgement.reason is None:
            assert judgement.verdict == aligner_status(spec, run)
            assert judgement.findings == judged(run, spec).findings or mask
            return
        assert (judgement.verdict, judgement.reason, judgement.findings) == ("unproven", "masked", [])
        assert sent.withheld
        if sent.replayable:  # then the only excuse is that it does not replay
            (back,) = import_runs(Path(folder, "spans"), out=Path(folder, "out")).runs
            masked_task = json.loads(next(Path(back.path).glob("events.partial/000001.*")).read_text())["data"]["input"]
            assert rules_matched(decide(spec, masked_task, Path(folder, "again"))) != rules_matched(run)


def rules_matched(run):
    return json.loads(next(run.glob("events/*.outcome_recorded.json")).read_text())["data"]["matched_rules"]


def test_every_sample_as_a_task_of_a_real_spec(tmp_path, corpus_specs):
    folder, spec = shared("masking"), corpus_specs / "durable-executor/skill.spec.yml"
    commands = (form["row"].get("command") for form in samples.forms_in(folder))
    secrets = [command.replace("<SECRET>", S).replace("<HEX>", "9f86d081" * 4) for command in commands if command]
    for task in [*secrets, *samples.harmless_tasks(folder)]:
        append_rows(decide(spec, f"run {task}", tmp_path / "runs"), FOREGROUND | {"executor": "direct_shell"}, END)
    export_runs(tmp_path / "runs", to=tmp_path / "spans")
    originals, sent = (
        {run["run_id"]: run for run in cli("align", path, "--spec", spec, "--json", code=None).json["runs"]}
        for path in (tmp_path / "runs", tmp_path / "spans")
    )
    judged_ids = [run_id for run_id, run in sent.items() if not run["reason"]]
    assert all(sent[run_id]["verdict"] == originals[run_id]["verdict"] for run_id in judged_ids)
    assert len(judged_ids) >= 0.95 * len(originals)
