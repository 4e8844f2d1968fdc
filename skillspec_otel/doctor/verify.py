"""`export --verify`: reads each run back from the backend and compares it with what was sent."""

from collections.abc import Iterable

from msgspec.structs import replace

from skillspec_otel.backends.settings import QuerySettings
from skillspec_otel.export.inputs import Exported
from skillspec_otel.ingest.read import read_source
from skillspec_otel.ingest.selection import Selection
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import BackendError
from skillspec_otel.model.problems import Problem, kinds_of, words_of
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import Seal
from skillspec_otel.model.text import counted
from skillspec_otel.runs import trust
from skillspec_otel.system.workers import Workers

type _RunName = tuple[str, str]  # id and key


def verified(exported: Exported, backend: QuerySettings, wait_s: float, workers: Workers) -> Report:
    """The export's report, in which each run that does not come back as it was sent is `incomplete`."""
    sent, report = exported.seals, Report()
    if not sent:
        return exported.report
    report.add(exported.report)
    source = Source(backend=backend, selection=Selection(run_ids=tuple({run_id for run_id, _ in sent})), wait_s=wait_s)
    try:
        with read_source(source, workers, is_ready=lambda runs: not _problems(sent, runs)) as reading:
            report.add(reading.report)
            problems = _problems(sent, reading.runs())
    except BackendError as error:
        report.errors.append(error)
        return report
    for index, result in enumerate(report.runs):
        if found := problems.get((result.run_id, result.key)):
            report.runs[index] = replace(
                result, status="incomplete", problems=words_of(found), problem_kinds=kinds_of(found)
            )
            report.has_losses = True
    as_sent = len(sent) - len(problems)
    report.notes.append(f"Read back from {backend.target.shown}: {as_sent:,} of {counted(len(sent), 'run')} as sent.")
    return report


def _problems(sent: dict[_RunName, Seal], runs: Iterable[RecordedRun]) -> dict[_RunName, list[Problem]]:
    """Of each run that was sent and is not among these as it was."""
    problems = {name: [Problem("not_read_back")] for name in sent}
    for run in runs:
        for name in {(run.run_id, key) for key in (run.key, *run.former_keys)} & problems.keys():
            if _matches(run, sent[name]):
                del problems[name]
            else:
                problems[name] = run.problems or [Problem("other_version")]
    return problems


def _matches(run: RecordedRun, sent: Seal) -> bool:
    if run.seal is None or trust.status_of(run) == "incomplete" or not run.marks.includes(sent.marks):
        return False
    return run.seal.streams == sent.streams and (run.seal.closed, run.seal.has_ended) >= (sent.closed, sent.has_ended)
