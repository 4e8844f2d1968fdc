"""`export --follow`: ships runs as they grow. What is undelivered waits in their files, which are only read."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from skillspec_otel.export.bookmarks import TRACE_SEPARATOR, Bookmark, Bookmarks
from skillspec_otel.export.exporter import ExportOptions, RunExporter
from skillspec_otel.export.file_states import RunFiles, files_at, files_of_trace
from skillspec_otel.export.increment import Increment, Incrementer
from skillspec_otel.export.sinks import Destination, Outbox, open_growing
from skillspec_otel.export.watch import changed_paths
from skillspec_otel.model.errors import (
    BackendError,
    InputError,
    NotFoundError,
    RejectedError,
    SkillSpecOtelError,
    file_errors,
)
from skillspec_otel.model.records import RSI
from skillspec_otel.model.results import RunResult
from skillspec_otel.runs import names
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import Input, Location, run_in, runs_at

News = RunResult | SkillSpecOtelError | str

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 5.0
_LONGEST_BACKLOG_SLICE_S = 0.5
_PATHS_A_ROUND = 100
_MOST_EXPORTERS_KEPT = 1000


class Follower:
    """It goes by paths: each is a run directory or an RSI file, and a file can hold many runs."""

    def __init__(
        self,
        to: Destination,
        options: ExportOptions,
        bookmarks: Bookmarks,
        *,
        idle_s: float,
        since_ns: int | None,
        tell: Callable[[News], None],
    ) -> None:
        self._to, self._bookmarks, self._since_ns, self._tell = to, bookmarks, since_ns, tell
        self._incrementer = Incrementer(options, idle_s)
        self._seen: dict[str, int] = {}
        self._due_at: dict[str, float] = {}
        self._exporters: dict[str, RunExporter] = {}
        self._complaints: dict[str, str] = {}
        self._resume_at = 0.0
        self._pause_s = 0.0
        self._had_rejection = False

    @property
    def has_undelivered_spans(self) -> bool:
        return self._pause_s > 0 or self._had_rejection

    def follow(self, folders: Sequence[str], stop: threading.Event) -> None:
        """Until `stop` is set, and then for one last look."""
        for paths in changed_paths(folders, stop, self._tell):
            self.notice(paths)
            slice_ends = time.monotonic() + _LONGEST_BACKLOG_SLICE_S
            while self.work(is_last_chance=stop.is_set()) and time.monotonic() < slice_ends:
                pass

    def notice(self, paths: Iterable[str]) -> None:
        """These may have changed."""
        for path in paths:
            files = files_at(path)
            if self._seen.get(path) != hash(files):
                self._seen[path] = hash(files)
                # Long overdue, and the newest most of all, so that a backlog does not hold up a live run.
                self._due_at[path] = -files.last_growth_ns / 1e9

    def work(self, *, is_last_chance: bool = False) -> bool:
        """Ship some of what is due. Returns whether more is."""
        now = time.time()
        if now < self._resume_at and not is_last_chance:
            return False
        due = sorted((path for path, due_at in self._due_at.items() if due_at <= now), key=self._due_at.__getitem__)
        if due:
            self._round(due[:_PATHS_A_ROUND])
        return len(due) > _PATHS_A_ROUND and not self._pause_s

    def _round(self, paths: list[str]) -> None:
        """Send what is new at these paths. Their bookmarks move only once all of it has been answered."""
        increments: dict[str, Increment] = {}
        try:
            with open_growing(self._to, patience_s=0) as sink:
                outbox: Outbox[str] = Outbox(sink)
                for path in paths:
                    increments |= self._look_at(path, outbox)
                outbox.flush()
            if outbox.outage:
                raise outbox.outage
            moved: dict[str, Bookmark | None] = {
                name: each.bookmark for name, each in increments.items() if each.bookmark
            }
            self._bookmarks.put(moved | {path: None for path in paths if not os.path.lexists(path)})
        except (BackendError, InputError) as error:
            if self._to == "-":
                raise
            self._pause(paths, error)
            return
        if self._pause_s:
            self._pause_s = 0
            self._tell("Spans are going through again.")
        for name, increment in increments.items():
            self._report(name, increment, outbox.failures.get(name))

    def _report(self, name: str, increment: Increment, rejection: BackendError | None) -> None:
        if increment.was_rewritten:
            self._tell(f"{name} was rewritten after it was sent. It goes again as a second run; the first is marked.")
        if rejection:  # OTLP forbids sending these spans again
            self._had_rejection = True
            self._tell(RejectedError(name, rejection.problem, "Mend the cause, and export this run without --follow"))
        elif increment.result:
            self._tell(increment.result)

    def _pause(self, paths: list[str], error: SkillSpecOtelError) -> None:
        if not self._pause_s:
            self._tell(f"{error.place}: {error.problem}. The runs wait on disk, and go when that is mended.")
        self._pause_s = min(self._pause_s * 2 or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self._resume_at = time.time() + self._pause_s
        for path in paths:
            self._exporters.pop(path, None)  # it has read past what was delivered
            self._due_at[path] = 0

    def _look_at(self, path: str, outbox: Outbox[str]) -> dict[str, Increment]:
        """By the name of each run there that had changed."""
        del self._due_at[path]
        files = files_at(path)
        if not files.has_records:
            self._exporters.pop(path, None)
            self._seen.pop(path, None)
            return {}
        try:
            runs = _runs_by_name(path)
        except InputError as error:
            self._complain(path, path, error)
            return {}
        increments = {}
        for name, location in runs.items():
            if increment := self._look_at_run(path, name, location, files, outbox):
                increments[name] = increment
        waits = [each.look_again_in_s for each in increments.values() if each.look_again_in_s is not None]
        if waits:
            self._due_at.setdefault(path, time.time() + min(waits))
        return increments

    def _look_at_run(
        self, path: str, name: str, location: Location, files: RunFiles, outbox: Outbox[str]
    ) -> Increment | None:
        sent, kept = self._bookmarks.get(name), self._exporters.pop(name, None)
        if not sent and self._since_ns and files.last_growth_ns < self._since_ns:
            return None
        try:
            if location.ranges:
                with file_errors(location.path, "read"):
                    files = files_of_trace(location.path, location.ranges, files, sent.files if sent else None)
            if sent and sent.files == files and sent.seal.closed:
                return None
            increment = self._incrementer.send_new(location, files, sent, kept, partial(outbox.add, name))
        except NotFoundError:
            return None  # its first record will be noticed
        except InputError as error:
            if kept:  # reading on from the middle of a rewritten file looks like this too, so read it afresh
                self._due_at[path] = 0
            else:
                self._complain(path, name, error)
            return None
        self._complaints.pop(name, None)
        if increment.exporter and len(self._exporters) < _MOST_EXPORTERS_KEPT:
            self._exporters[name] = increment.exporter
        return increment

    def _complain(self, path: str, name: str, error: InputError) -> None:
        if self._complaints.get(name) != str(error) and os.path.exists(path):
            self._complaints[name] = str(error)
            self._tell(error)


def _runs_by_name(path: str) -> dict[str, Location]:
    """The runs at a path, just as plain `export` finds them, each by the name of its bookmark."""
    with file_errors(path, "read"):
        found = run_in(path, list_folder(path)) if os.path.isdir(path) else Input(path, "rsi")
    runs: dict[str, Location] = {}
    uses: Counter[str] = Counter()
    for location in runs_at(found) if found else ():
        # A folder's own `rsi.jsonl` may yet get a decision beside it, so its first trace is named as that run would be.
        if not location.ranges or (not runs and os.path.basename(location.path) == names.FILES[RSI]):
            runs[path] = location
        else:
            uses[location.trace_id] += 1
            runs[TRACE_SEPARATOR.join([path, location.trace_id, str(uses[location.trace_id])])] = location
    return runs
