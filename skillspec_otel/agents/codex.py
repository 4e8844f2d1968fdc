"""Codex: where its hooks are set, and what its transcript adds to them. A hosted search fires no hook at all."""

import os
from collections.abc import Iterator

import msgspec

from skillspec_otel.agents.events import Agent, Arguments, Call, Ending, Event, ModelCall, Note
from skillspec_otel.agents.notes import arguments_of
from skillspec_otel.model.observed import Outcome
from skillspec_otel.model.records import Fields

_OUTCOMES: dict[str, Outcome] = {"failed": "failed", "declined": "denied"}


def _transcripts_of(note: Note) -> list[str]:
    return [note.transcript_path, note.agent_transcript_path]


def _settings_file(_: str) -> str:
    """Not the project's. Codex reads that only if all else that the project configures is trusted too."""
    return os.path.join(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"), "hooks.json")


def tokens_of(usage: Fields) -> dict[str, int]:
    names = {"input_tokens": "input_tokens", "cached_tokens": "cached_input_tokens", "output_tokens": "output_tokens"}
    return {ours: usage[theirs] for ours, theirs in names.items() if type(usage.get(theirs)) is int}


def _events_in(row: Fields, at_ms: int) -> Iterator[Event]:
    payload = row["payload"]
    if row["type"] == "token_usage_record":
        yield ModelCall(payload["response_id"], at_ms, payload["model"], tokens_of(payload["usage"]))
    elif payload["type"].endswith("_call_output"):
        if "failed: CreateProcess { message: " in str(payload["output"]):
            yield Ending("", at_ms, "denied")
    elif payload["type"] == "item_completed" and (call := _call_in(item := payload["item"])):
        tool, given = call
        arguments = msgspec.convert(arguments_of(given), Arguments)
        yield Call(item["id"], payload.get("started_at_ms") or at_ms, tool, arguments)
        yield Ending(item["id"], at_ms, _OUTCOMES.get(item.get("status"), "done"))


def _call_in(item: Fields) -> tuple[str, Fields] | None:
    """The tool, as hooks name it, and its arguments."""
    if item["type"] == "CommandExecution":
        return "Bash", {"command": item["command"][-1]}
    if item["type"] == "McpToolCall":
        return f"mcp__{item['server']}__{item['tool']}", item["arguments"]
    if item["type"] == "WebSearch" or item.get("kind") == "web.search":
        tool, action = "web_search" if item["type"] == "WebSearch" else "webrun", item.get("action") or {}
        only_opens = action.get("type") in ("open_page", "openPage", "find_in_page", "findInPage")
        return (f"{tool}.open", action) if only_opens else (tool, {"search_query": item.get("query")})
    return None


CODEX = Agent(
    name="codex",
    program="codex",
    settings_file=_settings_file,
    has_hooks_per_user=True,
    hook_events=(
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostModelRequest"),
        *("SubagentStop", "Stop", "Interrupt", "SessionEnd"),
    ),
    how_to_trust="Codex skips hooks, and says nothing, until you trust them. Start it, and approve them under /hooks.",
    transcript_markers=(b'"item_completed"', b'"token_usage_record"', b"Rejected("),
    transcripts_of=_transcripts_of,
    events_in=_events_in,
)
