"""Plain `export`: every run to a file or a backend. It keeps no state, so it also mends whatever was lost before."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import batched
from typing import IO

from msgspec import Struct

from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.sender import writer_for
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.export.exporter import ExportOptions, RunExporter
from skillspec_otel.export.inputs import Exported, find_exportable, name_of_run, no_runs_found
from skillspec_otel.export.seals import Sealed, SealQueue, UnsentSeal
from skillspec_otel.export.sinks import Destination, LineSink, Outbox, Sink
from skillspec_otel.export.unreadable import unreadable_seals
from skillspec_otel.formats.common import EncodedSpan
from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, SkillSpecOtelError, file_errors
from skillspec_otel.model.results import Report, RunResult, failed_run
from skillspec_otel.model.seal import LastWrite, Seal
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.runs.find import Input, Location, last_write, runs_at
from skillspec_otel.system.output import replacing
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, Scratch, new_name
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire.neighbours import LastSent

_RUNS_A_TASK = 50


class _Run(Struct, array_like=True, gc=False):
    number: int
    """Its place in the report."""
    location: Location
    written: LastWrite
    error: InputError | None = None
    """Set if it is a file that could not even be split into runs."""


class _Task(Struct):
    runs: Sequence[_Run]
    is_first: bool
    is_last: bool
    outage: BackendError | None = None
    """Once the backend is down, the runs that are left are only named."""


class _Done(Struct):
    """What became of a task's runs, by their numbers."""

    results: dict[int, RunResult] = {}
    seals: dict[int, Seal] = {}
    errors: list[SkillSpecOtelError] = []
    failures: dict[int, BackendError] = {}
    sealed: list[Sealed[int]] = []
    """The seals at either end are still unsent, since their neighbours are in other tasks."""
    outage: BackendError | None = None


