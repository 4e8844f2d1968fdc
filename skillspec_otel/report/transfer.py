"""What to tell a person after an export or an import."""

from collections import Counter
from collections.abc import Callable

from skillspec_otel.model.records import DECISION, LEDGER
from skillspec_otel.model.results import Report, RunResult
from skillspec_otel.model.seal import by_rule, in_plain_words
from skillspec_otel.model.text import counted

_MOST_PLAIN_RUNS_LISTED = 10


def describe_export(report: Report, destination: str) -> list[str]:
    sent = [run for run in report.runs if run.status != "failed"]
    lines = _runs(report, lambda run: f"trace {run.trace_id}" if run.status != "failed" else "not delivered")
    lines += _on_unfinished(report, "Once the agent has ended, export again with --final.")
    return [*lines, f"Exported {counted(len(sent), 'run')} to {destination}{_tally(report)}."] if report.runs else []


def describe_import(report: Report, out: str) -> list[str]:
    written = sum(run.path is not None for run in report.runs)
    lines = _runs(report, lambda run: run.path or "not written")
    if any(run.status in ("open", "incomplete") and not run.path for run in report.runs):
        lines.append(
            "A run that is not whole gets only a receipt, for `align` to see. --partial also writes its records."
        )
    lines += _on_unfinished(report, "Have the sender export again with --final once its agent has ended.")
    return [*lines, f"Imported {counted(written, 'run')} into {out}{_tally(report)}."] if report.runs else []


def details(run: RunResult) -> list[str]:
    lines = [*run.problems, *run.notes]
    if run.masked:
        lines.append(f"masked: {in_plain_words(run.masked)}{by_rule(run.masked_by)}")
    if run.withheld and not run.replayable:
        lines.append(f"It cannot be aligned, because its verdict turns on {in_plain_words(run.withheld)}.")
    return lines


def _runs(report: Report, where: Callable[[RunResult], str]) -> list[str]:
    lines, said = [], set()
    for run in report.runs:
        if len(report.runs) <= _MOST_PLAIN_RUNS_LISTED or details(run):
            lines.append(f"{run.status:<10}  {run.run_id}  {where(run)}")
            if run.status != "failed":  # its error is said apart
                lines += [f"{'':<10}  {line}" for line in details(run) if line not in said]
                said.update(run.notes)  # the same advice under each of 200 lost runs would bury them
    return lines


def _on_unfinished(report: Report, advice: str) -> list[str]:
    gated = (run for run in report.runs if run.status != "failed" and run.records.keys() & {DECISION, LEDGER})
    count = sum(run.unfinished for run in gated)
    return [f"{counted(count, 'run')} had not ended, which a gate calls unfinished. {advice}"] if count else []


def _tally(report: Report) -> str:
    statuses = Counter(run.status for run in report.runs)
    return "" if set(statuses) == {"complete"} else f" ({', '.join(f'{n:,} {s}' for s, n in sorted(statuses.items()))})"
