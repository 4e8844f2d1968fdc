"""`export --verify`: reads each run back from the backend and compares it with what was sent."""

from __future__ import annotations

from skillspec_otel.backends.settings import Target
from skillspec_otel.export.once import Exported
from skillspec_otel.ingest.read import Source, gathered, runs_of
from skillspec_otel.ingest.selection import Selection
from skillspec_otel.model.errors import BackendError
from skillspec_otel.model.run import Run, Seal
from skillspec_otel.model.text import counted
from skillspec_otel.system.workers import Workers


def verify(exported: Exported, backend: Target, wait_s: float, workers: Workers) -> None:
    """Marks, in the export's report, each run that does not come back as it was sent."""
    sent, report = exported.seals, exported.report
    if not sent:
        return

    def matching(runs: list[Run]) -> set[tuple[str, str]]:
        return {(run.run_id, run.key) for run in runs if _matches(run, sent.get((run.run_id, run.key)))}

    selection = Selection(run_ids=tuple({run_id for run_id, _ in sent}))
    source = Source(backend=backend, selection=selection, wait_s=wait_s)
    problems = {name: ["none of its spans can be read back"] for name in sent}
    try:
        with gathered(source, workers, lambda runs: matching(runs) == sent.keys()) as spool:
            report.add(spool.report)
            for run in (run for bundle in spool.bundles() for run in runs_of(bundle, selection)):
                problems[run.run_id, run.key] = (
                    [] if matching([run]) else run.problems or ["another version comes back"]
                )
    except BackendError as error:
        report.errors.append(error)
        return
    for result in report.runs:
        if (result.run_id, result.key) in sent and (found := problems[result.run_id, result.key]):
            result.status, result.problems, report.lacking = "incomplete", found, True
    verified = sum(not problems[name] for name in sent)
    report.notes.append(f"Read back from {backend.shown}: {verified:,} of {counted(len(sent), 'run')} as sent.")


def _matches(run: Run, sent: Seal | None) -> bool:
    if sent is None or run.seal is None or run.status == "incomplete" or run.marks | sent.marks != run.marks:
        return False
    return run.seal.streams == sent.streams and run.seal.closed >= sent.closed
