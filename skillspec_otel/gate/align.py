"""`align`: gives each run the real aligner's verdict, or `unproven` and the reason why that cannot be had."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from skillspec_otel.gate import aligner_report
from skillspec_otel.gate.aligner import Aligner, Alignment, align_masked
from skillspec_otel.gate.cross_check import cross_check
from skillspec_otel.gate.specs import SpecFile, Specs
from skillspec_otel.gate.verdict import Gate, Judgement, Reason
from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import InputError, NotFoundError, file_errors
from skillspec_otel.model.observed import owner_in
from skillspec_otel.model.problems import how_to_mend, kinds_of, words_of
from skillspec_otel.model.records import DECISION, LEDGER, RSI, fields_of
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import by_rule, in_plain_words
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import format_time, time_of
from skillspec_otel.project import Breakers
from skillspec_otel.runs import names, trust
from skillspec_otel.runs.overwriting import check_is_no_runs_file
from skillspec_otel.system.names import as_file_name
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.stopping import result_of
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire.policy import Policy

_RUNS_IN_FLIGHT_A_PROCESS = 8
_ONLY_CREDENTIALS = Policy()
_EXPORT_AS_FINAL = "To mend this, export it again with --final once its agent has ended."
_MASK_LESS = (
    "To mend this, align the original. Or, if what was masked is harmless, export it again with --keep REGEX to spare "
    "that, or with less --mask or --content."
)


class _Case(NamedTuple):
    """A run on its way to a verdict."""

    run: RecordedRun
    judgement: Judgement
    """`unproven`, until the aligner has spoken."""
    spec: SpecFile | None = None
    """What to align against, if anything."""


_Judged = tuple[Judgement, Alignment]


def align(
    source: Source,
    spec_paths: Iterable[str],
    workers: Workers,
    *,
    allow_unproven: bool = False,
    require_observed: bool = False,
    forbids: Mapping[str, Breakers] | None = None,
    spec_history: bool = False,
    reports: str | None = None,
    policy: Policy = _ONLY_CREDENTIALS,
    on_judged: Callable[[RecordedRun, Judgement], None] = lambda run, judgement: None,
) -> Gate:
    gate, loader = Gate(allow_unproven=allow_unproven, require_observed=require_observed), RunLoader(source, workers)
    kept_reports = _KeptReports(reports) if reports else None
    only_rsi = 0
    with Scratch() as scratch:
        align_run = partial(_judge, Aligner(scratch), policy, forbids or {}, keeps_files=bool(reports))
        specs = Specs(spec_paths, scratch, use_history=spec_history)
        for case, aligning in _aligned(align_run, (_case_of(run, specs) for run in loader), workers.processes):
            judgement = case.judgement
            if not _has_something_to_judge(case.run):
                only_rsi += 1
                continue
            if aligning:
                try:
                    judgement, alignment = result_of(aligning)
                except InputError as error:
                    gate.errors.append(error)
                    judgement.verdict, judgement.reason, judgement.detail = None, "aligner_error", error.problem
                else:
                    if kept_reports and judgement.reason is None:
                        try:
                            kept_reports.add(judgement.run_id, alignment)
                        except InputError as error:
                            gate.errors.append(error)
                            kept_reports = None
            gate.judgements.append(judgement)
            on_judged(case.run, judgement)
            workers.progress(f"Aligned {counted(len(gate.judgements), 'run')}")
    gate.errors += loader.report.errors
    gate.notes += specs.notes + loader.report.notes
    if only_rsi and gate.judgements:
        gate.notes.append(f"Passed over {counted(only_rsi, 'run')} with only RSI items.")
    elif only_rsi:
        problem = f"no runs to align: {counted(only_rsi, 'run')} with only RSI items"
        gate.errors.append(NotFoundError(source.name, problem, "Record decisions, or use `skillspec-otel rsi`"))
    return gate


def _has_something_to_judge(run: RecordedRun) -> bool:
    """A run that is not whole may have lost its decision."""
    return trust.could_mislead(run) or DECISION in run.records or LEDGER in run.records


def _aligned(
    align_run: Callable[[_Case, SpecFile], _Judged], cases: Iterable[_Case], processes: int
) -> Iterator[tuple[_Case, Future[_Judged] | None]]:
    """The cases in their order, each with the aligner at work on it if it has a spec."""
    running: deque[tuple[_Case, Future[_Judged] | None]] = deque()
    # More than the cores, since each thread also waits on files, and for its aligner to end.
    with ThreadPoolExecutor(2 * processes if processes > 1 else 1) as threads:
        for case in cases:
            running.append((case, threads.submit(align_run, case, case.spec) if case.spec else None))
            if len(running) > _RUNS_IN_FLIGHT_A_PROCESS * processes:
                yield running.popleft()
        yield from running


def _judge(
    aligner: Aligner, policy: Policy, forbids: Mapping[str, Breakers], case: _Case, spec: SpecFile, *, keeps_files: bool
) -> _Judged:
    """Raises InputError."""
    align_run = partial(align_masked, aligner, spec.path, policy=policy)
    alignment = align_run(case.run, keeps_files=keeps_files)
    judgement = _judged(case.judgement, alignment, spec, case.run)
    if judgement.reason in (None, "unfinished"):  # otherwise the report's forbids may not be the run's
        judgement.observation, unreported = cross_check(
            case.run, alignment.report, spec.path, forbids, lambda run: align_run(run, keeps_files=False).report
        )
        judgement.findings = judgement.findings + unreported
    return judgement, alignment


def _case_of(run: RecordedRun, specs: Specs) -> _Case:
    judgement, first = _unproven(run), run.first_event()
    if obstacle := _obstacle(run):
        judgement.reason, judgement.detail = obstacle
        judgement.how_to_mend += [_MASK_LESS] if judgement.reason == "masked" and run.marks.rules else []
        return _Case(run, judgement)
    skill_id, fingerprint = str(first.get("skill_id")), first.get("spec_fingerprint")
    today = specs.current(skill_id)
    if today and fingerprint and (exact := specs.exact(skill_id, str(fingerprint))):
        return _Case(run, judgement, exact)
    if not today or (len(today) > 1 and not fingerprint):
        lack = "several specs have its skill id, and it has no fingerprint" if today else "no --spec has its skill id"
        judgement.reason, judgement.detail = "unknown_spec", f"{lack} ({skill_id})"
        return _Case(run, judgement)
    judgement.reason = "spec_changed" if fingerprint else None
    return _Case(run, judgement, today[0])


def _unproven(run: RecordedRun) -> Judgement:
    first = run.first_event()
    last_data = fields_of(DECISION, list(run.records[DECISION])[-1]).get("data") if first else None
    route = last_data.get("route") if isinstance(last_data, dict) else None
    skill_id, time_ns = first.get("skill_id"), time_of(first)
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
        route=str(route) if route else None,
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
    findings = aligner_report.findings(report, has_ended=has_ended)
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
        missing_proof=aligner_report.missing_proof(alignment.files[names.PROOF_DIGEST]) if is_unproven else [],
    )


class _KeptReports:
    """`--reports`: a folder for each run, with the aligner's own files."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._uses: Counter[str] = Counter()

    def add(self, run_id: str, alignment: Alignment) -> None:
        name = as_file_name(run_id)
        self._uses[name.casefold()] += 1  # many file systems take `Run` and `run` for one name
        number = self._uses[name.casefold()]
        folder = Path(self._folder, name if number == 1 else f"{name}~{number}")
        check_is_no_runs_file(os.path.join(folder, names.ALIGNMENT), "--reports")
        with file_errors(folder, "write"):
            os.makedirs(folder, exist_ok=True)
            for file, content in alignment.files.items():
                (folder / file).write_bytes(content)
