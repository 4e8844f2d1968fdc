"""`export`, `import` and the reading of RSI traces as functions. They start no worker processes unless asked to.

Each imports its own parts, so that a command does not pay to load the others'.
"""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Unpack

from skillspec_otel import config
from skillspec_otel.config import Access, PathLike, Paths, Patterns, Telemetry
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.results import Report
from skillspec_otel.model.times import Moment, parse_moment
from skillspec_otel.system.workers import Workers, as_workers

if TYPE_CHECKING:
    from skillspec_otel.rsi.intake import TraceReader

VERIFY_WAIT_S = 15.0


def export_runs(
    paths: Paths | None = None,
    *,
    to: PathLike | None = None,
    endpoint: str | None = None,
    protocol: str | None = None,
    otlp_headers: Mapping[str, str] | None = None,
    new: bool = False,
    final: bool = False,
    idle: float | None = None,
    state: PathLike | None = None,
    since: Moment | None = None,
    content: Literal["full", "none"] | None = None,
    mask: Patterns = (),
    keep: Patterns = (),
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
    config.check_names(access, Access)
    workers = as_workers(workers)
    destination = config.destination(config.Sending(to, endpoint, protocol, otlp_headers, access, verify))
    if verify is not None and isinstance(destination, str):
        raise InputError("--verify", "spans that go to a file cannot be read back", "Choose a file or a backend")
    backend = None if verify is None else config.query_settings(verify, access)
    inputs, since_ns = config.paths_or_default(paths), parse_moment(since, time.time_ns(), "--since")
    policy = config.policy_of(content, mask, keep)
    options = config.export_options(policy, profile, restamp=restamp, idle=idle, final=final)
    if new:
        from skillspec_otel.export.new import export_new

        exported = export_new(inputs, destination, options, None if state is None else os.fspath(state), since_ns)
    else:
        from skillspec_otel.export.once import export

        exported = export(inputs, destination, options, workers, since_ns)
    if backend is None:
        return exported.report.checked()
    from skillspec_otel.doctor.verify import verified

    return verified(exported, backend, VERIFY_WAIT_S if wait is None else wait, workers).checked()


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
    from skillspec_otel.ingest.importer import import_source

    source = config.source_of(() if files is None else files, boundary, **telemetry)
    if not source.paths and not source.backend:
        raise InputError("import", "there is nothing to read", "Name a file (- for standard input), or give --from URL")
    folder = config.checked_path(out, "--out")
    return import_source(source, folder, as_workers(workers), write_partial=partial).checked()


def read_traces(
    paths: Paths | None = None,
    *,
    boundary: PathLike | None = None,
    workers: Workers | int = 1,
    **telemetry: Unpack[Telemetry],
) -> TraceReader:
    """An iterator over the RSI traces in files, run directories, folders of either, or telemetry.

    With `boundary`, plain SkillSpec runs and other instrumentation's spans join in. If any input cannot be read, the
    iterator raises after the last trace, so that no result rests on part of the data unawares.
    """
    from skillspec_otel.rsi.intake import TraceReader

    return TraceReader(config.source_of(paths, boundary, **telemetry), as_workers(workers))
