"""Plays the part of Claude Code: it gives the hook what that agent would, of a turn with a search in it."""

import shlex
from pathlib import Path

import msgspec

from skillspec_otel.agents.events import Note
from skillspec_otel.agents.notes import note_of
from skillspec_otel.agents.run_writer import RunWriter
from skillspec_otel.agents.session import Session


def play_turn(run: Path, task: str) -> None:
    decide = {"command": f"skillspec decide skill.spec.yml --input {shlex.quote(task)} --trace-dir ."}
    calls = [("Bash", decide, run.name), ("WebSearch", {"query": task}, "")]
    payloads: list[dict[str, object]] = [{"hook_event_name": "UserPromptSubmit"}]
    for tool, arguments, output in calls:
        call = {"tool_name": tool, "tool_use_id": tool, "tool_input": arguments}
        payloads.append({"hook_event_name": "PreToolUse", **call})
        payloads.append({"hook_event_name": "PostToolUse", **call, "tool_response": output})
    payloads.append({"hook_event_name": "Stop"})
    session, began_ms = Session(RunWriter("claude-code", "demo")), int(run.name.split("-")[1]) - 1
    for number, payload in enumerate(payloads):
        note = note_of({"session_id": "demo", "cwd": str(run.parent.absolute()), **payload}, began_ms + number)
        session.take(msgspec.convert(note, Note))
