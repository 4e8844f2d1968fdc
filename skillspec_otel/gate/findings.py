"""A run's findings: the bad news in its ledger, and in the aligner's report, much of which its status ignores."""

from skillspec_otel.gate.aligner_report import change_in
from skillspec_otel.gate.verdict import Finding
from skillspec_otel.model.faults import CONFESSIONS, Fault, faults_in
from skillspec_otel.model.records import Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.text import counted, first_words
from skillspec_otel.model.times import format_time, time_of

# The aligner calls these rows violated for as long as their evidence is absent, and satisfied once it comes.
_EVIDENCE_THAT_MAY_COME_LATER = ("successful CLI readiness evidence", "tracked background process lease")
_LONGEST_MESSAGE = 300


def findings_of(masked_run: RecordedRun, report: Fields | None, *, has_ended: bool) -> list[Finding]:
    """With no report, only those that need no spec. Before the end, only those that no later row can undo."""
    by_subject: dict[tuple[str, str], list[Fault]] = {}
    for fault in faults_in(masked_run, has_ended=has_ended):
        by_subject.setdefault((fault.kind, fault.name), []).append(fault)
    own = [_finding_of(faults) for faults in by_subject.values()]
    if report is None:
        return own
    return own + [each for each in _in_report(report, has_ended) if (each.kind, each.name) not in by_subject]


def _in_report(report: Fields, has_ended: bool) -> list[Finding]:
    found = [
        Finding("failed_check", f"{check['id']}: {change_in(check)}", check["id"])
        for check in report["checks"]
        if check["status"] == "fail"
    ]
    for row in report.get("proof_rows", ()):
        can_yet_be_met = any(each in str(row.get("expected_evidence")) for each in _EVIDENCE_THAT_MAY_COME_LATER)
        if row["status"] == "violated" and (has_ended or not can_yet_be_met):
            name = row["obligation"].rpartition(" (")[0]
            found.append(Finding("violation", f"{name} was broken: {row['observed_evidence']}", name))
    if (order := report["summary"]["completion"]["phase_order"]).startswith("fail"):
        found.append(Finding("phase_order", order.removeprefix("fail; ")))
    return found


def _finding_of(faults: list[Fault]) -> Finding:
    """They are of one kind and name, so the first speaks for all."""
    fault = faults[0]
    row, name, event = fault.row, fault.name, fault.row.get("event")
    in_phase = f" in phase {row['phase']}" if row.get("phase") else ""
    if fault.kind == "violation":
        what = f"{name or 'a forbid that the row does not name'} was broken"
        what += "" if str(event) in CONFESSIONS else f" by {event}"
    elif fault.kind == "blocked_phase":
        what = f"phase {name or 'with no name'} was left {row.get('status') or 'blocked'}"
    elif fault.kind == "failed_requirement":
        what = f"{name or 'a requirement'} failed{in_phase}"
    else:
        what = f"{event if name == event else f'{event} {name}'} has the status {row['status']}{in_phase}"
    when = f" at {format_time(time_ns // 10**9 * 10**9)}" if (time_ns := time_of(row)) else ""
    others = f", and {counted(len(faults) - 1, 'more row')}" if len(faults) > 1 else ""
    said = first_words(str(row.get("message") or row.get("command") or ""), _LONGEST_MESSAGE)
    return Finding(fault.kind, f"{what} (row {fault.position}{when}{others}){said and f': {said}'}", name)