def export(
    paths: Sequence[str], to: Destination, options: ExportOptions, workers: Workers, since_ns: int | None = None
) -> Exported:
    all_done = _Done()
    with Scratch() as scratch, ExitStack() as stack:
        inputs, report = find_exportable(paths, to, scratch)
        runs = _in_order_of_last_write(inputs)
        recent = [run for run in runs if since_ns is None or run.written.time_ms >= since_ns // 10**6]
        if runs and not recent:
            problem = f"none of its {counted(len(runs), 'run')} was written to in that time"
            report.errors.append(NotFoundError(first_few(list(paths)), problem, "Widen --since"))
        elif not runs and not report.errors:
            report.errors.append(no_runs_found(paths))

        sink: Sink
        tasks = _tasks(recent, lambda: all_done.outage)
        if isinstance(to, str):
            file = stack.enter_context(replacing(to))
            sink, results = LineSink(file), _to_file(tasks, file, options, workers, scratch)
        else:
            sink = _SenderOnDemand(to)
            results = workers.map(partial(_export_to_backend, to, options), tasks)
        outbox: Outbox[int] = Outbox(sink)
        seals_between_tasks = SealQueue(outbox.add, LastSent())
        for done in results:
            outbox.outage = all_done.outage = outbox.outage or done.outage
            for sealed in done.sealed:
                seals_between_tasks.add(sealed)
            all_done.results |= done.results
            all_done.seals |= done.seals
            all_done.errors += done.errors
            all_done.failures |= done.failures
            workers.progress(f"Exported {counted(len(all_done.results), 'run')}")
        seals_between_tasks.finish()
        outbox.flush()
    all_done.failures = outbox.failures | all_done.failures
    return _exported(all_done, report)


def _in_order_of_last_write(inputs: list[Input]) -> list[_Run]:
    """So a run's neighbours are those of about its time, which a search by time finds with it."""
    runs: list[_Run] = []
    for found in inputs:
        try:
            locations, error = runs_at(found), None
        except InputError as failure:
            locations, error = [Location(found.path)], failure
        written = last_write(Location(found.path))
        runs += [_Run(number, location, written, error) for number, location in enumerate(locations, len(runs))]
    return sorted(runs, key=lambda run: run.written.time_ms)


def _tasks(runs: list[_Run], outage: Callable[[], BackendError | None]) -> Iterator[_Task]:
    for some in batched(runs, _RUNS_A_TASK):
        yield _Task(some, is_first=some[0] is runs[0], is_last=some[-1] is runs[-1], outage=outage())


def _exported(done: _Done, report: Report) -> Exported:
    for number, failure in done.failures.items():
        if number in done.seals:
            done.results[number].fail(failure)
            del done.seals[number]
    errors = [*report.errors, *done.errors, *done.failures.values()]
    report.errors = list({str(error): error for error in errors}.values())
    report.runs = [done.results[number] for number in sorted(done.results)]
    return Exported(report, {(done.results[n].run_id, done.results[n].key): seal for n, seal in done.seals.items()})


def _to_file(
    tasks: Iterator[_Task], file: IO[bytes], options: ExportOptions, workers: Workers, scratch: Scratch
) -> Iterator[_Done]:
    tasks, needs_pool = workers.worth_a_pool(tasks)
    if not needs_pool:
        yield from (_export_task(task, LineSink(file), options) for task in tasks)
        return
    from shutil import copyfileobj  # slow to import

    # Each task fills a file of its own, so that the output is the same however the work was divided.
    for done, part in workers.map(partial(_export_to_part, scratch.path, options), tasks):
        with open(part, "rb") as lines:
            copyfileobj(lines, file, 2**17)
        os.unlink(part)
        yield done


def _export_to_part(folder: str, options: ExportOptions, task: _Task) -> tuple[_Done, str]:
    part = os.path.join(folder, new_name())
    with file_errors(TEMPORARY_FOLDER, "write"), open(part, "xb") as file:
        return _export_task(task, LineSink(file), options), part


def _export_to_backend(settings: SendSettings, options: ExportOptions, task: _Task) -> _Done:
    if task.outage:
        return _Done({run.number: _failed(run.location, task.outage) for run in task.runs})
    with closing(open_sender(settings)) as sender:
        return _export_task(task, sender, options)


class _SenderOnDemand:
    """It connects only when it has something to send, which is after the workers have forked."""

    def __init__(self, settings: SendSettings) -> None:
        self._settings = settings
        self.writer = writer_for(settings)

    def send(self, spans: list[EncodedSpan]) -> None:
        with closing(open_sender(self._settings)) as sender:
            sender.send(spans)


def _export_task(task: _Task, sink: Sink, options: ExportOptions) -> _Done:
    done = _Done()
    outbox: Outbox[int] = Outbox(sink)
    queue = SealQueue(outbox.add, LastSent() if task.is_first else None)
    for run in task.runs:
        unsent: list[UnsentSeal] = []
        try:
            done.results[run.number], seal = _export_run(run, options, partial(outbox.add, run.number))
            done.seals[run.number], unsent = seal.seal, [seal]
        except (InputError, NotFoundError) as error:
            done.errors.append(error)
            if not run.error:
                done.results[run.number] = _failed(run.location, error)
            if isinstance(error, InputError):
                unsent = unreadable_seals(run.location, error, options)
        for seal in unsent:
            done.sealed.append(Sealed(run.number, seal.claim, seal))
            queue.add(done.sealed[-1])
    if task.is_last:
        queue.finish()
    outbox.flush()
    done.failures, done.outage = outbox.failures, outbox.outage
    return done


def _export_run(run: _Run, options: ExportOptions, send: Callable[[list[Span]], None]) -> tuple[RunResult, UnsentSeal]:
    if run.error:
        raise run.error
    exporter = RunExporter(run.location, options)
    for spans in exporter.record_spans(is_last_send=lambda: True):  # a later export makes a tree of its own
        send(spans)
    send(exporter.late_spans())
    quiet_s = time.time() - run.written.time_ms / 1000
    seal = exporter.seal(run.written, closed=True, has_ended=exporter.has_ended(quiet_s))
    return exporter.result(seal), exporter.unsent(seal, exporter.time_of_end(run.written))


def _failed(location: Location, error: SkillSpecOtelError) -> RunResult:
    return failed_run(name_of_run(location), error, path=location.path)
