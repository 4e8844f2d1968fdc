"""`align`: judges each run of a source, several at a time, and applies the gate's rules to them all."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from skillspec_otel.gate.aligner import Aligner
from skillspec_otel.gate.forgiving import GateRules, apply_rules
from skillspec_otel.gate.judging import Case, Judged, case_of, findings_with_no_verdict, judge
from skillspec_otel.gate.kept_reports import KeptReports
from skillspec_otel.gate.sharing import Sharing
from skillspec_otel.gate.specs import SpecFile, Specs
from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import InputError, NotFoundError
from skillspec_otel.model.records import DECISION, LEDGER
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.text import counted
from skillspec_otel.project import Breakers
from skillspec_otel.runs import trust
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.stopping import result_of
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire.policy import Policy

_RUNS_IN_FLIGHT_A_PROCESS = 8
_ONLY_CREDENTIALS = Policy()
_STRICT = GateRules()


def align(
    source: Source,
    specs: Specs,
    workers: Workers,
    *,
    rules: GateRules = _STRICT,
    forbids: Mapping[str, Breakers] | None = None,
    spec_history: bool = False,
    reports: str | None = None,
    policy: Policy = _ONLY_CREDENTIALS,
    on_judged: Callable[[RecordedRun, Judgement], object] = lambda run, judgement: None,
) -> Gate:
    gate, loader = Gate(), RunLoader(source, workers)
    kept_reports = KeptReports(reports) if reports else None
    only_rsi, sharing = 0, Sharing()
    with Scratch() as scratch:
        align_run = partial(judge, Aligner(scratch), policy, forbids or {}, keeps_files=bool(reports))
        cases = (case_of(run, specs, use_history=spec_history) for run in loader)
        for case, aligning in _aligned(align_run, cases, workers.processes):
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
            if rules.may_forgive_reason_of(judgement) and not judgement.findings:
                judgement.findings = findings_with_no_verdict(case.run, policy)
            sharing.apply_to(judgement)
            gate.runs.append(judgement)
            on_judged(case.run, judgement)
            workers.progress(f"Aligned {counted(len(gate.runs), 'run')}")
    gate.errors += specs.errors + loader.report.errors
    gate.notes += specs.notes + loader.report.notes
    if only_rsi and gate.runs:
        gate.notes.append(f"Passed over {counted(only_rsi, 'run')} with only RSI items.")
    elif only_rsi:
        problem = f"no runs to align: {counted(only_rsi, 'run')} with only RSI items"
        gate.errors.append(NotFoundError(source.name, problem, "Record decisions, or use `skillspec-otel rsi`"))
    apply_rules(gate, rules)
    return gate


def _has_something_to_judge(run: RecordedRun) -> bool:
    """A run that is not whole may have lost its decision."""
    return trust.could_mislead(run) or DECISION in run.records or LEDGER in run.records


def _aligned(
    align_run: Callable[[Case, SpecFile], Judged], cases: Iterable[Case], processes: int
) -> Iterator[tuple[Case, Future[Judged] | None]]:
    """The cases in their order, each with the aligner at work on it if it has a spec."""
    running: deque[tuple[Case, Future[Judged] | None]] = deque()
    # More than the cores, since each thread also waits on files, and for its aligner to end.
    with ThreadPoolExecutor(2 * processes if processes > 1 else 1) as threads:
        for case in cases:
            running.append((case, threads.submit(align_run, case, case.spec) if case.spec else None))
            if len(running) > _RUNS_IN_FLIGHT_A_PROCESS * processes:
                yield running.popleft()
        yield from running
