"""`align`: gives each run the real aligner's verdict, or `unproven` and the reason why that cannot be had."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import msgspec

from skillspec_otel.export.scores import score_span
from skillspec_otel.gate import aligner
from skillspec_otel.gate.specs import SpecFile, Specs
from skillspec_otel.gate.verdict import Finding, Gate, Judgement, Reason
from skillspec_otel.ingest.load import load_runs
from skillspec_otel.ingest.read import Source
from skillspec_otel.model.errors import InputError, NotFoundError, file_errors
from skillspec_otel.model.records import DECISION, LEDGER, fields_of
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import Run, in_plain_words
from skillspec_otel.model.scores import VERDICT_METRIC, late_item
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import EARLIEST_NS, format_time, time_of
from skillspec_otel.runs.names import check_run_id, folder_name
from skillspec_otel.runs.skillspec import need_skillspec
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.masking import Masker, Policy
from skillspec_otel.wire.values import clip

_VALUES = {"pass": 1, "fail": 0, "unproven": None}  # unproven is unmeasured, not zero


class Plan(msgspec.Struct):
    judgement: Judgement
    spec: SpecFile | None = None
    """What to align against, if anything."""


def align(
    source: Source,
    spec_paths: Iterable[str],
    workers: Workers,
    *,
    allow_unproven: bool = False,
    spec_history: bool = False,
    reports: str | None = None,
    on_judged: Callable[[Run, Judgement], None] = lambda run, judgement: None,
) -> Gate:
    program, gate, report = need_skillspec(), Gate(allow_unproven=allow_unproven), Report()
    folder_uses: Counter[str] = Counter()
    with Scratch() as scratch:
        specs = Specs(spec_paths, scratch, use_history=spec_history)
        runs = _with_something_to_judge(load_runs(source, workers, report), report, source)
        for run, plan, outcome in _aligned(program, runs, specs, scratch.path, workers.processes):
            if isinstance(outcome, InputError):
                gate.errors.append(outcome)
                plan.judgement.verdict, plan.judgement.reason, plan.judgement.detail = (
                    None,
                    "aligner_error",
                    outcome.problem,
                )
            elif outcome and plan.spec:
                _read_report(plan.judgement, outcome, plan.spec)
                if reports and plan.judgement.reason is None:
                    _keep(outcome, reports, plan.judgement.run_id, folder_uses)
            gate.runs.append(_without_credentials(plan.judgement))
            on_judged(run, gate.runs[-1])
            workers.progress(f"Aligned {counted(len(gate.runs), 'run')}")
    gate.errors += report.errors
    gate.notes += specs.notes + report.notes
    return gate


def _with_something_to_judge(runs: Iterable[Run], report: Report, source: Source) -> Iterator[Run]:
    judged = passed_over = 0
    for run in runs:
        if run.could_mislead or DECISION in run.records or LEDGER in run.records:
            judged += 1
            yield run
        else:
            passed_over += 1
    if passed_over and judged:
        report.notes.append(f"Passed over {counted(passed_over, 'run')} with only RSI items.")
    elif passed_over:
        problem = f"no runs to align: {counted(passed_over, 'run')} with only RSI items"
        report.errors.append(NotFoundError(source.name, problem, "Record decisions, or use `skillspec-otel rsi`"))


def _aligned(
    program: str, runs: Iterable[Run], specs: Specs, scratch: str, at_once: int
) -> Iterator[tuple[Run, Plan, aligner.Alignment | InputError | None]]:
    def attempt(run: Run, plan: Plan) -> aligner.Alignment | InputError | None:
        try:
            return aligner.run_aligner(program, plan.spec.path, run, scratch) if plan.spec else None
        except InputError as error:
            return error

    running: deque[tuple[Run, Plan, Future[aligner.Alignment | InputError | None]]] = deque()
    # One more than the cores, since each thread also waits on files.
    with ThreadPoolExecutor(at_once + (at_once > 1)) as threads:
        for run in runs:
            running.append((run, plan := _plan(run, specs), threads.submit(attempt, run, plan)))
            if len(running) > 8 * at_once:
                run, plan, outcome = running.popleft()
                yield run, plan, outcome.result()
        yield from ((run, plan, outcome.result()) for run, plan, outcome in running)


def _plan(run: Run, specs: Specs) -> Plan:
    first = run.first_event()
    last = fields_of(DECISION, run.records[DECISION][-1]).get("data") if first else None
    skill_id, fingerprint = first.get("skill_id"), first.get("spec_fingerprint")
    judgement = Judgement(
        run_id=run.run_id,
        status=run.status,
        path=run.path,
        verdict="unproven",
        key=run.key,
        skill_id=skill_id and str(skill_id),
        route=str(last["route"]) if isinstance(last, dict) and last.get("route") else None,
        time=format_time(time_ns) if (time_ns := time_of(first)) else None,
        decision_only=not run.could_mislead and not run.records.get(LEDGER),
    )
    if obstacle := _obstacle(run):
        judgement.reason, judgement.detail = obstacle
        return Plan(judgement)
    today = specs.current(str(skill_id))
    if today and fingerprint and (spec := specs.exact(str(skill_id), str(fingerprint))):
        return Plan(judgement, spec)
    if not today or (len(today) > 1 and not fingerprint):
        judgement.reason = "unknown_spec"
        lack = "several specs have its skill id, and it has no fingerprint" if today else "no --spec has its skill id"
        judgement.detail = f"{lack} ({skill_id})"
        return Plan(judgement)
    judgement.reason = "spec_changed" if fingerprint else None
    return Plan(judgement, today[0])


def _obstacle(run: Run) -> tuple[Reason, str] | None:
    if run.changed:
        return "changed_since_import", "its files are no longer those that were imported"
    if run.status in ("incomplete", "open"):
        return run.status, "; ".join(run.problems or run.notes) or "more may follow"
    if run.marks.withheld:
        return "masked", f"its verdict turns on {in_plain_words(run.marks.withheld)}, which is not here as it was"
    if DECISION not in run.records:
        return "no_decision", "it has a ledger but no decision events"
    try:
        check_run_id(run.run_id, "")
    except InputError as error:
        return "incomplete", error.problem
    return None


def _read_report(judgement: Judgement, alignment: aligner.Alignment, spec: SpecFile) -> None:
    judgement.spec = spec.name
    if judgement.reason == "spec_changed":
        judgement.differences = aligner.differences(alignment.report, spec.path)
        judgement.decides_differently = bool(judgement.differences)
        how = f"differently: {'. '.join(judgement.differences)}" if judgement.differences else "the same"
        judgement.detail = f"it was made under another version of the spec. Today's would decide {how}"
        return
    judgement.verdict = alignment.report["status"]
    judgement.findings = aligner.findings(alignment.report)
    judgement.missing_proof = aligner.missing_proof(alignment) if judgement.verdict == "unproven" else []


def _without_credentials(judgement: Judgement) -> Judgement:
    masked = Masker(Policy()).text
    judgement.run_id, judgement.detail = masked(judgement.run_id), masked(judgement.detail)
    judgement.findings = [Finding(finding.kind, masked(finding.message)) for finding in judgement.findings]
    return judgement


def _keep(alignment: aligner.Alignment, reports: str, run_id: str, uses: Counter[str]) -> None:
    uses[name := folder_name(run_id)] += 1
    folder = Path(reports, name if uses[name] == 1 else f"{name}~{uses[name]}")
    with file_errors(folder, "write"):
        os.makedirs(folder, exist_ok=True)
        for file, content in alignment.files.items():
            (folder / file).write_bytes(content)


def verdict_span(run: Run, judgement: Judgement) -> Span:
    """The verdict as a late score. It follows from the run and the verdict, so publishing twice changes nothing."""
    encoder = Encoder(run.run_id, Policy(), time_ns=0, key=run.key)
    encoder.admit({stream: records if stream == DECISION else records[:2] for stream, records in run.records.items()})
    ends = [time_of(fields_of(stream, record)) for stream, records in run.records.items() for record in records[-8:]]
    time_ns = max(filter(None, ends), default=EARLIEST_NS)
    facts = {"verdict": judgement.verdict, "reason": judgement.reason, "findings": len(judgement.findings)}
    facts["records"] = sum(map(len, run.records.values()))
    item_id = f"verdict-{sha256(msgspec.json.encode([encoder.key, facts])).hexdigest()[:12]}"
    scored = {"name": VERDICT_METRIC, "value": _VALUES[judgement.label], "target": 1}
    shown = {
        keys.VERDICT: judgement.verdict,
        keys.GEN_AI_EVALUATION_LABEL: judgement.verdict,
        keys.VERDICT_REASON: judgement.reason,
        keys.FINDINGS: len(judgement.findings),
        keys.SKILL_ID: judgement.skill_id and clip(judgement.skill_id),
    }
    return score_span(
        late_item(run.run_id, item_id, scored, time_ns) | facts,
        time_ns,
        encoder.key,
        {key: value for key, value in shown.items() if value is not None},
        judgement.label if judgement.verdict == "fail" else "findings" if judgement.findings else None,
    )
