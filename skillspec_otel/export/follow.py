"""`export --follow`: ships runs as they grow. What is undelivered waits in their files, which are only read."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

from skillspec_otel.export.bookmarks import Bookmarks
from skillspec_otel.export.exporter import ExportOptions
from skillspec_otel.export.file_states import files_at
from skillspec_otel.export.new import REWRITTEN
from skillspec_otel.export.sinks import Destination
from skillspec_otel.export.stateful import Outcome, StatefulSender
from skillspec_otel.export.watch import changed_paths
from skillspec_otel.model.errors import InputError, RejectedError, SkillSpecOtelError
from skillspec_otel.model.results import RunResult

type News = RunResult | SkillSpecOtelError | str

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 5.0
_LONGEST_BACKLOG_SLICE_S = 0.5
_PATHS_A_ROUND = 100


class Follower:
    """Decides when to look at each run directory and RSI file."""

    def __init__(
        self,
        to: Destination,
        options: ExportOptions,
        bookmarks: Bookmarks,
        *,
        since_ns: int | None,
        tell: Callable[[News], None],
    ) -> None:
        self._to, self._tell = to, tell
        self._sender = StatefulSender(to, options, bookmarks, since_ns, is_following=True)
        self._seen: dict[str, int] = {}
        self._due_at: dict[str, float] = {}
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
            if self._seen.pop(path, None) != hash(files):
                # Long overdue, and the newest most of all, so that a backlog does not hold up a live run.
                self._due_at[path] = -files.last_growth_ns / 1e9
            if files.has_records:
                self._seen[path] = hash(files)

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
        try:
            outcomes = self._sender.send(paths)
        except InputError as error:
            if self._to == "-":
                raise
            self._pause(error)
            return
        for path in paths:
            del self._due_at[path]
        outage = None
        for outcome in outcomes:
            wait_s = outcome.increment.look_again_in_s
            if outcome.failure and not isinstance(outcome.failure, RejectedError):
                outage, wait_s = outcome.failure, 0
            else:
                self._report(outcome)
            if wait_s is not None:
                due_at = time.time() + wait_s
                self._due_at[outcome.path] = min(due_at, self._due_at.get(outcome.path, due_at))
        if outage:
            self._pause(outage)
        elif self._pause_s:
            self._pause_s = 0
            self._tell("Spans are going through again.")

    def _report(self, outcome: Outcome) -> None:
        name, increment = outcome.name, outcome.increment
        if increment.was_rewritten:
            self._tell(REWRITTEN.format(name))
        said_before = self._complaints.pop(name, None)
        if outcome.error:
            self._complaints[name] = str(outcome.error)
            if self._complaints[name] != said_before:
                self._tell(outcome.error)
        if outcome.failure:
            self._had_rejection = True
            advice = "Mend the cause, and export this run without --follow"
            self._tell(RejectedError(name, outcome.failure.problem, advice))
        elif increment.result and increment.has_new_state:
            self._tell(increment.result)

    def _pause(self, error: SkillSpecOtelError) -> None:
        if not self._pause_s:
            self._tell(f"{error.place}: {error.problem}. The runs wait on disk, and go when that is mended.")
        self._pause_s = min(self._pause_s * 2 or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self._resume_at = time.time() + self._pause_s
