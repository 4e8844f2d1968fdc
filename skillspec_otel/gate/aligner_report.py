"""What the aligner's report says of a run's decision."""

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


def matches_same_rules(report: Fields) -> bool:
    """Whether a replay of the task did. All the rest of a decision follows from the rules that match."""
    return any(check["id"] == "matched_rules" and check["status"] == "pass" for check in report["checks"])


def requirements_without_rows(report: Fields) -> list[str]:
    gaps = report["summary"].get("phase_requirement_gaps", ())
    return [gap["requirement"] for gap in gaps if gap["status"] == "missing"]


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
            found.append(f"{name}: {change_in(check)}")
    return found


def change_in(check: Fields) -> str:
    def shown(value: object) -> str:
        if not value:
            return "none"
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value)

    if check["id"] == "input_sha256":  # the right hash would let anyone test guesses at a secret in the task
        return "the recorded hash is not that of the task"
    return f"the run has {shown(check.get('actual'))}; the spec gives {shown(check.get('expected'))}"
