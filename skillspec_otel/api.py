"""`export`, `import` and the reading of RSI traces as functions. They start no worker processes unless asked to."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Literal, Unpack

from skillspec_otel.config import (
    Access,
    PathLike,
    Paths,
    Telemetry,
    as_strings,
    check_names,
    export_options,
    query_target,
    source_of,
)
from skillspec_otel.model.errors import InputError, NotFoundError, gravest
from skillspec_otel.model.results import Report
from skillspec_otel.model.times import Moment, parse_moment
from skillspec_otel.system.workers import Workers

if TYPE_CHECKING:
    from skillspec_otel.conventions.items import Afterwards
    from skillspec_otel.rsi.trace import Trace

VERIFY_WAIT_S = 15.0


def export_runs(
    paths: Paths | None = None,
    *,
    to: PathLike | None = None,
    endpoint: str | None = None,
    protocol: str | None = None,
    since: Moment | None = None,
    content: Literal["full", "none"] = "full",
    mask: str | Iterable[str] = (),
    profile: Literal["events", "attributes"] = "events",
    restamp: bool = False,
    verify: str | None = None,
    wait: float | None = None,
    workers: Workers | int = 1,
    **access: Unpack[Access],
) -> Report:
    """Write runs to the file `to`, or send them to `endpoint`. The options are those of `skillspec-otel export`.

    If any run cannot be read or delivered, the others still go, and then a SkillSpecOtelError is raised. Its `report`
    says what became of each.
    """
    from skillspec_otel.backends.settings import send_settings
    from skillspec_otel.export.once import export
    from skillspec_otel.runs.find import default_paths

    check_names(access, Access)
    if to is not None and (endpoint or verify):
        raise InputError("--to", "a file goes with neither --endpoint nor --verify", "Choose a file or a backend")
    workers = _as_workers(workers)
    backend = query_target(verify, access) if verify else None
    exported = export(
        as_strings(paths) if paths is not None else default_paths(),
        os.fspath(to) if to is not None else send_settings(os.environ, endpoint, protocol),
        export_options(content, mask, profile, restamp=restamp),
        workers,
        parse_moment(since, time.time_ns(), "--since"),
    )
    if backend:
        from skillspec_otel.doctor.verify import verify as read_back

        read_back(exported, backend, VERIFY_WAIT_S if wait is None else wait, workers)
    return _checked(exported.report)


def import_runs(
    files: Paths | None = None,
    *,
    out: PathLike,
    partial: bool = False,
    boundary: PathLike | None = None,
    workers: Workers | int = 1,
    **telemetry: Unpack[Telemetry],
) -> Report:
    """Rebuild run directories in `out` from files or `from_url`. The options are those of `skillspec-otel import`.

    An `open` or `incomplete` run is a result, not an error: see each run's `status`, or the report's `ok`. If any input
    cannot be read, the good runs are still written, and then a SkillSpecOtelError is raised, with its `report`.
    """
    from skillspec_otel.ingest.importer import import_

    source = source_of(files, _labeller(boundary), **telemetry)
    if not source.files and not source.backend:
        raise InputError("import", "there is nothing to read", "Name a file (- for standard input), or give --from URL")
    return _checked(import_(source, os.fspath(out), _as_workers(workers), write_partial=partial))


def read_traces(
    paths: Paths | None = None,
    *,
    boundary: PathLike | None = None,
    workers: Workers | int = 1,
    notes: list[str] | None = None,
    **telemetry: Unpack[Telemetry],
) -> Iterator[Trace]:
    """The RSI traces in files, run directories, folders of either, or telemetry, for `skillspec_otel.rsi`.

    With `boundary`, plain SkillSpec runs and other instrumentation's spans join in. If any input cannot be read, this
    raises after the last trace, so that no result rests on part of the data unawares.
    """
    from skillspec_otel.ingest.load import load_runs
    from skillspec_otel.rsi.intake import traces_of

    labeller, report = _labeller(boundary), Report()
    runs = load_runs(source_of(paths, labeller, **telemetry), _as_workers(workers), report)
    count = 0
    for trace in traces_of(runs, labeller.boundary if labeller else None, report.notes):
        count += 1
        yield trace
    if notes is not None:
        notes += report.notes
    _checked(report)
    if not count:
        raise NotFoundError("the input", "it holds no RSI items", "For plain SkillSpec runs, add --boundary FILE")


def _labeller(boundary: PathLike | None) -> Afterwards | None:
    if boundary is None:
        return None
    from skillspec_otel.conventions.boundary import load_boundary
    from skillspec_otel.conventions.items import Afterwards

    return Afterwards(load_boundary(boundary))


def _as_workers(workers: Workers | int) -> Workers:
    return Workers(workers) if isinstance(workers, int) else workers


def _checked(report: Report) -> Report:
    worst = gravest(error.exit_code for error in report.errors)
    for error in report.errors:
        if error.exit_code == worst:
            error.report = report
            raise error
    return report
