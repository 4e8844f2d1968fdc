"""RSI items for other instrumentation's spans: the GenAI conventions, OpenInference, OpenLLMetry and coding agents.

A span tells its kind and subject. Its label only ever comes from the boundary.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import isfinite
from typing import Any

from skillspec_otel.conventions.boundary import Boundary, content_version
from skillspec_otel.model.records import Fields
from skillspec_otel.model.scores import EVALUATION, SCORE
from skillspec_otel.model.spans import Span
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS, format_time
from skillspec_otel.wire import keys
from skillspec_otel.wire.masking import Masker

AGENT = "agent"
"""A mixed parent, which gets no item."""
_MODEL, _TOOL, _SKILL, _PROMPT = "model.invoke", "tool.call", "skill.load", "prompt.apply"
_SERVICE, _CASE = "service.response", "evaluation.case"

_KINDS_BY_ATTRIBUTE = {
    "gen_ai.operation.name": {
        **dict.fromkeys(["invoke_agent", "invoke_workflow", "agent_call"], AGENT),
        **dict.fromkeys(["chat", "generate_content", "text_completion", "embeddings", "llm_call"], _MODEL),
        **dict.fromkeys(["execute_tool", "tool_call"], _TOOL),
        "retrieval": _SERVICE,
    },
    "openinference.span.kind": {
        **dict.fromkeys(["agent", "chain"], AGENT),
        **dict.fromkeys(["llm", "embedding"], _MODEL),
        "tool": _TOOL,
        "prompt": _PROMPT,
        "retriever": _SERVICE,
    },
    "traceloop.span.kind": {"workflow": AGENT, "agent": AGENT, "tool": _TOOL},
    "llm.request.type": dict.fromkeys(["chat", "completion", "embedding"], _MODEL),
}
_KINDS_BY_NAME = {
    "claude_code.interaction": AGENT,
    "claude_code.llm_request": _MODEL,
    "claude_code.tool": _TOOL,
    "session_task.turn": AGENT,
}
_SKILL_TOOLS = ("Skill", "activate_skill", "load_skill")

# The attributes that give each kind's subject, and those that give its version. The first that is there wins.
_SUBJECTS = {
    _MODEL: ("gen_ai.request.model", "llm.model_name", "embedding.model_name", "model", "gen_ai.response.model"),
    _TOOL: ("gen_ai.tool.name", "tool.name", "tool_name", "traceloop.entity.name"),
    _SKILL: ("gen_ai.skill.name", "skill_name", "skill_id"),
    _PROMPT: ("gen_ai.prompt.name", "prompt.id", "traceloop.prompt.key"),
    _SERVICE: ("gen_ai.data_source.id", "server.address"),
    _CASE: ("test.case.name", "case_name"),
}
_VERSIONS = {
    _MODEL: ("gen_ai.response.model",),
    _TOOL: ("traceloop.entity.version",),
    _SKILL: ("gen_ai.skill.version", "spec_fingerprint"),
    _PROMPT: ("gen_ai.prompt.version", "llm.prompt_template.version", "traceloop.prompt.version"),
}
_MESSAGE_ROLE = re.compile(r"((?:llm\.input_messages\.\d+\.message|gen_ai\.prompt\.\d+)\.)role")
_SCORE_NAME = re.compile(r"(evaluations\.\d+\.evaluation\.)name")
_INSTRUCTING_ROLES = ("system", "developer")

Attributes = Mapping[str, Any]


def kind_of(name: str, attributes: Attributes, boundary: Boundary) -> str | None:
    kind = boundary.kind_of(name) or _KINDS_BY_NAME.get(name)
    for attribute, kinds in _KINDS_BY_ATTRIBUTE.items():
        if not kind and attribute in attributes:
            kind = kinds.get(str(attributes[attribute]).lower())
    if kind == _TOOL:
        names_skill = "gen_ai.skill.name" in attributes and "gen_ai.skill.resource.name" not in attributes
        return _SKILL if names_skill or _first(attributes, _SUBJECTS[_TOOL]) in _SKILL_TOOLS else _TOOL
    if not kind and name == "handle_responses" and "gen_ai.usage.input_tokens" in attributes:
        return _MODEL
    return kind or (_CASE if _first(attributes, _SUBJECTS[_CASE]) else None)


def items_by_convention(span: Span, boundary: Boundary, masker: Masker) -> list[Fields]:
    """The span's own item, if any, then its prompt and scores. Its own has no `parent_id`: the caller knows that."""
    attributes, items = span.attributes, []
    kind = kind_of(span.name, attributes, boundary)
    time = {"time": format_time(span.start_ns)} if EARLIEST_NS <= span.start_ns < LATEST_NS else {}
    if kind and kind not in (AGENT, EVALUATION):
        subject = _first(attributes, _SUBJECTS.get(kind, ())) or _first(attributes, _SUBJECTS[_TOOL]) or span.name
        described = boundary.describe(kind, subject, _first(attributes, _VERSIONS.get(kind, ())))
        item = {"item_id": span.span_id, "kind": kind, "name": span.name, **time, **described}
        item["duration_ms"] = round(max(span.end_ns - span.start_ns, 0) / 1e6, 3)
        items.append(
            item | ({"error_type": str(attributes.get("error.type", "error"))} if span.error is not None else {})
        )
    under = {"parent_id": span.span_id} if kind else {}
    if kind == _MODEL and (prompt := _prompt(span, masker)):
        described = boundary.describe(_PROMPT, *prompt)
        items.append({"item_id": f"{span.span_id}.prompt", **under, "kind": _PROMPT, **time, **described})
    for index, (name, value) in enumerate(_scores(span)):
        scored = {"name": name, "value": value, **boundary.evaluations.get(name, {})}
        items.append({"item_id": f"{span.span_id}.score{index}", **under, "kind": EVALUATION, **time, SCORE: scored})
    return items


