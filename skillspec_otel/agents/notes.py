"""The quick part of the hook: it notes one payload in the user's private state, for a later call to work on.

An agent waits for this twice on every tool call, so it imports little.
"""

import json
import os
import re
import time
from hashlib import sha256

import platformdirs

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

ENDS_OF_A_TURN = ("Stop", "StopFailure", "Interrupt", "SessionEnd")
NOTE_SUFFIX = ".note"
HAS_RUN = "has-run"
"""A session's folder has this file once the session has worked on a run."""

_KEPT_AS_TEXT = (
    *("hook_event_name", "session_id", "cwd", "source", "transcript_path", "agent_id", "agent_transcript_path"),
    *("tool_name", "tool_use_id", "command_name", "model", "response_id", "status"),
)
_MOST_RUNS_NAMED = 200
_LONGEST_PATH = 1024


def state_folder() -> str:
    return os.path.join(platformdirs.user_state_dir("skillspec-otel"), "hooks")


def session_folder(state: str, agent: str, session_id: str) -> str:
    return os.path.join(state, "sessions", f"{agent}-{digest(session_id)}")


def digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def note_of(payload: dict[str, Any], at_ms: int) -> dict[str, Any]:
    """Of prompts and outputs, it keeps only the runs that they name. Of arguments, see `arguments_of`."""
    note = {name: payload[name] for name in _KEPT_AS_TEXT if isinstance(payload.get(name), str)}
    response, batch = payload.get("tool_response"), payload.get("tool_calls")
    return note | {
        "at_ms": at_ms,
        "arguments": arguments_of(payload.get("tool_input")),
        "runs_named": runs_named_in([response, payload.get("error"), payload.get("prompt")]),
        "is_error": isinstance(response, dict) and response.get("isError") is True,
        "token_usage": payload.get("token_usage") if isinstance(payload.get("token_usage"), dict) else {},
        "batch": [str(call.get("tool_use_id")) for call in batch if isinstance(call, dict)]
        if type(batch) is list
        else [],
    }


def arguments_of(given: object) -> dict[str, Any]:
    """What says which kind of call it is, and a digest by which to know the same call again. No run gets either."""
    fields = given if isinstance(given, dict) else {}
    kept = {name: fields[name] for name in ("command", "file_path", "skill") if isinstance(fields.get(name), str)}
    return kept | {"names": sorted(fields), "digest": digest(kept.get("command", given))}


def runs_named_in(value: object) -> list[str]:
    paths: dict[str, None] = {}
    waiting = [value]
    while waiting and len(paths) < _MOST_RUNS_NAMED:
        each = waiting.pop()
        if isinstance(each, list | dict):
            waiting += each.values() if isinstance(each, dict) else each
        elif isinstance(each, str):
            for run_id in re.finditer(r"run-\d{13}-\d+", each):
                before = each[max(run_id.start() - _LONGEST_PATH, 0) : run_id.start()]
                paths[re.split(r"""[\s"'`=]""", before)[-1] + run_id[0]] = None
                if len(paths) >= _MOST_RUNS_NAMED:
                    break
    return list(paths)


def keep(state: str, agent: str, note: dict[str, Any]) -> str:
    """Returns its session's folder. Each note is a file of its own, so hooks that run side by side need no lock."""
    os.makedirs(state, mode=0o700, exist_ok=True)
    folder = session_folder(state, agent, note["session_id"])
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f"{time.time_ns():020}-{os.getpid()}")
    with open(path, "x", encoding="utf-8", errors="replace") as file:
        file.write(json.dumps(note, ensure_ascii=False))
    os.replace(path, path + NOTE_SUFFIX)  # noqa: TID251 (system.files is slow to import)
    return folder
