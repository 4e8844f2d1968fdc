"""What plain `export` and `export --new` share: finding what to send, and saying what came of it."""

import os
from collections.abc import Sequence

from msgspec import Struct

from skillspec_otel.export.sinks import Destination
from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.results import Report
from skillspec_otel.model.seal import Seal
from skillspec_otel.model.text import first_few
from skillspec_otel.runs.find import Input, Location, find_inputs, notes_on_links, passed_over
from skillspec_otel.runs.overwriting import check_is_none_of
from skillspec_otel.system.scratch import Scratch


class Exported(Struct):
    report: Report
    seals: dict[tuple[str, str], Seal]
    """By run id and key: what `--verify` must find."""


def find_exportable(paths: Sequence[str], to: Destination, scratch: Scratch) -> tuple[list[Input], Report]:
    """The run directories and RSI files, and a report of what could not be read or was passed over."""
    found = find_inputs(paths, scratch)
    inputs = [each for each in found.inputs if each.kind != "other" or each.was_named]
    if isinstance(to, str):
        check_is_none_of(to, "--to", (each.path for each in inputs if each.kind != "run"))
    other_files = [each.path for each in found.inputs if each.kind == "other" and not each.was_named]
    notes = notes_on_links(found) + passed_over(other_files, "file", "with no RSI trace and outside any run")
    return inputs, Report(errors=[*found.errors], notes=notes)


def no_runs_found(paths: Sequence[str]) -> NotFoundError:
    advice = "Give a run directory (one with events/), a folder of them, or an RSI .jsonl file"
    return NotFoundError(first_few(list(paths)) or "an empty list of paths", "no runs found", advice)


def name_of_run(location: Location) -> str:
    """For a run that could not be read."""
    return location.trace_id or os.path.basename(os.path.abspath(location.path))
