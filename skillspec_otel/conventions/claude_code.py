"""Claude Code's own traces. A tool's span says nothing of how the call went; its two children do."""

from skillspec_otel.conventions.facts import AGENT, PART, PLUMBING, Facts, is_false, number_at, text_at
from skillspec_otel.model.kinds import MODEL, SKILL, TOOL
from skillspec_otel.model.spans import Span

_KINDS = {
    "claude_code.interaction": AGENT,
    "claude_code.llm_request": MODEL,
    "claude_code.tool": TOOL,
    "claude_code.tool.execution": PART,
    "claude_code.tool.blocked_on_user": PART,
    "claude_code.hook": PLUMBING,
}


def kind_of(span: Span) -> str | None:
    kind = _KINDS.get(span.name)
    return SKILL if kind == TOOL and span.attributes.get("tool_name") == "Skill" else kind


def facts_of(span: Span, kind: str | None) -> Facts:
    if span.name not in _KINDS:
        return Facts()
    attributes = span.attributes
    facts = Facts(
        agent="claude-code" if kind == AGENT else None, was_denied=attributes.get("decision") == "reject" or None
    )
    if is_false(attributes.get("success")):
        facts.error_type = text_at(attributes, "error_class") or ("model_error" if kind == MODEL else "tool_error")
    if kind == MODEL:
        facts.subject, facts.cost_usd = text_at(attributes, "model"), number_at(attributes, "cost_usd")
        facts.output_tokens = number_at(attributes, "output_tokens")
        facts.cached_tokens = number_at(attributes, "cache_read_tokens")
        if (fresh := number_at(attributes, "input_tokens")) is not None:  # other conventions count the cached in
            facts.input_tokens = (
                fresh + (facts.cached_tokens or 0) + (number_at(attributes, "cache_creation_tokens") or 0)
            )
    elif kind in (TOOL, SKILL):
        facts.subject = text_at(attributes, "skill_name", "tool_name")
        facts.arguments = text_at(attributes, "full_command")
    return facts
