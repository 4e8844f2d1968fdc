"""Claude Code: where its hooks are set, and what its transcript adds to them."""

import os
from collections.abc import Iterator

import msgspec

from skillspec_otel.agents.events import Agent, Arguments, Call, Ending, Event, ModelCall, Note
from skillspec_otel.agents.notes import arguments_of
from skillspec_otel.model.records import Fields


def _transcripts_of(note: Note) -> list[str]:
    """A sub-agent has a file of its own, which the hook names only when it stops."""
    if not note.agent_id or note.agent_transcript_path:
        return [note.transcript_path, note.agent_transcript_path]
    folder = os.path.join(note.transcript_path.removesuffix(".jsonl"), "subagents")
    return [note.transcript_path, os.path.join(folder, f"agent-{note.agent_id}.jsonl")]


def _events_in(row: Fields, at_ms: int) -> Iterator[Event]:
    message = row["message"]
    if row["type"] == "assistant" and message["model"] != "<synthetic>":
        usage = message["usage"]
        cached = usage.get("cache_read_input_tokens") or 0
        input_tokens = usage["input_tokens"] + cached + (usage.get("cache_creation_input_tokens") or 0)
        tokens = {"input_tokens": input_tokens, "cached_tokens": cached, "output_tokens": usage["output_tokens"]}
        yield ModelCall(message["id"], at_ms, message["model"], tokens)
    for block in message["content"]:
        if block["type"] == "tool_use":
            arguments = msgspec.convert(arguments_of(block["input"]), Arguments)
            yield Call(block["id"], at_ms, block["name"], arguments, row.get("cwd", ""), row.get("agentId", ""))
        elif block["type"] == "tool_result":
            was_allowed = (row.get("permissionDecision") or {}).get("decision") == "accept"
            if not block.get("is_error"):
                yield Ending(block["tool_use_id"], at_ms, "done")
            elif was_allowed or "toolDenialKind" in row:
                yield Ending(block["tool_use_id"], at_ms, "denied" if "toolDenialKind" in row else "failed")


CLAUDE_CODE = Agent(
    name="claude-code",
    program="claude",
    settings_file=lambda top: os.path.join(top, ".claude", "settings.json"),
    hook_events=(
        *("SessionStart", "UserPromptSubmit", "UserPromptExpansion", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
        *("PostToolBatch", "SubagentStop", "Stop", "StopFailure", "SessionEnd"),
    ),
    how_to_trust="Claude Code runs a project's hooks once you trust the folder. Restart any session that is open.",
    transcript_markers=(b'"tool_use', b'"usage"'),
    transcripts_of=_transcripts_of,
    events_in=_events_in,
)
