"""Findings, and the error status of spans, which must agree with them."""

import json
import re
from urllib.parse import urlencode

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from skillspec_otel import Recorder, align_runs, export_runs
from tests.support.command import cli
from tests.support.gating import END, HARMLESS, VIOLATION
from tests.support.peers import ROOT
from tests.support.runs import append_rows
from tests.support.servers import get
from tests.support.spans import attributes, exported, read_spans

REQUIREMENT = {"phase": "gather", "requirement": "list_changes"}
FAILED, MET = {"event": "requirement_failed", **REQUIREMENT}, {"event": "requirement_satisfied", **REQUIREMENT}
BLOCKED = {"event": "phase_blocked", "phase": "gather", "message": "no access"}
CASES = {
    "a clean run": ([], []),
    "a forbidden search": ([VIOLATION], ["violation native_search_as_answer"]),
    "a call that nothing forbids": ([{"event": "mcp_tool_call"}], []),
    "a confession": ([{"event": "forbid_violated", "id": "force_push"}], ["violation force_push"]),
    "a forbid that failed and then held": (
        [{"event": "obligation_satisfied", "id": "native_search_as_answer", "status": s} for s in ("violated", "pass")],
        ["violation native_search_as_answer"],
    ),
    "a failed requirement": ([FAILED], ["failed_requirement list_changes"]),
    "failed, then met": ([FAILED, MET], []),
    "met, then failed": ([MET, FAILED], ["failed_requirement list_changes"]),
    "met with a failing status": ([MET | {"status": "fail"}], ["failed_requirement list_changes"]),
    "a proof with a failing status": ([HARMLESS | {"status": "FAILED"}], ["failed_step read_repository"]),
    "a proof that failed and then held": ([HARMLESS | {"status": "fail"}, HARMLESS], []),
    "a phase left blocked": ([BLOCKED], ["blocked_phase gather"]),
    "a phase that was cleared": ([BLOCKED, {"event": "phase_completed", "phase": "gather"}], []),
    "another command went well": (
        [{"event": "check", "command": "lint", "status": "error"}, {"event": "check", "command": "ls"}],
        ["failed_step check"],
    ),
    "words about failure": ([{"event": "note", "message": "no error, nothing failed or was forbidden"}], []),
}


def faults_on(spans):
    return {attributes(span).get("skillspec.fault") for span in spans} - {None}


def has_error(spans):
    return any(span.get("status", {}).get("code") == 2 for span in spans)


@pytest.mark.parametrize("case", CASES)
def test_findings_and_error_status_say_the_same(project, case):
    rows, expected = CASES[case]
    run = project.run(HARMLESS, *rows, END)
    (judged,) = align_runs(run, spec=project.spec).runs
    assert [f"{finding.kind} {finding.name}" for finding in judged.findings] == expected
    for profile in "events", "attributes":
        spans = exported(run, profile=profile)
        assert (faults_on(spans), has_error(spans)) == ({each.split()[0] for each in expected}, bool(expected))


@pytest.mark.parametrize("case", CASES)
def test_so_do_spans_that_are_sent_a_row_at_a_time(project, tmp_path, case):
    rows, expected = CASES[case]
    run, spans = project.run(HARMLESS), []
    for number, row in enumerate([*rows, END]):
        append_rows(run, row)
        export_runs(run, to=tmp_path / "spans.json", new=True, state=tmp_path / "state")
        spans = read_spans(tmp_path / "spans.json")
        assert faults_on(spans) <= {"violation"} or number == len(rows)
    assert (faults_on(spans), has_error(spans)) == ({each.split()[0] for each in expected}, bool(expected))


@pytest.mark.parametrize("case", CASES)
def test_so_do_a_recorders_spans(project, recorded, case):
    rows, expected = CASES[case]
    recorded.provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    with (recorder := recorded.recorder()).run("r") as run:
        run.decide(project.spec, "review this")
        for row in HARMLESS, *rows:
            run.record(row["event"], **{name: row[name] for name in row if name != "event"})
            recorder.flush()
    spans = exporter.get_finished_spans()
    assert {span.attributes.get("skillspec.fault") for span in spans} - {None} == {each.split()[0] for each in expected}
    assert any(not span.status.is_ok for span in spans) == bool(expected)


def test_a_finding_names_its_row_and_gives_its_words(project):
    row = HARMLESS | {"status": "fail", "message": "gh not logged in", "at_unix_ms": 1_790_000_000_000}
    shown = cli("align", project.run(row), "--spec", project.spec, code=1).stdout
    assert "read_repository has the status fail (row 1 at 2026-09-21T14:13:20Z): gh not logged in" in shown


def test_each_documented_query_finds_what_it_says(week, jaeger, monkeypatch):
    export_runs(endpoint=jaeger.endpoint, verify=jaeger.url)
    gate = align_runs(spec="skills", spec_history=True, publish=True, endpoint=jaeger.endpoint)
    (week / "boundary.yaml").write_text("id: b\ncomponents: [{kind: prompt.apply, scope: in}]")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", jaeger.endpoint)
    with (recorder := Recorder("boundary.yaml", send="direct")).run("run-17") as run:
        run.observe("prompt.apply", "triage", "1")
    assert recorder.flush()

    def found(tag):
        query = urlencode({"service": "skillspec", "tag": tag.replace("=", ":"), "start": 1, "limit": 200})
        traces = json.loads(get(f"{jaeger.url}/api/traces?{query}"))["data"]
        tags = (tag for trace in traces for span in trace["spans"] for tag in span["tags"])
        return {tag["value"] for tag in tags if tag["key"] == "skillspec.run.id"}

    failed = {run.run_id for run in gate.runs if run.verdict == "fail"}
    expected = {
        "skillspec.run.id=run-17": {"run-17"},
        "skillspec.route=browser": {run.run_id for run in gate.runs if run.route == "browser"},
        "skillspec.fault=violation": failed,
        "error=true": failed,
        "skillspec.verdict=fail": failed,
        "harness_rsi.scope=in": {"run-17"},
    }
    documented = re.findall(r"\}` \| `(.*)` \|", (ROOT / "docs/backends.md").read_text())
    assert len(failed) == 10
    assert {tag: found(tag) for tag in documented} == expected
