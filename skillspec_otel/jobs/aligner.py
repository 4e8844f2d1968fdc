"""Runs the real aligner on a copy of one run, and reads its report."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from msgspec import Struct

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import LEDGER, Fields
from skillspec_otel.model.run import Run
from skillspec_otel.model.verdict import Finding, MissingProof
from skillspec_otel.runs import names
from skillspec_otel.runs.skillspec import call
from skillspec_otel.runs.spec import read_spec
from skillspec_otel.runs.store import record_files, write_files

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
    folder, name = os.path.join(scratch, os.urandom(8).hex()), f"./{names.folder_name(run.run_id)}"
    ledger = ["--execution-trace", f"{name}/{names.FILES[LEDGER]}"] if LEDGER in run.records else []
    arguments = ["--decision-trace", name, *ledger, "--proof-digest", f"{name}/{PROOF_DIGEST}", "--json"]
    try:
        with file_errors(folder, "write"):
            os.makedirs(f"{folder}/{name}")
            write_files(
                f"{folder}/{name}", {n: text for n, text in record_files(run).items() if n != names.FILES["rsi"]}
            )
            report = call(program, run.path or f"run {run.run_id}", "trace", "align", spec, *arguments, cwd=folder)
            if report.get("status") not in ("pass", "fail", "unproven") or "summary" not in report:
                raise InputError(program, "its report has no status that this release knows", "Use skillspec 0.2.2")
            return Alignment(report, {n: Path(folder, name, n).read_bytes() for n in (names.ALIGNMENT, PROOF_DIGEST)})
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
    groups = json.loads(alignment.files[PROOF_DIGEST])["groups"]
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
