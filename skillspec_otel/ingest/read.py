"""The first step of the way back: reads files and pulls from a backend, until every span is in the index."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from skillspec_otel.backends.settings import QuerySettings
from skillspec_otel.formats.chunks import Chunk, cut
from skillspec_otel.formats.logs import without_log_text
from skillspec_otel.formats.packing import as_utf8, unpacked
from skillspec_otel.formats.paging import SavedPages
from skillspec_otel.formats.reading import cut_short, read_chunk, unknown_format
from skillspec_otel.formats.recognising import (
    is_archive,
    is_only_remains,
    may_hold_spans,
    mentions_runs,
    plainly_holds_runs,
)
from skillspec_otel.ingest.assemble import assemble
from skillspec_otel.ingest.cut_input import run_ids_named_in
from skillspec_otel.ingest.index import IndexEntries, RunIndex, index_entries
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import CutShortError, InputError, file_errors
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import Claim
from skillspec_otel.model.spans import Batch
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.runs import trust
from skillspec_otel.runs.find import Input, find_inputs, notes_on_links, passed_over
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, Scratch
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys

if TYPE_CHECKING:
    from skillspec_otel.backends.query import Backend
    from skillspec_otel.backends.replies import Reply
    from skillspec_otel.conventions.boundary import Boundary

type IsReady = Callable[[Iterator[RecordedRun]], bool]

_TOO_LITTLE_TO_TELL_BYTES = 4096


class _Task(NamedTuple):
    chunk: Chunk
    must_be_spans: bool = True
    cut_by: str = ""
    is_from_backend: bool = False


class Reading:
    """What one pass over a source found."""

    def __init__(self, source: Source, workers: Workers, scratch: Scratch) -> None:
        self.source = source
        self.scratch = scratch
        self.index = RunIndex(scratch, source.boundary)
        self.report = Report()
        """Errors and notes, with no runs."""
        self.spans_seen: int | None = None
        """None if there was nothing that could hold any."""
        self.runs_on_disk: list[Input] = []
        """Run directories and RSI files, which need no importing."""
        self.had_pipe = False
        self._workers = workers
        self._not_spans: list[str] = []
        self._archives: list[str] = []
        self._saved_pages = SavedPages()
        self._of_unknown_format: set[str] = set()
        self._saved_replies: dict[str, tuple[set[str], set[Claim]]] = {}
        """For each file that was saved from a backend: the traces in it, and the claims that its seals make."""

    @property
    def is_cut_short(self) -> bool:
        return any(isinstance(error, CutShortError) for error in self.report.errors)

    def runs(self) -> Iterator[RecordedRun]:
        """The chosen runs among the spans, one at a time."""
        return filter(self.source.selection.chooses, self.all_runs())

    def all_runs(self) -> Iterator[RecordedRun]:
        for spans in self.index.runs():
            yield from assemble(spans)

    def read_files(self, *, named_files_are_spans: bool) -> None:
        found = find_inputs(self.source.paths, self.scratch)
        self.report.add(Report(errors=[*found.errors], notes=notes_on_links(found)))
        self.had_pipe = any(each.pipe for each in found.inputs)
        span_files: list[Input] = []
        for each in found.inputs:
            may_be_spans = each.kind == "other" or (each.was_named and named_files_are_spans)
            (span_files if may_be_spans else self.runs_on_disk).append(each)
        self._read(task for file in span_files for task in self._tasks_of_file(file))
        for trace_ids, claims in self._saved_replies.values():
            if len(trace_ids) > 1:  # whoever saves one trace asks about that trace alone
                self.index.claims.unmet |= claims
        self.report.notes += passed_over(sorted(self._not_spans), "file", "with no runs or spans")
        self.report.notes += passed_over(self._archives, "archive", "without looking inside")
        self.report.errors += self._saved_pages.errors()
        self.report.notes += passed_over(sorted(self._of_unknown_format), "file", "in no format that this tool knows")

    def pull(self, settings: QuerySettings) -> None:
        # urllib3 is slow to import.
        from skillspec_otel.backends.detect import connect
        from skillspec_otel.ingest.pull import Pull

        selection = self.source.selection
        if not (selection.names_runs or selection.since_ns or selection.until_ns):
            raise InputError(
                settings.target.shown, "nothing says which runs to pull", "Add --run, --trace or --since 2h"
            )
        self.spans_seen = self.spans_seen or 0
        backend = connect(settings, self.scratch)
        with closing(backend.connection), file_errors(TEMPORARY_FOLDER, "write"):

            def read(replies: Iterable[Reply]) -> None:
                self._read(_tasks_of_replies(backend, replies))

            Pull(self.source, backend, self.index, read, self._workers.progress).run()
        self.report.add(Report(errors=backend.errors, notes=list(dict.fromkeys(backend.notes))))

    def note_losses_outside_window(self) -> None:
        selection, unmet = self.source.selection, self.index.claims.still_unmet()
        absent = {claim.run_id for claim in unmet if not self.index.has_spans_of(claim.run_id)}
        absent -= {claim.run_id for claim in unmet if selection.is_in_window(claim)}
        if absent and not selection.names_runs:
            names = first_few(sorted(absent))
            self.report.notes.append(f"Sent, but not here, and dated outside --since and --until: {names}.")

    def check_filters_can_tell(self) -> None:
        selection = self.source.selection
        if (selection.service is not None or selection.where) and (unknown := self.index.without_resource()):
            problem = (
                f"--service and --where cannot tell whether to choose {first_few(sorted(unknown))}, whose spans came "
                "with no resource attributes. Phoenix, for one, drops those"
            )
            self.report.errors.append(InputError(self.source.name, problem, "Choose runs by --project or --skill"))

    def _tasks_of_file(self, file: Input) -> Iterator[_Task]:
        try:
            with file_errors(file.name, "read"):
                if is_only_remains(file.path):
                    self.report.errors.append(_only_remains(file.name))
                    return
                path, has_end = unpacked(file.name, file.path, self.scratch)
                if is_archive(path):
                    self._pass_over_archive(file, path)
                    return
                path, log_lines = without_log_text(as_utf8(path, self.scratch), self.scratch)
                if log_lines:
                    self.report.notes.append(f"Passed over {counted(log_lines, 'line')} of other text in {file.name}.")
                is_spans = file.was_named or may_hold_spans(path)
                if not has_end and (is_spans or os.path.getsize(path) < _TOO_LITTLE_TO_TELL_BYTES):
                    self.report.errors.append(cut_short(file.name))
                elif not is_spans and plainly_holds_runs(path):
                    self.report.errors.append(unknown_format(file.name))
                elif not is_spans:
                    self._not_spans.append(file.name)
                if is_spans:
                    self.spans_seen = self.spans_seen or 0
                    self._saved_pages.look_at(file.name, path)
                    yield from (_Task(chunk, file.was_named) for chunk in cut(file.name, path))
        except InputError as error:
            self.report.errors.append(error)

    def _pass_over_archive(self, file: Input, path: str) -> None:
        if file.was_named or plainly_holds_runs(path):
            self.report.errors.append(InputError(file.name, "it is an archive", "Unpack it, and name what it holds"))
        else:
            self._archives.append(file.name)

    def _read(self, tasks: Iterable[_Task]) -> None:
        for task, batch, entries in self._workers.map(partial(_read_task, self.source.boundary), tasks):
            if batch.is_backends_reply and not task.is_from_backend:
                trace_ids, claims = self._saved_replies.setdefault(task.chunk.name, (set(), set()))
                trace_ids |= entries.trace_ids()
                claims |= entries.claims.unmet
                entries.claims.unmet = set()
            self.index.add(entries)
            self._saved_pages.count_spans(task.chunk.name, batch.seen)
            self.index.named_in_cut_input.update(*map(run_ids_named_in, batch.unreadable))
            self.spans_seen = (self.spans_seen or 0) + batch.seen
            self.report.add(Report(errors=[*batch.errors], notes=batch.notes))
            if batch.is_not_spans and task.must_be_spans:
                self.report.errors.append(unknown_format(task.chunk.name))
            elif batch.is_not_spans:
                self._of_unknown_format.add(task.chunk.name)
            self._workers.progress(f"Read {counted(self.spans_seen, 'span')}")


@contextmanager
def read_source(
    source: Source, workers: Workers, *, named_files_are_spans: bool = False, is_ready: IsReady | None = None
) -> Iterator[Reading]:
    """All that the source holds. With `wait_s`, it asks again until the runs asked for are whole, or `is_ready`."""
    is_ready = is_ready or partial(_are_all_whole, source.selection.run_ids or ())
    deadline, pause_s = time.monotonic() + (source.wait_s or 0), 0.2
    while True:
        with Scratch() as scratch:
            reading = Reading(source, workers, scratch)
            with closing(reading.index):
                reading.read_files(named_files_are_spans=named_files_are_spans)
                if source.backend:
                    reading.pull(source.backend)
                is_all_on_disk = bool(reading.runs_on_disk) and reading.spans_seen is None
                cannot_wait = time.monotonic() >= deadline or reading.had_pipe or is_all_on_disk
                if cannot_wait or (not reading.is_cut_short and is_ready(reading.runs())):
                    reading.note_losses_outside_window()
                    reading.check_filters_can_tell()
                    reading.report.notes += reading.index.unused.notes(reading.index.recorded_traces())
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


def _tasks_of_replies(backend: Backend, replies: Iterable[Reply]) -> Iterator[_Task]:
    for reply in replies:
        for chunk in cut(f"{backend.name}'s answer", reply.path):
            yield _Task(chunk, cut_by=reply.cut_by, is_from_backend=True)


def _read_task(boundary: Boundary | None, task: _Task) -> tuple[_Task, Batch, IndexEntries]:
    """This runs in a worker. The batch goes back without its spans."""
    batch = read_chunk(task.chunk, _any_span if boundary else mentions_runs)
    # A file that nobody named is passed over if its format is unknown, unless it plainly holds what we look for.
    if any(keys.RUN_KEY.encode() in text or (boundary and mentions_runs(text)) for text in batch.of_unknown_shape):
        task = task._replace(must_be_spans=True)
    spans, batch.spans, batch.of_unknown_shape = batch.spans, [], []
    return task, batch, index_entries(spans, boundary, task.cut_by)


def _any_span(text: bytes) -> bool:
    return True


def _only_remains(name: str) -> CutShortError:
    problem = "it begins with NUL bytes, or is only the first few bytes of a file, so runs may be missing"
    return CutShortError(name, problem, "Fetch or export it again; if it never held spans, move it away")
