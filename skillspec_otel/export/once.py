"""`export`: runs to a file or a backend. It keeps no state."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from shutil import copyfileobj

from msgspec import Struct

from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.export.exporter import ExportOptions, Shipment
from skillspec_otel.export.sinks import LineSink, Outbox, Sink, replacing
from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, RejectedError, file_errors
from skillspec_otel.model.results import Report, RunResult
from skillspec_otel.model.run import Seal
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted
from skillspec_otel.runs.find import Location, find_runs, last_written_ns
from skillspec_otel.runs.names import RUN_SIGNS
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers, in_batches

_RUNS_A_TASK = 50


class Exported(Struct):
    report: Report
    seals: dict[tuple[str, str], Seal]
    """By run id and key: what `--verify` must find."""


def export(
    paths: Sequence[str], to: str | SendSettings, options: ExportOptions, workers: Workers, since_ns: int | None = None
) -> Exported:
    done = Exported(Report(), {})
    with Scratch() as scratch:
        locations = _locate(paths, since_ns, done.report, scratch)
        if isinstance(to, str):
            _check_not_an_input(to, paths)
            shares = _to_file(locations, to, options, workers, scratch)
        else:
            shares = _to_backend(locations, to, options, workers)
        for share in shares:
            done.report.add(share.report)
            done.seals |= share.seals
            workers.progress(f"Exported {counted(len(done.report.runs), 'run')}")
    done.report.errors = list({str(error): error for error in done.report.errors}.values())
    return done


def _locate(paths: Sequence[str], since_ns: int | None, report: Report, scratch: Scratch) -> Iterator[Location]:
    found = recent = 0
    for location in find_runs(scratch.regular_file(path) for path in paths):
        if isinstance(location, InputError):
            report.errors.append(location)
            continue
        found += 1
        if since_ns is None or last_written_ns(location) >= since_ns:
            recent += 1
            yield location
    if found and not recent:
        problem = f"none of its {counted(found, 'run')} was written to in that time"
        report.errors.append(NotFoundError(", ".join(paths), problem, "Widen --since"))
    elif not found and not report.errors:
        advice = "Give a run directory (one with events/), a folder of them, or an RSI .jsonl file"
        report.errors.append(NotFoundError(", ".join(paths), "no runs found", advice))


def _check_not_an_input(to: str, paths: Sequence[str]) -> None:
    is_named = os.path.realpath(to) in map(os.path.realpath, paths)
    if os.path.isfile(to) and (is_named or os.path.basename(to) in RUN_SIGNS):
        raise InputError(to, "writing spans here would destroy a run's own records", "Choose another file for --to")


def _to_file(
    locations: Iterator[Location], path: str, options: ExportOptions, workers: Workers, scratch: Scratch
) -> Iterator[Exported]:
    tasks, is_shared = workers.worth_sharing(in_batches(locations, _RUNS_A_TASK))
    with replacing(path) as file:
        if not is_shared:
            yield from (_ship(some, LineSink(file, path), options) for some in tasks)
            return
        # Each task fills a file of its own, so that the output is the same however the work was shared.
        for share, part in workers.map(partial(_ship_to_part, scratch.path, options), tasks):
            with open(part, "rb") as lines:
                copyfileobj(lines, file, 2**17)
            os.unlink(part)
            yield share


def _ship_to_part(folder: str, options: ExportOptions, locations: list[Location]) -> tuple[Exported, str]:
    part = os.path.join(folder, os.urandom(8).hex())
    with file_errors(part, "write"), open(part, "xb") as file:
        return _ship(locations, LineSink(file, part), options), part


def _to_backend(
    locations: Iterator[Location], settings: SendSettings, options: ExportOptions, workers: Workers
) -> Iterator[Exported]:
    outage: list[BackendError] = []
    # Once the backend is down, the runs that are left are only named.
    tasks = ((some, outage[:1]) for some in in_batches(locations, _RUNS_A_TASK))
    for share in workers.map(partial(_ship_to_backend, settings, options), tasks):
        outage += [e for e in share.report.errors if isinstance(e, BackendError) and not isinstance(e, RejectedError)]
        yield share


def _ship_to_backend(
    settings: SendSettings, options: ExportOptions, task: tuple[list[Location], list[BackendError]]
) -> Exported:
    locations, outage = task
    if outage:
        return Exported(Report(runs=[_failed(location, outage[0]) for location in locations]), {})
    with closing(open_sender(settings)) as sender:
        return _ship(locations, sender, options)


def _ship(locations: list[Location], sink: Sink, options: ExportOptions) -> Exported:
    done = Exported(Report(), {})
    outbox = Outbox(sink)
    for number, location in enumerate(locations):
        for spans in _spans_of(location, options, done):
            outbox.add(number, spans)
    outbox.flush()
    for number, error in outbox.failures.items():
        result = done.report.runs[number]
        result.status, result.problems = "failed", [*result.problems, error.problem]
        done.seals.pop((result.run_id, result.key), None)
        done.report.errors.append(error)
    return done


def _spans_of(location: Location, options: ExportOptions, done: Exported) -> Iterator[list[Span]]:
    """The run's spans, the seal last. Its result is added to `done`."""
    try:
        shipment = Shipment(location, options)
        yield from shipment.spans()
        seal = shipment.seal()
        yield [*shipment.late_spans(), shipment.tree.seal(seal)]
    except (InputError, NotFoundError) as error:
        done.report.runs.append(_failed(location, error))
        done.report.errors.append(error)
    else:
        done.report.runs.append(result := shipment.result(seal))
        done.seals[result.run_id, result.key] = seal


def _failed(location: Location, error: InputError | NotFoundError | BackendError) -> RunResult:
    name = location.trace_id or os.path.basename(os.path.abspath(location.path))
    return RunResult(run_id=name, status="failed", path=location.path, problems=[error.problem])
