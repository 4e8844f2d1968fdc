"""The words and counts that every form of the `align` report shows."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from skillspec_otel.gate.stats import Group
from skillspec_otel.gate.verdict import FAIL, NOT_OBSERVED, UNPROVEN, ForbidState, Forgiven, Gate, Judgement, Outcome
from skillspec_otel.model.errors import Exit
from skillspec_otel.model.text import counted, first_few

OUTCOMES: dict[Outcome, str] = {outcome: outcome.replace("_", " ") for outcome in get_args(Outcome)}
WARNING_ON_PROOF = (
    "SkillSpec warns: do not backfill rows afterwards just to make alignment pass. "
    "Have the harness record them as the work happens, and only what is true."
)
PASSED_WITH_GAPS = "passed with no row for a requirement of a phase, which the aligner does not count"
_OBSERVED = {
    "observed": "observed",
    "cut_off": "cut off: its agent was killed, or is still at work",
    "in_part": "observed only in part",
    "not_observed": "not observed: no hook or Recorder watched it",
}


def counts(runs: Iterable[Judgement]) -> dict[str, object]:
    """For `--json`. Only the `outcomes` add up to the total by themselves; so do the four verdicts."""
    runs = list(runs)
    labels = Counter(run.label for run in runs)
    return {
        **{label: labels[label] for label in ("pass", "fail", "unproven", "error")},
        "decision_only": sum(run.decision_only for run in runs),
        "with_findings": sum(bool(run.findings) for run in runs),
        "observed": sum(run.observation.status == "observed" for run in runs),
        "blocking": sum(bool(run.blocking) for run in runs),
        "forgiven": sum(bool(run.forgiven) for run in runs),
        "total": len(runs),
        "outcomes": outcome_counts(runs),
    }


def outcome_counts(runs: Iterable[Judgement]) -> dict[Outcome, int]:
    found = Counter(run.outcome for run in runs)
    return {outcome: found[outcome] for outcome in OUTCOMES}


def worst_first(runs: Iterable[Judgement]) -> list[Judgement]:
    """What blocks the gate comes before what is forgiven, and then the latest first."""
    ranks = list(OUTCOMES)
    latest_first = sorted(runs, key=lambda run: run.time or "", reverse=True)
    return sorted(latest_first, key=lambda run: (not run.blocking, ranks.index(run.outcome)))


def needing_attention(gate: Gate) -> list[Judgement]:
    return worst_first(run for run in gate.runs if run.blocking or run.observation.excused)


def why(run: Judgement) -> list[str]:
    """What to say beside a run's outcome."""
    findings = [f"{finding.kind.replace('_', ' ')}: {finding.message}" for finding in run.findings]
    if run.reason:
        return [*findings, f"{run.reason}: {run.detail}"]
    if findings or run.verdict == FAIL:
        return findings
    if run.verdict != UNPROVEN:
        lacking = run.requirements_without_rows
        return [f"no row shows {first_few(lacking)}, which the verdict does not turn on"] if lacking else []
    if run.decision_only:
        return ["it has no ledger, so nothing shows what was done"]
    return [f"proof is missing for {first_few(list(dict.fromkeys(proof.id for proof in run.missing_proof)))}"]


def what_was_seen(run: Judgement) -> list[str]:
    """Whose run it was, and what its harness saw. A gate in which nothing was watched need not say so of each run."""
    seen = run.observation
    if seen.status == "not_observed" and not run.agent and NOT_OBSERVED not in run.blocking:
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


def how_forgiven(run: Judgement) -> list[str]:
    troubles: dict[str, list[str]] = {}
    for each in _forgiven(run):
        troubles.setdefault(each.by, []).append(each.trouble)
    return [f"forgiven by {option}: {', '.join(names)}" for option, names in troubles.items()]


def ways_forgiven(run: Judgement) -> list[tuple[str, str]]:
    """Each option that forgave the run something, and what."""
    as_outcome = [*run.failures, UNPROVEN]
    ways = ((each.by, OUTCOMES[run.outcome] if each.trouble in as_outcome else each.trouble) for each in _forgiven(run))
    return list(dict.fromkeys(ways))


