"""The first step of the way back: reads files and pulls from a backend, until every span is in the index."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from skillspec_otel.backends.settings import Target
from skillspec_otel.formats.chunks import Chunk, cut, framing_of
from skillspec_otel.formats.dialects import has_marker
from skillspec_otel.formats.packing import as_utf8, unpacked
from skillspec_otel.formats.reading import read_chunk
from skillspec_otel.ingest.assemble import assemble
from skillspec_otel.ingest.index import IndexEntries, RunIndex, index_entries
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.spans import Batch
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import EARLIEST_NS
from skillspec_otel.runs import trust
from skillspec_otel.runs.find import Input, find_inputs, notes_on_links, passed_over
from skillspec_otel.system.files import read_start
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, Scratch
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys
from skillspec_otel.wire.identity import trace_id_of

if TYPE_CHECKING:
    from skillspec_otel.backends.query import Backend, Reply
    from skillspec_otel.conventions.boundary import Boundary

IsReady = Callable[[Iterator[RecordedRun]], bool]

_SEARCH_TAGS = ((keys.FORMAT, str(keys.FORMAT_VERSION)), ("harness_rsi.scope", "in"), ("harness_rsi.scope", "out"))
_CLOCK_SKEW_NS = 300 * 10**9
# A file that was only found in a folder is read if this much of it shows a dialect. Most show it at once.
_LOOKS_FOR_A_MARKER_BYTES = (2**16, 2**24)
_RUN_ID_IN_JSON = re.compile(rb'"skillspec\.run\.id"[^"]*(?:"(?:type|string|value|stringValue)"[^"]*)*+"([^"\\]+)"')
_CUT_LAST_LINE = "its only spans are on a last line that is cut short or still being written"


class _Task(NamedTuple):
    chunk: Chunk
    must_be_spans: bool = True
    cut_by: str = ""


class Reading:
    """What one pass over a source found."""

    def __init__(self, source: Source, workers: Workers, scratch: Scratch) -> None:
        self.source = source
        self.scratch = scratch
        self.index = RunIndex(scratch)
        self.report = Report()
        """Errors and notes, with no runs."""
        self.spans_seen: int | None = None
        """None if there was nothing that could hold any."""
        self.runs_on_disk: list[Input] = []
        """Run directories and RSI files, which need no importing."""
        self.had_pipe = False
        self._workers = workers
        self._not_spans: list[str] = []
        self._on_cut_lines: set[str] = set()

    def runs(self) -> Iterator[RecordedRun]:
        """The chosen runs among the spans, one at a time."""
        for spans in self.index.runs():
            yield from filter(self.source.selection.chooses, assemble(spans))

    def read_files(self, *, named_files_are_spans: bool) -> None:
        found = find_inputs(self.source.paths, self.scratch)
        self.report.add(Report(errors=[*found.errors], notes=notes_on_links(found)))
        self.had_pipe = any(each.pipe for each in found.inputs)
        span_files: list[Input] = []
        for each in found.inputs:
            may_be_spans = each.kind == "other" or (each.was_named and named_files_are_spans)
            (span_files if may_be_spans else self.runs_on_disk).append(each)
        self._read(task for file in span_files for task in self._tasks_of_file(file))
        for run_id in self._on_cut_lines:
            self.index.add_lost_run(run_id, _CUT_LAST_LINE)
        self.report.notes += passed_over(sorted(self._not_spans), "file", "with no runs or spans")

    def pull(self, target: Target) -> None:
        # urllib3 is slow to import.
        from skillspec_otel.backends.detect import connect
        from skillspec_otel.backends.query import Search

        selection = self.source.selection
        if not (selection.names_runs or selection.since_ns or selection.until_ns):
            raise InputError(target.shown, "nothing says which runs to pull", "Add --run ID, --trace ID or --since 2h")
        self.spans_seen = self.spans_seen or 0
        backend = connect(target, self.scratch)
        with closing(backend.connection), file_errors(TEMPORARY_FOLDER, "write"):
            run_ids = selection.run_ids or ()
            wanted = {*(selection.trace_ids or ()), *map(trace_id_of, run_ids)}
            # An unsealed run is named after its trace.
            wanted |= {run_id for run_id in run_ids if re.fullmatch("[0-9a-f]{32}", run_id)}
            fetched: set[str] = set()
            if not selection.names_runs:
                since_ns = max(selection.since_ns or 0, EARLIEST_NS)
                until_ns = selection.until_ns or time.time_ns() + _CLOCK_SKEW_NS
                tags = () if self.source.boundary else _SEARCH_TAGS
                self._read(
                    _tasks_of_replies(backend, backend.search(Search(since_ns, until_ns, selection.service, tags)))
                )
                fetched = self.index.trace_ids()
            only_run_ids = None if selection.trace_ids else selection.run_ids
            while wanted := (wanted | self.index.related_traces(only_run_ids)) - fetched:
                self._read(_tasks_of_replies(backend, backend.traces(sorted(wanted))))
                fetched |= wanted
        self.report.add(Report(errors=[*backend.errors], notes=backend.notes))

    def _tasks_of_file(self, file: Input) -> Iterator[_Task]:
        try:
            with file_errors(file.name, "read"):
                path, has_end = unpacked(file.name, file.path, self.scratch)
                if not has_end:
                    note = f"{file.name} ends early, so it may still be being written. What is whole of it was read."
                    self.report.notes.append(note)
                path = as_utf8(path, self.scratch)
                if file.was_named or _may_hold_spans(path):
                    self.spans_seen = self.spans_seen or 0
                    yield from (_Task(chunk, file.was_named) for chunk in cut(file.name, path))
                else:
                    self._not_spans.append(file.name)
        except InputError as error:
            self.report.errors.append(error)

    def _read(self, tasks: Iterable[_Task]) -> None:
        for task, batch, entries in self._workers.map(partial(_read_task, self.source.boundary), tasks):
            self.index.add(entries)
            self.spans_seen = (self.spans_seen or 0) + batch.seen
            self.report.add(Report(errors=[*batch.errors], notes=batch.notes))
            self._on_cut_lines |= {
                found.decode(errors="replace") for found in _RUN_ID_IN_JSON.findall(batch.unfinished)
            }
            if batch.is_not_spans and task.must_be_spans:
                self.report.errors.append(_unknown_format(task.chunk.name))
            elif batch.is_not_spans:
                self._not_spans.append(task.chunk.name)
            self._workers.progress(f"Read {counted(self.spans_seen, 'span')}")


@contextmanager
def read_source(
    source: Source, workers: Workers, *, named_files_are_spans: bool = False, is_ready: IsReady | None = None
) -> Iterator[Reading]:
    """All that the source holds. With `wait_s`, it asks again until the runs asked for are whole, or `is_ready`."""
    is_ready = is_ready or partial(_are_all_whole, source.selection.run_ids or ())
    deadline, pause_s = time.monotonic() + source.wait_s, 0.2
    while True:
        with Scratch() as scratch:
            reading = Reading(source, workers, scratch)
            with closing(reading.index):
                reading.read_files(named_files_are_spans=named_files_are_spans)
                if source.backend:
                    reading.pull(source.backend)
                is_all_on_disk = bool(reading.runs_on_disk) and reading.spans_seen is None
                if time.monotonic() >= deadline or reading.had_pipe or is_all_on_disk or is_ready(reading.runs()):
                    yield reading
                    return
        workers.progress("Waiting for the rest")
        time.sleep(min(pause_s, max(deadline - time.monotonic(), 0)))
        pause_s = min(pause_s * 1.5, 3)


def _are_all_whole(run_ids: tuple[str, ...], runs: Iterator[RecordedRun]) -> bool:
    found = set()
    for run in runs:
        if not trust.is_whole(run):
            return False
        found.add(run.run_id)
    return bool(found) and found.issuperset(run_ids)


def _may_hold_spans(path: str) -> bool:
    return framing_of(path) != "json" or any(has_marker(read_start(path, size)) for size in _LOOKS_FOR_A_MARKER_BYTES)


def _tasks_of_replies(backend: Backend, replies: Iterable[Reply]) -> Iterator[_Task]:
    for reply in replies:
        cut_by = f"{backend.name} cut the trace at its size limit (max_bytes_per_trace)" if reply.is_cut else ""
        yield from (_Task(chunk, cut_by=cut_by) for chunk in cut(f"{backend.name}'s answer", reply.path))


def _read_task(boundary: Boundary | None, task: _Task) -> tuple[_Task, Batch, IndexEntries]:
    """This runs in a worker. The batch goes back without its spans."""
    batch = read_chunk(task.chunk, _any_span if boundary else _may_be_of_a_run)
    spans, batch.spans = batch.spans, []
    return task, batch, index_entries(spans, boundary, task.cut_by)


def _any_span(text: bytes) -> bool:
    return True


def _may_be_of_a_run(text: bytes) -> bool:
    return b"skillspec." in text or b"harness_rsi." in text


def _unknown_format(name: str) -> InputError:
    advice = "Give OTLP (JSON or protobuf), or traces from Jaeger, Tempo, Grafana, Zipkin or ClickHouse"
    advice += ". An RSI file, which `import` does not take, is JSON Lines with the header first"
    return InputError(name, "it is not a trace file in any format that this tool knows", advice)
