"""`export --new`: one look at every run, which sends only what has not been delivered."""

import os
from collections.abc import Sequence
from contextlib import closing

from skillspec_otel.export.bookmarks import Bookmarks
from skillspec_otel.export.exporter import ExportOptions
from skillspec_otel.export.increment import DeletedError
from skillspec_otel.export.inputs import Exported, find_exportable, name_of_run, no_runs_found
from skillspec_otel.export.sinks import Destination
from skillspec_otel.export.stateful import StatefulSender, watched_path
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.results import failed_run
from skillspec_otel.system.scratch import Scratch, is_pipe

REWRITTEN = "{} was rewritten after it was sent. It goes again as a second run; the first is marked."


def export_new(
    paths: Sequence[str], to: Destination, options: ExportOptions, state: str | None, since_ns: int | None
) -> Exported:
    if any(map(is_pipe, paths)):
        raise InputError("--new", "it cannot keep its place in a pipe", "Name the file, or leave out --new")
    with Scratch() as scratch:
        inputs, report = find_exportable(paths, to, scratch)
    exported = Exported(report, {})
    if not inputs:
        report.errors = report.errors or [no_runs_found(paths)]
        return exported
    with closing(Bookmarks(state, to, options)) as bookmarks:
        sender = StatefulSender(to, options, bookmarks, since_ns, is_following=False, is_patient=True)
        outcomes = sender.send(watched_path(os.path.realpath(each.path)) for each in inputs)

    for outcome in outcomes:
        increment, result = outcome.increment, outcome.increment.result
        if isinstance(outcome.error, DeletedError):
            report.notes.append(str(outcome.error))
        elif outcome.error:
            report.runs.append(failed_run(name_of_run(outcome.location), outcome.error, path=outcome.location.path))
            report.errors.append(outcome.error)
        elif result:
            report.runs.append(result)
            if outcome.failure:
                result.fail(outcome.failure)
            else:
                exported.seals[result.run_id, result.key] = increment.seals[-1].seal
        if outcome.failure and outcome.failure not in report.errors:
            report.errors.append(outcome.failure)
        if increment.was_rewritten:
            report.notes.append(REWRITTEN.format(outcome.name))
    if not report.runs and not report.errors:
        report.notes.append("Nothing is new since the last export to this destination.")
    return exported