def _forgiven(run: Judgement) -> list[Forgiven]:
    """Of a run that failed, it is beside the point that it also lacks proof."""
    return [each for each in run.forgiven if not (run.is_bad and each.trouble == UNPROVEN)]


def forgiven_runs(gate: Gate) -> dict[tuple[str, str], list[Judgement]]:
    runs: dict[tuple[str, str], list[Judgement]] = {}
    for run in worst_first(gate.runs):
        for key in ways_forgiven(run):
            runs.setdefault(key, []).append(run)
    return runs


def what_was_forgiven(gate: Gate) -> list[str]:
    return [
        f"Forgiven by {option}: {counted(len(runs), 'run')}, {what}"
        + ("." if what in (UNPROVEN, OUTCOMES["decision_only"]) else f": {first_few([run.run_id for run in runs])}.")
        for (option, what), runs in forgiven_runs(gate).items()
    ]


def passed_with_gaps(gate: Gate) -> int:
    return sum(run.outcome == "passed" and bool(run.requirements_without_rows) for run in gate.runs)


def remark_on_gaps(gate: Gate) -> list[str]:
    return [f"{counted(count, 'run')} {PASSED_WITH_GAPS}."] if (count := passed_with_gaps(gate)) else []


def runs_lacking(proof: Group) -> str:
    with_no_ledger = proof.outcomes["decision_only"]
    return counted(proof.runs, "run") + (f" ({with_no_ledger:,} with no ledger)" if with_no_ledger else "")


def how_to_mend(gate: Gate) -> list[str]:
    """Each piece of advice once, after the first few runs that it is for."""
    runs_by_advice: dict[str, list[str]] = {}
    for run in gate.runs:
        for advice in run.how_to_mend if run.blocking else ():
            runs_by_advice.setdefault(advice, []).append(run.run_id)
    return [f"{first_few(run_ids)}: {advice}" for advice, run_ids in runs_by_advice.items()]


def tally(gate: Gate) -> str:
    runs = gate.runs
    parts = [f"{count:,} {OUTCOMES[outcome]}" for outcome, count in outcome_counts(runs).items() if count]
    sentences = [f"{counted(len(runs), 'run')}: {', '.join(parts)}." if runs else "No runs."]
    if observed := sum(run.observation.status == "observed" for run in runs):
        sentences.append(f"The harness saw all of {observed:,} of {len(runs):,}.")
    if (rate := gate.fail_rate) and rate.runs:
        side = "within" if rate.is_within_limit else "over"
        share = f"{rate.failed:,} of {rate.runs:,} ({rate.failed / rate.runs:.1%})"
        sentences.append(f"The fail rate is {share}, {side} the limit of {rate.limit * 100:g}%.")
    return " ".join(sentences)


def conclusion(gate: Gate) -> tuple[str, str]:
    """The verdict on them all, and what to do about it."""
    blocking = [run for run in gate.runs if run.blocking]
    if failed := [run for run in blocking if run.blocking_failures]:
        accept = "To accept known failures, use --baseline FILE --update-baseline."
        look = f'Look at one with "skillspec-otel show {failed[-1].run_id}", on the same input.'
        return f"The gate fails: {counted(len(failed), 'run')} failed.", f"{look} {accept}"
    if gate.exit_code == Exit.OK:
        return "The gate passes.", ""
    if gate.errors or not gate.runs:
        return f"The gate does not pass: {counted(len(gate.errors), 'error')}.", "Mend what is named, and align again."
    if unjudged := [run for run in blocking if run.reason in run.blocking]:
        reasons = ",".join(sorted({str(run.reason) for run in unjudged}))
        advice = "Add --spec-history to judge runs by their own versions. " if "spec_changed" in reasons else ""
        advice += f"To forgive these runs alone, use --baseline; to forgive all such runs, --allow {reasons}."
        return f"The gate does not pass: {counted(len(unjudged), 'run')} cannot be judged.", advice
    if unwatched := sum(NOT_OBSERVED in run.blocking for run in blocking):
        verdict = f"The gate does not pass: {counted(unwatched, 'run')} not watched to the end."
        return verdict, '"skillspec-otel doctor" says whether hooks fire.'
    advice = "Have the harness record what is missing, or forgive that with --allow-unproven."
    return f"The gate does not pass: proof is missing in {counted(len(blocking), 'run')}.", advice
