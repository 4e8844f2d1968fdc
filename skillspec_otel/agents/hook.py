"""`skillspec-otel hook AGENT`. Whatever happens it exits 0, prints nothing on standard output, and is soon done.

Exit code 2 would block the agent's tool, and standard output can reach its model.
"""

import json
import os
import sys
import threading
import time

from skillspec_otel.agents import notes
from skillspec_otel.model.project_file import project_folder

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any, NoReturn

AGENTS = ("claude-code", "codex")
ONLY_IF_SET_UP = "--only-if-set-up"

# Agents allow about a second at a session's end. Both limits leave time for Python to have started.
_LIMIT_S, _LIMIT_AT_SESSION_END_S = 1.6, 0.7
_MOST_PAYLOAD_BYTES = 2**25


def main(arguments: list[str]) -> NoReturn:
    """The work goes on in a thread that is simply left when time is up. Every step of it can be done again."""
    started = time.time()
    work = _Work(arguments, started)
    work.start()
    work.join(_LIMIT_AT_SESSION_END_S)
    work.join(max(work.deadline - time.time(), 0))
    os._exit(0)


class _Work(threading.Thread):
    def __init__(self, arguments: list[str], started: float) -> None:
        super().__init__(daemon=True)
        self.deadline = started + _LIMIT_S
        self._arguments, self._started_at = arguments, started

    def run(self) -> None:
        try:
            self._run()
        except Exception as error:
            from skillspec_otel.agents.health import report_problem

            report_problem(notes.state_folder(), error)

    def _run(self) -> None:
        agent, *options = self._arguments or [""]
        note = _read_note(agent, int(self._started_at * 1000))
        if note["hook_event_name"] == "SessionEnd":
            self.deadline = self._started_at + _LIMIT_AT_SESSION_END_S
        if ONLY_IF_SET_UP in options:
            options.remove(ONLY_IF_SET_UP)
            if not project_folder(note.get("cwd", ".")):
                return
        state = notes.state_folder()
        folder = notes.keep(state, agent, note)
        if cannot_wait(note, has_run=os.path.exists(os.path.join(folder, notes.HAS_RUN))):
            from skillspec_otel.agents.catching_up import catch_up

            catch_up(state, agent, note, options, self.deadline)


def cannot_wait(note: dict[str, Any], *, has_run: bool) -> bool:
    """Most notes wait for the end of the turn. That never comes for an agent that is killed, so these do not.

    A final response is recorded by `skillspec`, so all that was done before it is in the run by then.
    """
    event = note["hook_event_name"]
    if event in ("PostToolUse", "PostToolUseFailure"):
        tool = note.get("tool_name", "")
        is_remote = tool.lower().startswith(("mcp__", "web"))  # so slow anyway that nobody will notice
        return "skillspec" in note["arguments"].get("command", "") or (has_run and is_remote)
    return event in (*notes.ENDS_OF_A_TURN, "SessionStart") or (
        has_run and event in ("UserPromptSubmit", "SubagentStop")
    )


def _read_note(agent: str, at_ms: int) -> dict[str, Any]:
    if agent not in AGENTS:
        raise ValueError(f"the agent must be {' or '.join(AGENTS)}")
    payload = json.loads(sys.stdin.buffer.read(_MOST_PAYLOAD_BYTES).decode("utf-8-sig", "replace"))
    note = notes.note_of(payload, at_ms) if isinstance(payload, dict) else {}
    if "session_id" not in note or "hook_event_name" not in note:
        raise ValueError("standard input is not a hook's payload: it has no session_id or no hook_event_name")
    return note
