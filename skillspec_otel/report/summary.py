"""The counts and groupings that every form of the `align` report shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import get_args

from msgspec import Struct

from skillspec_otel.gate.verdict import ForbidState, Gate, Judgement
from skillspec_otel.model.errors import Exit
from skillspec_otel.model.text import counted, first_few

LABELS = ("pass", "fail", "unproven", "error")
_CAUSES = {
    "phase_requirement": "A phase's requirement has no row",
    "route_fulfillment": "Nothing says that the route was fulfilled",
    "route_check": "A route's check has no row",
    "forbid_no_violation": "Nothing says that a forbid was kept",
    "elicitation": "A question was neither answered nor waived",
    "after_success": "A closure has no row",
    "execution_obligation": "An obligation has no row",
    "decision_trace": "The decision trace lacks a fact; no row can supply it",
}
_OBSERVED = {
    "observed": "observed",
    "cut_off": "cut off: its agent was killed, or is still at work",
    "in_part": "observed only in part",
    "not_observed": "not observed: no hook or Recorder watched it",
}


class Cause(Struct):
    title: str
    runs: int
    proofs: list[tuple[int, str]]
    """The commonest first: how many runs lack each, and the row that would supply it."""


def counts(runs: Iterable[Judgement]) -> dict[str, int]:
    runs = list(runs)
    labels = Counter(run.label for run in runs)
    return {
        **{label: labels[label] for label in LABELS},
        "decision_only": sum(run.decision_only for run in runs),
        "with_findings": sum(bool(run.findings) for run in runs),
        "observed": sum(run.observation.status == "observed" for run in runs),
        "total": len(runs),
    }


def counts_by(gate: Gate, key: Callable[[Judgement], str | None]) -> dict[str, dict[str, int]]:
    groups: dict[str, list[Judgement]] = {}
    for run in gate.judgements:
        groups.setdefault(key(run) or "unknown", []).append(run)
    return {name: counts(runs) for name, runs in sorted(groups.items())}


def causes_of_missing_proof(gate: Gate) -> list[Cause]:
    """Decision-only runs lack all proof, and would drown the rest."""
    runs: Counter[str] = Counter()
    proofs: dict[str, Counter[str]] = {}
    for run in gate.judgements:
        if not run.decision_only:
            runs.update(dict.fromkeys((proof.cause for proof in run.missing_proof), 1))
            for proof in dict.fromkeys(run.missing_proof):
                proofs.setdefault(proof.cause, Counter())[proof.row or proof.id] += 1
    return [
        Cause(_CAUSES.get(cause, cause), count, [(n, row) for row, n in proofs[cause].most_common()])
        for cause, count in runs.most_common()
    ]


def worst_first(gate: Gate) -> list[Judgement]:
    def rank(run: Judgement) -> int:
        if run.is_bad:
            return 0 if run.verdict == "fail" else 1
        if run.reason:
            return 2
        return 4 if run.verdict == "pass" else 3

    return sorted(gate.judgements, key=rank)


def why(run: Judgement) -> list[str]:
    """What to say beside a run's verdict."""
    findings = [f"{finding.kind.replace('_', ' ')}: {finding.message}" for finding in run.findings]
    if run.reason:
        return [*findings, f"{run.reason}: {run.detail}"]
    if findings or run.verdict == "pass":
        return findings
    return [
        "decision only: it has no ledger"
        if run.decision_only
        else f"{counted(len(run.missing_proof), 'proof')} missing"
    ]


def what_was_seen(gate: Gate, run: Judgement) -> list[str]:
    """Whose run it was, and what its harness saw. A gate in which nothing was watched need not say so of each run."""
    seen = run.observation
    if seen.status == "not_observed" and not run.agent and not gate.require_observed:
        return []
    lines = [str(run.owner)] if run.agent else []
    if run.reason not in (None, "unfinished"):
        return lines
    words = [_OBSERVED[seen.status], *(name for name in ("resumed", "interrupted") if getattr(seen, name))]
    states = Counter(seen.forbids.values())
    forbids = ", ".join(
        f"{states[state]} {state.replace('_', ' ')}" for state in get_args(ForbidState) if states[state]
    )
    return [
        *lines,
        ", ".join(words) + (f"; forbids: {forbids}" if forbids else ""),
        *(f"no finding: {line}" for line in seen.excused),
    ]


def how_to_mend(gate: Gate) -> list[str]:
    """Each piece of advice once, after the first few runs that it is for."""
    runs_by_advice: dict[str, list[str]] = {}
    for run in gate.judgements:
        for advice in run.how_to_mend:
            runs_by_advice.setdefault(advice, []).append(run.run_id)
    return [f"{first_few(run_ids)}: {advice}" for advice, run_ids in runs_by_advice.items()]


def tally(gate: Gate) -> str:
    def told(runs: list[Judgement]) -> str:
        found = counts(runs)
        parts = [f"{found[label]:,} {label}" for label in LABELS if found[label]]
        return ", ".join(parts) + (f"; {found['with_findings']:,} with findings" if found["with_findings"] else "")

    executed = [run for run in gate.judgements if not run.decision_only]
    decided = [run for run in gate.judgements if run.decision_only]
    sentences = [f"{counted(len(executed), 'run')}: {told(executed)}."] if executed else []
    sentences += [f"{counted(len(decided), 'decision-only run')}: {told(decided)}."] if decided else []
    if observed := counts(gate.judgements)["observed"]:
        sentences.append(f"The harness saw all of {observed:,} of {len(gate.judgements):,}.")
    return " ".join(sentences) or "No runs."


def conclusion(gate: Gate) -> str:
    if gate.exit_code == Exit.OK:
        return "The gate passes."
    if gate.exit_code == Exit.FAILED:
        return "The gate fails: a run failed, or has findings."
    if gate.exit_code != Exit.UNPROVEN or not gate.judgements or gate.errors:
        return "The gate does not pass: some runs could not be found, read or judged."
    if any(run.reason for run in gate.judgements):
        return "The gate does not pass: some runs cannot be judged, which --allow-unproven does not forgive."
    if any(map(gate.lacks_observation, gate.judgements)):
        return "The gate does not pass: some runs were not watched to their end. `doctor` says whether hooks fire."
    return "The gate does not pass: proof is missing. --allow-unproven would forgive that."
