"""`import`: spans to run directories. Read everything into the index; then assemble and store one run at a time."""

import os
from functools import cache, partial

from skillspec_otel.ingest.assemble import assemble
from skillspec_otel.ingest.index import SpansOfRun
from skillspec_otel.ingest.read import read_source
from skillspec_otel.ingest.selection import Selection
from skillspec_otel.ingest.source import Source
from skillspec_otel.ingest.store import Store, open_store
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.results import Report, RunResult, failed_run
from skillspec_otel.model.run import Origin, RecordedRun
from skillspec_otel.model.text import counted
from skillspec_otel.runs import trust
from skillspec_otel.runs.find import passed_over
from skillspec_otel.system.workers import Workers, in_tasks


def import_source(source: Source, out: str, workers: Workers, *, write_partial: bool = False) -> Report:
    def on_wait() -> None:
        workers.progress(f"Waiting for another import into {out}")

    with read_source(source, workers, named_files_are_spans=True) as reading:
        report = reading.report
        on_disk = [found.name for found in reading.runs_on_disk]
        report.notes += passed_over(on_disk, "path", "with runs that are not spans, and need no importing")
        if reading.index:
            run_ids = reading.index.run_ids()
            with open_store(out, run_ids, write_partial=write_partial, on_wait=on_wait) as (store, flush):
                import_some = partial(_import_some, store, source.selection)
                for done in workers.map(import_some, in_tasks(reading.index.runs())):
                    report.add(done)
                    if flush:
                        flush.keep_up()
                    workers.progress(f"Imported {counted(len(report.runs), 'run')}")
    found_ids = {run.run_id for run in report.runs}
    report.errors += source.not_found(
        found_ids,
        reading.spans_seen or 0,
        has_errors=bool(report.errors),
        needs_boundary=bool(reading.index.unused.without_boundary),
    )
    return report


def _import_some(store: Store, selection: Selection, task: list[SpansOfRun]) -> Report:
    """This runs in a worker."""
    report = Report()
    for spans in task:
        report.add(_import_run_id(store, selection, spans))
    return report


def _import_run_id(store: Store, selection: Selection, spans: SpansOfRun) -> Report:
    earlier_imports = cache(store.earlier_imports)
    try:
        runs = assemble(spans, earlier_imports)
    except InputError as error:
        return Report(runs=[failed_run(spans.run_id, error)], errors=[error])
    report = Report(notes=[] if runs else _notes_on_lone_scores(spans, selection))
    for run in filter(selection.chooses, runs):
        report.has_losses |= not trust.is_whole(run)
        try:
            path, notes = store.save(run, earlier_imports(run.run_id))
            report.runs.append(_result(run, path, notes))
        except InputError as error:
            report.runs.append(failed_run(run.run_id, error, key=run.key))
            report.errors.append(error)
    return report


def _notes_on_lone_scores(spans: SpansOfRun, selection: Selection) -> list[str]:
    """Spans of ours that give no run are late scores. With no spans, an earlier import has met a claim."""
    origin = Origin()
    for span in spans.sealed():
        origin.add_span(span.origin)
    if not origin.trace_ids or not selection.matches(spans.run_id, origin, is_whole=True):
        return []
    return [f"Run {spans.run_id} has late scores here, but is itself neither here nor imported yet."]


def _result(run: RecordedRun, path: str | None, notes: list[str]) -> RunResult:
    result = RunResult(
        run_id=run.run_id,
        status=trust.status_of(run),
        path=os.path.normpath(path) if path else None,
        key=run.key,
        trace_id=run.trace_id,
        records=run.counts() | ({"late": len(run.late)} if run.late else {}),
        unfinished=trust.is_whole(run) and trust.is_unfinished(run),
        replayable=trust.is_replayable(run),
        notes=run.notes + notes,
    )
    result.add_marks(run.marks)
    result.add_problems(run.problems)
    return result
