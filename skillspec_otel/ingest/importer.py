"""`import`: telemetry to run directories."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import partial

from skillspec_otel.conventions.declared import extend_foreign
from skillspec_otel.ingest.assemble import assemble, pieces_of
from skillspec_otel.ingest.index import Bundle
from skillspec_otel.ingest.read import Source, add_late_scores, arrival, gathered, not_found
from skillspec_otel.ingest.selection import Selection
from skillspec_otel.ingest.store import Store, writing_to
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.results import Report, RunResult
from skillspec_otel.model.run import WHOLE, Run
from skillspec_otel.model.text import counted
from skillspec_otel.runs.names import check_run_id
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire.decoder import Piece

_BYTES_A_TASK = 2**20


def import_(source: Source, out: str, workers: Workers, *, write_partial: bool = False) -> Report:
    with gathered(source, workers) as spool:
        report = spool.report
        if spool:
            with writing_to(out):
                save = partial(_save_all, out, write_partial, source.selection, source.name)
                for share in workers.map(save, _tasks(spool.bundles())):
                    report.add(share)
                    workers.progress(f"Imported {counted(len(report.runs), 'run')}")
        report.errors += not_found(source, spool.seen, {run.run_id for run in report.runs}, report)
    return report


def _tasks(bundles: Iterable[Bundle]) -> Iterator[list[Bundle]]:
    task, size = [], 0
    for bundle in bundles:
        task.append(bundle)
        size += sum(map(len, bundle.packed))
        if size > _BYTES_A_TASK:
            yield task
            task, size = [], 0
    yield task


def _save_all(out: str, write_partial: bool, selection: Selection, origin: str, bundles: list[Bundle]) -> Report:
    report = Report()
    store = Store(out, partial=write_partial)
    for bundle in bundles:
        arrived = arrival(bundle, selection)
        runs = arrived.runs
        try:
            if arrived.late:
                runs += _scored_earlier(bundle.run_id, arrived.late, arrived.keys, store, selection, report)
        except InputError as error:
            report.errors.append(error)
        for run, pieces in runs:
            path = None
            try:
                if run.status in WHOLE or any(not piece.damage for piece in pieces):  # else even its id is in doubt
                    check_run_id(run.run_id, f"{origin}, trace {pieces[0].trace_id}")
                    earlier = store.earlier(run.run_id, run.key)
                    run = _with_earlier(run, pieces, earlier) if earlier else run
                    add_late_scores(run, arrived.late, arrived.keys)
                    path = store.save(run, earlier)
                result = _result(run, pieces, path)
            except InputError as error:
                report.errors.append(error)
                result = RunResult(run_id=run.run_id, status="failed", path=None, key=run.key, problems=[error.problem])
            report.runs.append(result)
            report.lacking |= run.status not in WHOLE
    return report


def _with_earlier(run: Run, pieces: list[Piece], earlier: Run) -> Run:
    if pieces[0].foreign:
        return run if earlier.changed else extend_foreign(earlier, run)
    return assemble(run.run_id, run.key, pieces + pieces_of(earlier))


def _scored_earlier(
    run_id: str, late: list[Piece], keys: set[str], store: Store, selection: Selection, report: Report
) -> list[tuple[Run, list[Piece]]]:
    """Runs of which only late scores arrived this time. Adds their keys to `keys`."""
    named = {piece.key for piece in late if not piece.damage}
    on_disk = store.keys(run_id) if "" in named else named
    earlier = list(filter(None, (store.earlier(run_id, key) for key in sorted(on_disk - keys))))
    keys.update(run.key for run in earlier)
    if not keys and selection.chooses(Run(run_id=run_id, key="", status="complete"), late):
        report.notes.append(f"Run {run_id} has late scores here, but is itself neither here nor imported yet.")
    return [(run, pieces_of(run)) for run in earlier if selection.chooses(run, late) or selection.chooses_local(run)]


def _result(run: Run, pieces: list[Piece], path: str | None) -> RunResult:
    records: dict[str, int] = {stream: len(records) for stream, records in run.records.items()}
    return RunResult(
        run_id=run.run_id,
        status=run.status,
        path=path and os.path.normpath(path),
        key=run.key,
        trace_id=next((piece.trace_id for piece in pieces if piece.records or piece.foreign), pieces[0].trace_id),
        records=records | ({"late": len(run.late)} if run.late else {}),
        masked=sorted(run.marks.masked),
        withheld=sorted(run.marks.withheld),
        problems=run.problems,
        notes=run.notes,
    )
