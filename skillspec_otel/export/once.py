"""`export`: runs to a file or a backend. It keeps no state."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from shutil import copyfileobj

from msgspec import Struct

from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.export.exporter import ExportOptions, RunExporter
from skillspec_otel.export.sinks import Destination, LineSink, Outbox, Sink
from skillspec_otel.model.batches import in_batches
from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, file_errors
from skillspec_otel.model.results import Report, RunResult, failed_run
from skillspec_otel.model.seal import Seal
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.runs.find import Location, find_inputs, last_written_ns, notes_on_links, passed_over, runs_at
from skillspec_otel.runs.names import RUN_FILES
from skillspec_otel.system.output import replacing
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, Scratch, new_name
from skillspec_otel.system.workers import Workers

_RUNS_A_TASK = 50


class Exported(Struct):
    report: Report
    seals: dict[tuple[str, str], Seal] = {}
    """By run id and key: what `--verify` must find."""
    outage: BackendError | None = None

    def add(self, other: Exported) -> None:
        self.report.add(other.report)
        self.seals |= other.seals
        self.outage = self.outage or other.outage


def export(
    paths: Sequence[str], to: Destination, options: ExportOptions, workers: Workers, since_ns: int | None = None
) -> Exported:
    with Scratch() as scratch:
        locations, report = _locate(paths, since_ns, to, scratch)
        exported, tasks = Exported(report), in_batches(locations, _RUNS_A_TASK)
        if isinstance(to, str):
            results = _to_file(tasks, to, options, workers, scratch)
        else:
            results = _to_backend(tasks, to, options, workers)
        for result in results:
            exported.add(result)
            workers.progress(f"Exported {counted(len(report.runs), 'run')}")
    report.errors = list({str(error): error for error in report.errors}.values())
    return exported


def _locate(
    paths: Sequence[str], since_ns: int | None, to: Destination, scratch: Scratch
) -> tuple[list[Location], Report]:
    """The runs to export, and a report of what could not be read or was passed over."""
    found = find_inputs(paths, scratch)
    report = Report(errors=[*found.errors], notes=notes_on_links(found))
    locations, other_files = [], []
    for each in found.inputs:
        if each.kind == "other" and not each.was_named:
            other_files.append(each.path)
            continue
        try:
            locations += runs_at(each)
        except InputError as error:
            report.errors.append(error)
    report.notes += passed_over(other_files, "file", "with no RSI trace and outside any run")
    if isinstance(to, str):
        _check_not_an_input(to, [each.path for each in found.inputs if each.kind == "rsi" or each.was_named])

    recent = [each for each in locations if since_ns is None or last_written_ns(each) >= since_ns]
    place = first_few(list(paths)) or "an empty list of paths"
    if locations and not recent:
        problem = f"none of its {counted(len(locations), 'run')} was written to in that time"
        report.errors.append(NotFoundError(place, problem, "Widen --since"))
    elif not locations and not report.errors:
        advice = "Give a run directory (one with events/), a folder of them, or an RSI .jsonl file"
        report.errors.append(NotFoundError(place, "no runs found", advice))
    return recent, report


def _check_not_an_input(to: str, files: list[str]) -> None:
    if os.path.isfile(to) and (os.path.basename(to) in RUN_FILES or any(os.path.samefile(to, file) for file in files)):
        raise InputError(to, "writing spans here would destroy a run's own records", "Choose another file for --to")


def _to_file(
    tasks: Iterator[list[Location]], path: str, options: ExportOptions, workers: Workers, scratch: Scratch
) -> Iterator[Exported]:
    tasks, needs_pool = workers.worth_a_pool(tasks)
    with replacing(path) as file:
        if not needs_pool:
            yield from (_export_some(task, LineSink(file), options) for task in tasks)
            return
        # Each task fills a file of its own, so that the output is the same however the work was divided.
        for exported, part in workers.map(partial(_export_to_part, scratch.path, options), tasks):
            with open(part, "rb") as lines:
                copyfileobj(lines, file, 2**17)
            os.unlink(part)
            yield exported


def _export_to_part(folder: str, options: ExportOptions, locations: list[Location]) -> tuple[Exported, str]:
    part = os.path.join(folder, new_name())
    with file_errors(TEMPORARY_FOLDER, "write"), open(part, "xb") as file:
        return _export_some(locations, LineSink(file), options), part


def _to_backend(
    tasks: Iterator[list[Location]], settings: SendSettings, options: ExportOptions, workers: Workers
) -> Iterator[Exported]:
    outage = None

    def tasks_with_outage() -> Iterator[tuple[list[Location], BackendError | None]]:
        """Once the backend is down, the runs that are left are only named."""
        for task in tasks:
            yield task, outage

    for exported in workers.map(partial(_export_to_backend, settings, options), tasks_with_outage()):
        outage = outage or exported.outage
        yield exported


def _export_to_backend(
    settings: SendSettings, options: ExportOptions, task: tuple[list[Location], BackendError | None]
) -> Exported:
    locations, outage = task
    if outage:
        return Exported(Report(runs=[_failed(location, outage) for location in locations]))
    with closing(open_sender(settings)) as sender:
        return _export_some(locations, sender, options)


def _export_some(locations: list[Location], sink: Sink, options: ExportOptions) -> Exported:
    outbox: Outbox[int] = Outbox(sink)
    report, seals = Report(), {}
    for number, location in enumerate(locations):
        try:
            result, seals[number] = _export_run(location, options, partial(outbox.add, number))
        except (InputError, NotFoundError) as error:
            result = _failed(location, error)
            report.errors.append(error)
        report.runs.append(result)
    outbox.flush()
    for number, failure in outbox.failures.items():
        report.runs[number].fail(failure)
        report.errors.append(failure)
        seals.pop(number, None)
    by_name = {(report.runs[number].run_id, report.runs[number].key): seal for number, seal in seals.items()}
    return Exported(report, by_name, outbox.outage)


def _export_run(
    location: Location, options: ExportOptions, send: Callable[[list[Span]], None]
) -> tuple[RunResult, Seal]:
    exporter = RunExporter(location, options)
    for spans in exporter.record_spans():
        send(spans)
    late = exporter.late_spans()
    seal = exporter.seal()
    send([*late, exporter.tree.seal(seal)])
    return exporter.result(seal), seal


def _failed(location: Location, error: InputError | NotFoundError | BackendError) -> RunResult:
    name = location.trace_id or os.path.basename(os.path.abspath(location.path))
    return failed_run(name, error, path=location.path)
