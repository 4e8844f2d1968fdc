"""What the aligner's report says, in our terms."""

from __future__ import annotations

import json

import msgspec

from skillspec_otel.gate.verdict import Finding, MissingProof
from skillspec_otel.model.records import Fields
from skillspec_otel.runs.spec import read_skill_spec

# The checks that compare a recorded decision with a fresh one, and the event that records each.
_DECISION_CHECKS = {
    "route_selected": ("route", "outcome_recorded"),
    "matched_rules": ("matched rules", "outcome_recorded"),
    "forbids": ("forbids", "forbid_added"),
    "elicitations": ("elicitations", "elicitation_requested"),
    "after_success": ("closures", "after_success_scheduled"),
}
# The aligner calls these rows violated for as long as their evidence is absent, and satisfied once it comes.
_EVIDENCE_THAT_MAY_COME_LATER = ("successful CLI readiness evidence", "tracked background process lease")


def findings(report: Fields, *, has_ended: bool) -> list[Finding]:
    """The bad news in a report, much of which its status ignores. Before the end, only what no later row can undo."""
    summary, completion = report["summary"], report["summary"]["completion"]
    found = [
        Finding("failed_check", f"{check['id']}: {_change(check)}")
        for check in report["checks"]
        if check["status"] == "fail"
    ]
    for row in report.get("proof_rows", ()):
        if row["status"] == "violated" and (has_ended or not _can_yet_be_met(row)):
            found.append(Finding("violation", f"{row['obligation']}: {row['observed_evidence']}"))
    if completion["forbidden_actions"][:1].isdigit():
        found.append(Finding("violation", completion["forbidden_actions"]))
    for gap in summary.get("phase_requirement_gaps", ()):
        if gap["status"] == "failed" and has_ended:  # a second attempt may succeed
            found.append(Finding("failed_requirement", f"{gap['requirement']} failed in phase {gap['phase']}"))
    if completion["phase_order"].startswith("fail"):
        found.append(Finding("phase_order", completion["phase_order"].removeprefix("fail; ")))
    return found


def matches_same_rules(report: Fields) -> bool:
    """Whether a replay of the task did. All the rest of a decision follows from the rules that match."""
    return any(check["id"] == "matched_rules" and check["status"] == "pass" for check in report["checks"])


def _can_yet_be_met(row: Fields) -> bool:
    return any(evidence in str(row.get("expected_evidence")) for evidence in _EVIDENCE_THAT_MAY_COME_LATER)


def missing_proof(proof_digest: bytes) -> list[MissingProof]:
    groups = msgspec.json.decode(proof_digest)["groups"]
    return [MissingProof(group["kind"], item["id"], _row(item)) for group in groups for item in group["items"]]


def differences(report: Fields, spec: str) -> list[str]:
    """How today's spec would decide otherwise."""
    settings = read_skill_spec(spec).trace
    recorded = settings.record if settings else ()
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
        if not value:
            return "none"
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)

    if check["id"] == "input_sha256":  # the right hash would let anyone test guesses at a secret in the task
        return "the recorded hash is not that of the task"
    return f"the run has {shown(check.get('actual'))}; the spec gives {shown(check.get('expected'))}"


def _row(item: Fields) -> str | None:
    row: Fields = {}
    for field in item.get("required_fields", ()):
        name, _, choices = field.partition("=")
        value = choices.partition("|")[0] or item.get(name) or "..."
        outer, _, inner = name.partition(".")
        row[outer] = row.get(outer, {}) | {inner: value} if inner else value
    return json.dumps(row, ensure_ascii=False) if row else None
