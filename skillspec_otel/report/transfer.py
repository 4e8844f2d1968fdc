"""What to tell a person after an export or an import."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from skillspec_otel.model.results import Report, RunResult
from skillspec_otel.model.seal import in_plain_words
from skillspec_otel.model.text import counted

_MOST_PLAIN_RUNS_LISTED = 10


def describe_export(report: Report, destination: str) -> list[str]:
    sent = [run for run in report.runs if run.status != "failed"]
    lines = _runs(report, lambda run: f"trace {run.trace_id}" if run.status != "failed" else "not delivered")
    return [*lines, f"Exported {counted(len(sent), 'run')} to {destination}{_tally(report)}."] if report.runs else []


def describe_import(report: Report, out: str) -> list[str]:
    written = sum(run.path is not None for run in report.runs)
    lines = _runs(report, lambda run: run.path or "not written")
    if any(run.status in ("open", "incomplete") and not run.path for run in report.runs):
        lines.append("--partial writes what there is of a run, under names that the aligner refuses.")
    return [*lines, f"Imported {counted(written, 'run')} into {out}{_tally(report)}."] if report.runs else []


def details(run: RunResult) -> list[str]:
    lines = [*run.problems, *run.notes]
    if run.masked:
        lines.append(f"masked: {in_plain_words(run.masked)}")
    if run.withheld:
        lines.append(f"It cannot be aligned, because its verdict turns on {in_plain_words(run.withheld)}.")
    return lines


def _runs(report: Report, where: Callable[[RunResult], str]) -> list[str]:
    lines = []
    for run in report.runs:
        if len(report.runs) <= _MOST_PLAIN_RUNS_LISTED or details(run):
            lines.append(f"{run.status:<10}  {run.run_id}  {where(run)}")
            if run.status != "failed":  # its error is said apart
                lines += [f"{'':<10}  {line}" for line in details(run)]
    return lines


def _tally(report: Report) -> str:
    statuses = Counter(run.status for run in report.runs)
    return "" if set(statuses) == {"complete"} else f" ({', '.join(f'{n:,} {s}' for s, n in sorted(statuses.items()))})"
