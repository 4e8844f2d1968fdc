"""Calls, skills and models as RSI items. None holds a prompt, an argument, an output, or a hash of one."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from skillspec_otel.agents.classes import classify
from skillspec_otel.agents.events import Call, ModelCall
from skillspec_otel.conventions.boundary import Boundary, content_version
from skillspec_otel.model.kinds import MODEL, SKILL, TOOL
from skillspec_otel.model.records import Fields
from skillspec_otel.model.times import format_time

_SKILL_FOLDERS = (".claude/skills", ".agents/skills", ".codex/skills")


class Draft(Struct, omit_defaults=True):
    """An item that has no run yet."""

    id: str
    at_ms: int
    kind: str
    subject: str
    version: str | None = None
    details: Fields = {}
    digest: str = ""
    """Of its tool and arguments. It stays in the user's private state."""

    def as_item(self, item_id: str, turn_id: str, boundary: Boundary) -> Fields:
        placed = {"item_id": item_id, "parent_id": turn_id, "kind": self.kind, "time": format_time(self.at_ms * 10**6)}
        return placed | boundary.describe(self.kind, self.subject, self.version) | self.details


def drafts_of_call(call: Call) -> list[Draft]:
    """The call, and each skill that it loaded."""
    # Codex has one tool both to search and to open a page.
    only_opens = call.tool == "webrun" and not any(name.endswith("_query") for name in call.arguments.names)
    tool = "webrun.open" if only_opens and call.arguments.names else call.tool
    classified = classify(tool, call.arguments)
    details = {
        "tool_class": classified.tool_class,
        "programs": classified.programs,
        "bookkeeping": classified.bookkeeping if classified.tool_class != "bookkeeping" else [],
        "call_outcome": call.outcome,
        "error_type": "tool_error" if call.outcome == "failed" else "",
        "duration_ms": call.end_ms - call.start_ms if call.end_ms and call.outcome != "denied" else None,
        "sub_agent": call.agent_id,
    }
    details = {name: value for name, value in details.items() if value or value == 0}
    drafts = [Draft(call.id, call.start_ms, TOOL, tool, None, details, f"{tool} {call.arguments.digest}")]
    skills = {call.arguments.skill: ""} if tool == "Skill" else classified.skills_read
    if call.outcome == "done":
        drafts += [
            skill_draft(f"{call.id}.{name}", call.start_ms, name, call.cwd, path) for name, path in skills.items()
        ]
    return drafts


def skill_draft(draft_id: str, at_ms: int, name: str, cwd: str, path: str = "") -> Draft:
    """Its version is a hash of its `SKILL.md`, if that can be found."""
    tops = (Path(cwd), *Path(cwd).parents, Path(os.path.expanduser("~")))
    usual = [top / folder / name / "SKILL.md" for top in tops for folder in _SKILL_FOLDERS]
    for file in [Path(cwd, os.path.expanduser(path))] if path else usual:
        with suppress(OSError, ValueError):
            if file.is_file():
                return Draft(draft_id, at_ms, SKILL, name, content_version(file.read_bytes()))
    return Draft(draft_id, at_ms, SKILL, name)


def model_draft(call: ModelCall) -> Draft:
    failure = {"error_type": "model_error"} if call.has_failed else {}
    return Draft(call.id, call.at_ms, MODEL, call.model, None, call.tokens | failure)
