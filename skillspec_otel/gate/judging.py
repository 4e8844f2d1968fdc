"""One run's verdict: the real aligner's, or `unproven` and the reason why that cannot be had."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import asdict, replace

from skillspec_otel.gate import aligner_report
from skillspec_otel.gate.aligner import Aligner, Alignment, with_masked_ledger, with_replayable_task
from skillspec_otel.gate.cross_check import cross_check
from skillspec_otel.gate.decisions import NO_ROUTE, RULES, parts_of_events
from skillspec_otel.gate.findings import findings_of
from skillspec_otel.gate.proofs import missing_proof
from skillspec_otel.gate.specs import SpecFile, Specs
from skillspec_otel.gate.tokens import tokens_of
from skillspec_otel.gate.verdict import Finding, Judgement, Reason
from skillspec_otel.model.observed import owner_in
from skillspec_otel.model.problems import how_to_mend, kinds_of, words_of
from skillspec_otel.model.records import DECISION, LEDGER, RSI, fields_of
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import by_rule, in_plain_words
from skillspec_otel.model.times import format_time, time_of
from skillspec_otel.project import Breakers
from skillspec_otel.runs import names, trust
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.replayable import tasks_in

_EXPORT_AS_FINAL = "To mend this, export it again with --final once its agent has ended."
_MASK_LESS = (
    "To mend this, align the original. Or, if what was masked is harmless, export it again with --keep REGEX to spare "
    "that, or with less --mask or --content."
)


class Case(NamedTuple):
    """A run on its way to a verdict."""

    run: RecordedRun
    judgement: Judgement
    """`unproven`, until the aligner has spoken."""
    spec: SpecFile | None = None
    """What to align against, if anything."""


type Judged = tuple[Judgement, Alignment]


def judge(
    aligner: Aligner, policy: Policy, forbids: Mapping[str, Breakers], case: Case, spec: SpecFile, *, keeps_files: bool
) -> Judged:
    """Raises InputError."""
    run = with_replayable_task(case.run)
    masked, has_masks = with_masked_ledger(run, policy)
    alignment = aligner.align(spec.path, masked)
    judgement = _judged(case.judgement, alignment, spec, masked)
    if keeps_files and has_masks:  # those are the aligner's own, of the run as it is
        alignment.files = aligner.align(spec.path, run).files
    if judgement.reason in (None, "unfinished"):  # otherwise the report's forbids may not be the run's
        judgement.observation, unreported = cross_check(
            run, alignment.report, spec.path, forbids, lambda second: aligner.align(spec.path, second).report
        )
        judgement.findings = judgement.findings + unreported
    return judgement, alignment


def findings_with_no_verdict(run: RecordedRun, policy: Policy) -> list[Finding]:
    """To forgive that a run cannot be judged is not to forgive what its own records admit."""
    has_ended = trust.is_whole(run) and not trust.is_unfinished(run)
    return findings_of(with_masked_ledger(run, policy)[0], None, has_ended=has_ended)


def case_of(run: RecordedRun, specs: Specs, *, use_history: bool) -> Case:
    judgement, first = _unproven(run), run.first_event()
    if obstacle := _obstacle(run):
        judgement.reason, judgement.detail = obstacle
        judgement.how_to_mend += [_MASK_LESS] if judgement.reason == "masked" and run.marks.rules else []
        return Case(run, judgement)
    skill_id, fingerprint = str(first.get("skill_id")), first.get("spec_fingerprint")
    today = specs.current(skill_id)
    if fingerprint and (exact := specs.exact(skill_id, str(fingerprint), use_history=use_history)):
        return Case(run, judgement, exact)
    if specs.files_of(skill_id) and not today:
        judgement.reason, judgement.detail = "invalid_spec", f"{specs.files_of(skill_id)[0]} does not load"
        return Case(run, judgement)
    if not today or (len(today) > 1 and not fingerprint):
        lack = "several specs have its skill id, and it has no fingerprint" if today else "no --spec has its skill id"
        judgement.reason, judgement.detail = "unknown_spec", f"{lack} ({skill_id})"
        return Case(run, judgement)
    judgement.reason = "spec_changed" if fingerprint else None
    return Case(run, judgement, today[0])


def _unproven(run: RecordedRun) -> Judgement:
    first, events = run.first_event(), list(run.records.get(DECISION, ()))
    outcome = parts_of_events((fields_of(DECISION, event) for event in events[-1:]), ())
    skill_id, fingerprint, time_ns = first.get("skill_id"), first.get("spec_fingerprint"), time_of(first)
    if not time_ns and run.unmet_claims:  # a run that is lost has only the time that others give
        time_ns = run.unmet_claims[0].time_ms * 10**6
    tokens, estimated_tokens = tokens_of(run) if trust.is_whole(run) else (None, None)
    return Judgement(
        run_id=run.run_id,
        status=trust.status_of(run),
        path=run.path,
        verdict="unproven",
        problems=words_of(run.problems),
        problem_kinds=kinds_of(run.problems),
        how_to_mend=how_to_mend(run.problems),
        key=run.key,
        **asdict(owner_in(run.fields(RSI))),
        skill_id=str(skill_id) if skill_id else None,
        route=outcome["route"][0] if outcome.get("route", [NO_ROUTE]) != [NO_ROUTE] else None,
        task=next(reversed(tasks_in(events)), None) if run.content == "full" else None,
        matched_rules=outcome.get(RULES),
        spec_fingerprint=str(fingerprint) if fingerprint else None,
        tokens=tokens,
        estimated_tokens=estimated_tokens,
        time=format_time(time_ns) if time_ns else None,
        decision_only=(trust.is_replayable(run) or not trust.could_mislead(run)) and not run.records.get(LEDGER),
    )


def _obstacle(run: RecordedRun) -> tuple[Reason, str] | None:
    """Why the run cannot go to the aligner: the reason, and the words for it."""
    obstacle = None if trust.is_replayable(run) else trust.obstacle_to_judging(run)
    if obstacle == "masked":
        withheld = in_plain_words(run.marks.withheld)
        return obstacle, f"masking changed what its verdict turns on: {withheld}{by_rule(run.marks.rules)}"
    if obstacle:
        return obstacle, "; ".join(words_of(run.problems))
    if DECISION not in run.records:
        return "no_decision", "it has a ledger but no decision events"
    if not names.is_usable_run_id(run.run_id):
        return "incomplete", "its run id cannot name a folder"
    return None


def _judged(judgement: Judgement, alignment: Alignment, spec: SpecFile, run: RecordedRun) -> Judgement:
    report, has_ended = alignment.report, not trust.is_unfinished(run)
    if judgement.reason == "spec_changed":
        differences = aligner_report.differences(report, spec.path)
        how = f"differently: {'. '.join(differences)}" if differences else "the same"
        detail = f"it was made under another version of the spec. Today's would decide {how}"
        return replace(
            judgement, spec=spec.name, detail=detail, differences=differences, decides_differently=bool(differences)
        )
    if trust.is_replayable(run) and not aligner_report.matches_same_rules(report):
        detail = f"its task was masked{by_rule(run.marks.rules)}, and without that text the spec matches other rules"
        return replace(judgement, spec=spec.name, reason="masked", detail=detail, how_to_mend=[_MASK_LESS])
    findings = findings_of(run, report, has_ended=has_ended)
    if not has_ended:
        detail = "it was sent before it had ended, and the start of a ledger can get another verdict than the whole"
        return replace(
            judgement,
            spec=spec.name,
            reason="unfinished",
            detail=detail,
            findings=findings,
            how_to_mend=[_EXPORT_AS_FINAL],
        )
    is_unproven = report["status"] == "unproven"
    return replace(
        judgement,
        spec=spec.name,
        verdict=report["status"],
        findings=findings,
        requirements_without_rows=aligner_report.requirements_without_rows(report),
        missing_proof=missing_proof(report, alignment.files[names.PROOF_DIGEST]) if is_unproven else [],
    )