def _first(attributes: Attributes, names: tuple[str, ...]) -> str | None:
    return next((str(attributes[name]) for name in names if attributes.get(name) not in (None, "")), None)


def _prompt(span: Span, masker: Masker) -> tuple[str, str | None] | None:
    """The subject and version of a model call's instructions. Their text goes nowhere."""
    # Gemini CLI puts an id of the request where the prompt's name belongs.
    is_gemini_cli = span.attributes.get("gen_ai.operation.name") == "llm_call"
    name = None if is_gemini_cli else _first(span.attributes, _SUBJECTS[_PROMPT])
    if text := "\n".join(_instructions(span)):
        return name or "instructions", content_version(masker.text(text).encode(errors="replace"))
    return (name, _first(span.attributes, _VERSIONS[_PROMPT])) if name else None


def _instructions(span: Span) -> Iterator[str]:
    attributes = span.attributes
    if whole := attributes.get("gen_ai.system_instructions") or attributes.get("llm.prompt_template.template"):
        yield _as_text(whole)
        return
    if isinstance(messages := _parsed(attributes.get("gen_ai.input.messages")), list | tuple):
        for message in messages:
            if isinstance(message, Mapping) and message.get("role") in _INSTRUCTING_ROLES:
                yield _as_text(message.get("parts") or message.get("content"))
    for key in sorted(key for key in attributes if key.endswith(".role")):
        if (found := _MESSAGE_ROLE.fullmatch(key)) and attributes[key] in _INSTRUCTING_ROLES:
            yield from (str(attributes[k]) for k in sorted(attributes) if k.startswith(f"{found[1]}content"))
    yield from (
        str(event.attributes.get("content", "")) for event in span.events if event.name == "gen_ai.system.message"
    )


def _parsed(value: Any) -> Any:
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value


def _as_text(value: Any) -> str:
    """The same text whether a backend kept the structure or made JSON of it."""
    value = _parsed(value)
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def _scores(span: Span) -> Iterator[tuple[str, float]]:
    holders = [span.attributes, *(event.attributes for event in span.events if event.name == keys.EVALUATION_SPAN)]
    found = [(each.get(keys.GEN_AI_EVALUATION_NAME), each.get(keys.GEN_AI_EVALUATION_VALUE)) for each in holders]
    for key in sorted(key for key in span.attributes if key.startswith("evaluations.")):
        if named := _SCORE_NAME.fullmatch(key):
            found.append((span.attributes[key], span.attributes.get(f"{named[1]}score")))
    for name, value in found:
        with suppress(TypeError, ValueError):
            if name and isfinite(number := float(value)):  # type: ignore[arg-type]
                yield str(name), number
