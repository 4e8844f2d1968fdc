"""Runs from wherever they are, one at a time: run directories, RSI files, files of spans, or a backend."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from skillspec_otel.formats.dialects import HOLDS_NO_SPANS
from skillspec_otel.formats.sources import as_utf8, start_of
from skillspec_otel.ingest.read import Source, gathered, not_found, runs_of
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import STREAMS
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import Run
from skillspec_otel.runs.find import Location, default_paths, find_runs, is_rsi_file, rsi_traces
from skillspec_otel.runs.loader import load_run
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire.masking import Masker, Policy

_MAY_HOLD_RUNS = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".proto", ".gz", ".zst")


def load_runs(source: Source, workers: Workers, report: Report) -> Iterator[Run]:
    """What cannot be read, or is not there, goes into the report's errors."""
    found_ids: set[str] = set()
    with ExitStack() as stack:
        scratch = stack.enter_context(Scratch())
        source = source if source.files or source.backend else replace(source, files=default_paths())
        span_files: list[str] = []
        guesses: list[str] = []
        for location in _local_runs(source.files, span_files, guesses, scratch, report):
            try:
                run = load_run(location)
            except InputError as error:
                report.errors.append(error)
                continue
            if source.selection.chooses_local(run):
                found_ids.add(run.run_id)
                yield run
        seen = None
        if span_files or guesses or source.backend:
            spool = stack.enter_context(
                gathered(replace(source, files=tuple(span_files), guesses=tuple(guesses)), workers)
            )
            report.errors += spool.report.errors
            # Nobody needs to hear that a file which was only guessed at holds no spans.
            report.notes += [note for note in spool.report.notes if not note.endswith(HOLDS_NO_SPANS)]
            seen = spool.seen
            for bundle in spool.bundles():
                for run in runs_of(bundle, source.selection):
                    found_ids.add(run.run_id)
                    yield run
    report.errors += not_found(source, seen, found_ids, report)


def _local_runs(
    paths: tuple[str, ...], span_files: list[str], guesses: list[str], scratch: Scratch, report: Report
) -> Iterator[Location]:
    """Files that are not RSI traces are added to `span_files` or, if they were only found in a folder, `guesses`."""
    folders = [path for path in paths if os.path.isdir(path)]
    loose: list[str] = []
    for found in find_runs(folders, loose):
        if isinstance(found, InputError):
            report.errors.append(found)
        else:
            yield found
    named = [path for path in paths if not os.path.isdir(path)]
    guessed = [path for path in sorted(loose) if path.endswith(_MAY_HOLD_RUNS) and os.path.isfile(path)]
    named_set = set(named)
    for path in [*named, *guessed]:
        try:
            with file_errors(path, "read"):
                regular = scratch.regular_file(path)
                if is_rsi_file(regular):
                    # A byte-order mark is no obstacle, and errors should name the user's own file.
                    is_wide = b"\0" in start_of(regular)
                    yield from rsi_traces(as_utf8(regular, scratch.new_file) if is_wide else regular)
                else:
                    (span_files if path in named_set else guesses).append(regular)
        except InputError as error:
            report.errors.append(error)


def without_credentials(run: Run) -> Run:
    """A copy that is fit to show, since a run on disk is unmasked and reports travel."""
    masker = Masker(Policy())
    records = {stream: masker.records(stream, run.records[stream]) for stream in STREAMS if stream in run.records}
    return replace(run, run_id=masker.text(run.run_id), records=records, late=masker.records("rsi", run.late))
