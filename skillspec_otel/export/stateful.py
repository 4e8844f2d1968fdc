"""The sender with state, behind `--new` and `--follow`: it sends what the runs have gained since their bookmarks."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.export.bookmarks import TRACE_SEPARATOR, Bookmark, Bookmarks
from skillspec_otel.export.exporter import ExportOptions, RunExporter
from skillspec_otel.export.file_states import RunFiles, files_at, files_of_trace
from skillspec_otel.export.increment import DeletedError, Increment, Incrementer
from skillspec_otel.export.seals import Sealed, SealQueue
from skillspec_otel.export.sinks import Destination, Outbox, open_growing
from skillspec_otel.export.unreadable import unreadable_seals
from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, RejectedError, file_errors
from skillspec_otel.model.records import RSI
from skillspec_otel.runs import names
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import Input, Location, run_in, runs_at
from skillspec_otel.wire.neighbours import LastSent

_MOST_EXPORTERS_KEPT = 1000
_PATHS_A_QUERY = 200


class Outcome(Struct):
    """What became of one run that had changed."""

    name: str
    """Of its bookmark."""
    path: str
    """The run directory or RSI file that it was found at."""
    location: Location
    increment: Increment
    error: InputError | None = None
    """Why it could not be read."""
    failure: BackendError | None = None
    """Why its spans were not delivered."""


class StatefulSender:
    """It goes by paths: each is a run directory or an RSI file, and a file can hold many runs."""

    def __init__(
        self,
        to: Destination,
        options: ExportOptions,
        bookmarks: Bookmarks,
        since_ns: int | None,
        *,
        is_following: bool,
        is_patient: bool = False,
    ) -> None:
        """Only one that `is_patient` tries a backend again; the others come back later anyway."""
        self._is_patient = is_patient
        self._to, self._options, self._bookmarks, self._since_ns = to, options, bookmarks, since_ns
        self._is_following = is_following
        self._incrementer = Incrementer(options, is_following=is_following)
        self._kept: dict[str, tuple[RunExporter, Bookmark | None]] = {}

    def send(self, paths: Iterable[str]) -> list[Outcome]:
        """A run's bookmark moves only once all its spans are delivered. Raises InputError if a file is not writable."""
        files = {path: files_at(path) for path in paths}
        outcomes: list[Outcome] = []
        with self._bookmarks.locked(), open_growing(self._to, is_patient=self._is_patient) as sink:
            outbox: Outbox[str] = Outbox(sink)
            queue = SealQueue(outbox.add, LastSent(self._bookmarks.last_sent()))
            for path in sorted(self._with_news(files), key=lambda path: files[path].last_growth_ns):
                for outcome in self._look_at(path, files[path], outbox):
                    outcomes.append(outcome)
                    for seal in outcome.increment.seals:
                        queue.add(Sealed(outcome.name, seal.claim, seal))
            queue.finish()
            outbox.flush()
            for outcome in outcomes:
                outcome.failure = outbox.failures.get(outcome.name)
            self._remember(outcomes, gone=[path for path in files if not os.path.lexists(path)])
        return outcomes

    def _remember(self, outcomes: list[Outcome], gone: list[str]) -> None:
        last_sent, moved = LastSent(self._bookmarks.last_sent()), dict[str, Bookmark | None].fromkeys(gone)
        for outcome in outcomes:
            increment, bookmark = outcome.increment, outcome.increment.bookmark
            # A follower would send rejected spans again for ever, which OTLP forbids. `--new` is asked each time.
            if outcome.failure and not (self._is_following and isinstance(outcome.failure, RejectedError)):
                continue
            for seal in increment.seals:
                last_sent.add(seal.claim)
            if bookmark and outcome.error:
                moved[_unreadable(outcome.name)] = bookmark
            elif bookmark:
                bookmark.seal = increment.seals[-1].seal if increment.seals else bookmark.seal
                moved |= {outcome.name: bookmark, _unreadable(outcome.name): None, _unreadable(outcome.path): None}
            if increment.exporter and len(self._kept) < _MOST_EXPORTERS_KEPT:
                self._kept[outcome.name] = increment.exporter, bookmark
        self._bookmarks.put(moved, last_sent.claims)

    def _with_news(self, files: dict[str, RunFiles]) -> Iterator[str]:
        """The paths that may have something to send. Most have not, and their folders need not be opened."""
        for paths in batched(files, _PATHS_A_QUERY):
            sent = self._bookmarks.get_several([*paths, *map(_unreadable, paths)])
            for path in paths:
                is_all_sent = path in sent and sent[path].covers(files[path]) and _unreadable(path) not in sent
                if is_all_sent or not files[path].has_records:
                    self._kept.pop(path, None)
                else:
                    yield path

    def _look_at(self, path: str, files: RunFiles, outbox: Outbox[str]) -> list[Outcome]:
        try:
            runs = _runs_by_name(path)
        except InputError as error:
            lone_file = os.path.join(path, names.FILES[RSI])
            return [
                self._unreadable(path, path, Location(lone_file if os.path.isfile(lone_file) else path), files, error)
            ]
        # Each trace of a file that was unreadable needs a seal that says otherwise.
        was_unreadable = self._bookmarks.get(_unreadable(path)) is not None
        outcomes = (self._look_at_run(path, name, at, files, outbox, was_unreadable) for name, at in runs.items())
        return [outcome for outcome in outcomes if outcome]

    def _look_at_run(
        self, path: str, name: str, location: Location, files: RunFiles, outbox: Outbox[str], was_unreadable: bool
    ) -> Outcome | None:
        sent = self._bookmarks.get(name)
        kept, kept_at = self._kept.pop(name, (None, None))
        if kept_at != sent:  # another process has sent more of the run since
            kept = None
        if not sent and self._since_ns and files.last_growth_ns < self._since_ns:
            return None
        must_seal = was_unreadable or (name != path and self._bookmarks.get(_unreadable(name)) is not None)
        try:
            if location.ranges:
                with file_errors(location.path, "read"):
                    files = files_of_trace(location.path, location.ranges, files, sent.files if sent else None)
            if sent and sent.covers(files) and not must_seal:
                return None
            send = partial(outbox.add, name)
            increment = self._incrementer.send_new(location, files, sent, kept, send, must_seal=must_seal)
        except NotFoundError:
            return None  # it holds no records yet
        except DeletedError as error:
            return Outcome(name, path, location, Increment(), error)
        except InputError as error:
            if kept:  # reading on from the middle of a rewritten file looks like this too, so read it afresh
                return Outcome(name, path, location, Increment(look_again_in_s=0))
            return self._unreadable(name, path, location, files, error)
        return Outcome(name, path, location, increment)

    def _unreadable(self, name: str, path: str, location: Location, files: RunFiles, error: InputError) -> Outcome:
        """Says so once for each state of the files."""
        said, sent = self._bookmarks.get(_unreadable(name)), self._bookmarks.get(name)
        if (said and said.files == files) or not os.path.exists(path):
            return Outcome(name, path, location, Increment(), error)
        seals = unreadable_seals(location, error, self._options)
        if sent and len(seals) == 1:  # the bookmark knows the run better than its broken files do
            seal = replace(seals[0].seal, neighbours=sent.seal.neighbours)
            seals = [replace(seals[0], run_id=sent.run_id, key=sent.key, root_id=sent.root_id, seal=seal)]
        bookmark = Bookmark("", "", "", seals[0].seal, files) if seals else None
        return Outcome(name, path, location, Increment(bookmark, seals), error)


def watched_path(path: str) -> str:
    """A folder's own `rsi.jsonl` goes by that folder, since more of a run's files may join it."""
    folder, name = os.path.split(path)
    return folder if name == names.FILES[RSI] else path


def _unreadable(name: str) -> str:
    """The name of the bookmark which says that a run was reported as unreadable."""
    return f"{name}{TRACE_SEPARATOR}"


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
