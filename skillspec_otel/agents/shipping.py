"""At the end of a turn, the hook sends what is new. What it cannot send in its time waits on disk for the next call."""

import os
import time
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path

import msgspec

from skillspec_otel import config
from skillspec_otel.agents import health
from skillspec_otel.agents.notes import digest
from skillspec_otel.export.bookmarks import Bookmarks
from skillspec_otel.export.sinks import Destination, identity_of, name_of
from skillspec_otel.export.stateful import StatefulSender
from skillspec_otel.model.errors import InputError, RejectedError, SkillSpecOtelError
from skillspec_otel.project import load_settings
from skillspec_otel.runs.find import Location, last_write
from skillspec_otel.system.output import is_stream, replacing

_RUNS_A_SEND = 20  # each send is remembered, so a long backlog shrinks with every call
_TIME_TO_FINISH_S = 0.1
_COARSEST_FILE_TIME_MS = 2000


class _Folder(msgspec.Struct):
    """A folder of runs that has been shipped, or should have been, to one destination."""

    path: str
    done_until_ms: int = 0
    """Every run that was last written before then has been delivered, as ended."""
    is_behind: bool = True


def ship(state: str, folders: list[str], options: list[str], deadline: float) -> None:
    """The session's own folders, and any that an earlier call could not finish for the same destination."""
    to = _destination(options, deadline - time.time() - _TIME_TO_FINISH_S)
    if to is None:
        return
    records = Path(state, "folders", digest(identity_of(to)))
    known = {folder.path: folder for folder in _stored(records)}
    own = [known.get(path) or _Folder(path) for path in dict.fromkeys(map(os.path.realpath, folders))]
    due = [
        folder
        for folder in (*own, *(each for each in known.values() if each.is_behind and each not in own))
        if os.path.isdir(folder.path)
    ]
    for folder in due:
        folder.is_behind = True
        _store(records, folder)
    problems: list[SkillSpecOtelError] = []
    for folder in due:
        try:
            problems += _ship_folder(folder, to)
            _store(records, folder)
        except InputError as error:
            problems.append(error)
    if problems:
        raise problems[0]
    if due:
        health.forget_problem(state)


def _destination(options: list[str], seconds_left: float) -> Destination | None:
    words = [part for word in options for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = dict(zip(words[::2], words[1::2], strict=False))
    if len(words) % 2 or given.keys() - {"--to", "--endpoint"}:
        raise InputError(
            "hook", "it takes only --to FILE or --endpoint URL", "Mend its command in the agent's settings"
        )
    if not given and not config.is_endpoint_set():
        return None
    to = config.destination(
        config.Sending(given.get("--to"), given.get("--endpoint"), access={"deadline": seconds_left})
    )
    if isinstance(to, str) and is_stream(to):
        raise InputError(name_of(to), "a hook cannot write there", "Give it a file or a backend")
    return to


def _ship_folder(folder: _Folder, to: Destination) -> list[SkillSpecOtelError]:
    """Returns what is wrong with single runs. Raises BackendError if the backend is down."""
    done_until_ms = int(time.time() * 1000) - _COARSEST_FILE_TIME_MS
    runs = [entry.path for entry in os.scandir(folder.path) if entry.is_dir(follow_symlinks=False)]
    written_ms = {run: last_write(Location(run)).time_ms for run in runs}
    newest_first = sorted(
        (run for run in runs if written_ms[run] >= folder.done_until_ms), key=lambda run: -written_ms[run]
    )
    settings = load_settings(folder.path)
    options = config.export_options(
        config.policy_of(None, (), (), folder.path), settings.profile, restamp=settings.restamp, idle=settings.idle_s
    )
    problems: list[SkillSpecOtelError] = []
    with closing(Bookmarks(None, to, options)) as bookmarks:
        sender = StatefulSender(to, options, bookmarks, None, is_following=False)
        for some in batched(newest_first, _RUNS_A_SEND):
            for outcome in sender.send(some):
                if outcome.failure and not isinstance(outcome.failure, RejectedError):
                    raise outcome.failure
                problems += filter(None, [outcome.error or outcome.failure])
                bookmark = outcome.increment.bookmark
                if outcome.failure or not bookmark or not bookmark.seal.has_ended:
                    done_until_ms = min(done_until_ms, written_ms[outcome.path])
    folder.done_until_ms, folder.is_behind = done_until_ms, False
    return problems


def _stored(records: Path) -> list[_Folder]:
    folders = []
    for file in records.glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):
            folders.append(msgspec.json.decode(file.read_bytes(), type=_Folder))
    return folders


def _store(records: Path, folder: _Folder) -> None:
    with replacing(str(records / f"{digest(folder.path)}.json")) as file:
        file.write(msgspec.json.encode(folder))
