"""The slow part of the hook: it works through the notes that have gathered and, at the end of a turn, ships."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from skillspec_otel.agents import health, notes
from skillspec_otel.agents.events import Note
from skillspec_otel.agents.notes import ENDS_OF_A_TURN
from skillspec_otel.agents.run_writer import RunWriter
from skillspec_otel.agents.session import Session
from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.project_file import project_folder
from skillspec_otel.runs.find import DEFAULT_FOLDER
from skillspec_otel.system.locks import locked
from skillspec_otel.system.output import replacing
from skillspec_otel.system.scratch import remove_folder

_STORED_SESSION = "session.json"
_LOCK_LIMIT_S = 1.0
_NOTES_AT_ONCE = 2000  # so that some headway is saved before the hook's time is up
_SILENCE_OF_A_KILLED_SESSION_S = 2.0
_FORGOTTEN_AFTER_S = 30 * 86_400


def catch_up(state: str, agent: str, note: dict[str, Any], options: list[str], deadline: float) -> None:
    event, cwd = note["hook_event_name"], note.get("cwd") or os.getcwd()
    project = project_folder(cwd) or cwd
    health.note_firing(state, agent, project)
    own_folder = notes.session_folder(state, agent, note["session_id"])
    runs = work_through_notes(own_folder, agent, _LOCK_LIMIT_S)
    if event not in (*ENDS_OF_A_TURN, "SessionStart"):
        return
    _catch_up_on_other_sessions(state, own_folder)
    if event != "SessionStart":
        from skillspec_otel.agents.shipping import ship  # the sender is slow to import

        folders = [*map(os.path.dirname, runs), *(os.path.join(top, DEFAULT_FOLDER) for top in (cwd, project))]
        ship(state, folders, options, deadline)


def work_through_notes(folder: str, agent: str, lock_limit_s: float) -> list[str]:
    """Returns the runs that the session has worked on."""
    with locked(folder, lock_limit_s):
        session, waiting = _stored_session(folder), sorted(Path(folder).glob(f"*{notes.NOTE_SUFFIX}"))
        for start in range(0, len(waiting), _NOTES_AT_ONCE):
            files = waiting[start : start + _NOTES_AT_ONCE]
            for file in files:
                session = _having_taken(session, agent, file)
            if session:
                session.write_what_is_settled()
                _store(folder, session)
            for file in files:
                file.unlink()
    return session.timeline.all_runs if session else []


def _having_taken(session: Session | None, agent: str, file: Path) -> Session | None:
    """A note that makes no sense must not hold up those after it. The turn then says that it was not all seen."""
    try:
        note = msgspec.json.decode(file.read_bytes(), type=Note)
        session = session or Session(RunWriter(agent, note.session_id))
        session.take(note)
    except ValueError, RecursionError, msgspec.DecodeError:
        if session:
            session.writer.has_missed_a_hook = True
    return session


def _catch_up_on_other_sessions(state: str, own_folder: str) -> None:
    """An agent that was killed leaves notes that no hook of its own will come back to."""
    for folder in Path(state, "sessions").iterdir():
        with suppress(OSError, SkillSpecOtelError):
            silence_s = time.time() - folder.stat().st_mtime
            if silence_s > _FORGOTTEN_AFTER_S:
                remove_folder(str(folder))
            elif str(folder) != own_folder and silence_s > _SILENCE_OF_A_KILLED_SESSION_S:
                work_through_notes(str(folder), folder.name.rpartition("-")[0], 0)


def _stored_session(folder: str) -> Session | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(Path(folder, _STORED_SESSION).read_bytes(), type=Session)
    return None


def _store(folder: str, session: Session) -> None:
    with replacing(os.path.join(folder, _STORED_SESSION)) as file:
        file.write(msgspec.json.encode(session))
    if session.timeline.periods:
        Path(folder, notes.HAS_RUN).touch()
