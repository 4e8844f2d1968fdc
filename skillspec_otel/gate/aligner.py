"""Runs the real aligner on a copy of one run, and reads its report."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import threading
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.gate.verdict import Finding, MissingProof
from skillspec_otel.ingest.store import record_files, write_files
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import DECISION, LEDGER, Fields
from skillspec_otel.model.run import Run
from skillspec_otel.runs import names
from skillspec_otel.runs.files import list_folder, read_small_file
from skillspec_otel.runs.skillspec import call, stopped
from skillspec_otel.runs.spec import read_spec

PROOF_DIGEST = "proof-digest.json"

# The checks that compare a recorded decision with a fresh one, and the event that records each.
_DECISION_CHECKS = {
    "route_selected": ("route", "outcome_recorded"),
    "matched_rules": ("matched rules", "outcome_recorded"),
    "forbids": ("forbids", "forbid_added"),
    "elicitations": ("elicitations", "elicitation_requested"),
    "after_success": ("closures", "after_success_scheduled"),
}


class Alignment(Struct):
    report: Fields
    files: dict[str, bytes]
    """The report and the proof digest, as the aligner wrote them."""


def run_aligner(program: str, spec: str, run: Run, scratch: str) -> Alignment:
    """The aligner writes into the run that it judges, so it gets a copy."""
    # In a folder of this thread's own, so that the report can name the run by its id.
    home, name = f"{scratch}/{threading.get_ident()}", f"./{names.folder_name(run.run_id)}"
    copy, ledger = f"{home}/{name}", names.FILES[LEDGER]
    arguments = ["--decision-trace", name, "--proof-digest", f"{name}/{PROOF_DIGEST}", "--quiet"]
    arguments += ["--execution-trace", f"{name}/{ledger}"] if LEDGER in run.records else []
    try:
        with file_errors(home, "write"):
            os.makedirs(copy)
            if run.path:  # events are only read, and never change, so a link will do
                os.symlink(os.path.abspath(f"{run.path}/events"), f"{copy}/events")
            copied = {
                s: records for s, records in run.records.items() if s == LEDGER or (s == DECISION and not run.path)
            }
            write_files(copy, record_files(replace(run, records=copied)))
            done = call(program, "trace", "align", spec, *arguments, cwd=home, output=subprocess.DEVNULL)
            # It exits 1 on an error as on a `fail`, so only the lack of a report tells them apart.
            written = list_folder(copy)
            if done.returncode not in (0, 1) or not written.keys() >= {names.ALIGNMENT, PROOF_DIGEST}:
                raise stopped(done, run.path or f"run {run.run_id}")
            files = {file: read_small_file(written[file]) for file in (names.ALIGNMENT, PROOF_DIGEST)}
    finally:
        shutil.rmtree(copy, ignore_errors=True)
    with suppress(ValueError):
        report = msgspec.json.decode(files[names.ALIGNMENT], type=Fields)
        if report.get("schema") == "skillspec.align/v0" and report.get("status") in ("pass", "fail", "unproven"):
            return Alignment(report, files)
    raise InputError(program, "its report is not of a kind that this release knows", "Use skillspec 0.2.2")


def findings(report: Fields) -> list[Finding]:
    """The bad news in a report, much of which its status ignores."""
    summary, completion = report["summary"], report["summary"]["completion"]
    found = [
        Finding("failed_check", f"{check['id']}: {_change(check)}")
        for check in report["checks"]
        if check["status"] == "fail"
    ]
    for row in report.get("proof_rows", ()):
        if row["status"] == "violated":
            found.append(Finding("violation", f"{row['obligation']}: {row['observed_evidence']}"))
    if completion["forbidden_actions"][:1].isdigit():
        found.append(Finding("violation", completion["forbidden_actions"]))
    for gap in summary.get("phase_requirement_gaps", ()):
        if gap["status"] == "failed":
            found.append(Finding("failed_requirement", f"{gap['requirement']} failed in phase {gap['phase']}"))
    if completion["phase_order"].startswith("fail"):
        found.append(Finding("phase_order", completion["phase_order"].removeprefix("fail; ")))
    return found


def missing_proof(alignment: Alignment) -> list[MissingProof]:
    groups = msgspec.json.decode(alignment.files[PROOF_DIGEST])["groups"]
    return [MissingProof(group["kind"], item["id"], _row(item)) for group in groups for item in group["items"]]


def differences(report: Fields, spec: str) -> list[str]:
    """How today's spec would decide otherwise."""
    recorded = (trace := read_spec(spec).trace) and trace.record
    found = []
    for check in report["checks"]:
        name, event = _DECISION_CHECKS.get(check["id"], ("", ""))
        # With no such event the check is only unproven, though a spec that records them has now added some.
        is_added = check["status"] == "unproven" and (not recorded or event in recorded)
        if name and (check["status"] == "fail" or is_added):
            found.append(f"{name}: {_change(check)}")
    return found


def _change(check: Fields) -> str:
    def shown(value: object) -> str:
        return (", ".join(map(str, value)) if isinstance(value, list) else value and str(value)) or "none"  # type: ignore[return-value]

    return f"the run has {shown(check.get('actual'))}; the spec gives {shown(check.get('expected'))}"


def _row(item: Fields) -> str | None:
    row: Fields = {}
    for field in item.get("required_fields", ()):
        name, _, choices = field.partition("=")
        value = choices.partition("|")[0] or item.get(name) or "..."
        outer, _, inner = name.partition(".")
        row[outer] = row.get(outer, {}) | {inner: value} if inner else value
    return json.dumps(row, ensure_ascii=False) if row else None
