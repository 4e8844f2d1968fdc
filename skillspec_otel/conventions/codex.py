"""Codex's own traces, whose spans are named after its functions. A tool call is an event on one of them."""

from skillspec_otel.conventions.facts import AGENT, PLUMBING, Attributes, Facts, is_false, text_at
from skillspec_otel.model.kinds import MODEL, TOOL
from skillspec_otel.model.spans import Span

_TURN = "session_task.turn"


def kind_of(span: Span) -> str | None:
    if span.name == "handle_responses":  # there is one for each event of a response, and only the last has usage
        return MODEL if "gen_ai.usage.input_tokens" in span.attributes else PLUMBING
    if result := _tool_result(span):
        return PLUMBING if result.get("tool_name") == "exec" else TOOL  # `exec` is the script that calls the tools
    return AGENT if span.name == _TURN else None


def facts_of(span: Span, kind: str | None) -> Facts:
    if span.name == _TURN:
        return Facts(
            agent="codex", model=text_at(span.attributes, "model"), conversation=text_at(span.attributes, "thread.id")
        )
    if not (result := _tool_result(span)):
        return Facts()
    namespace, tool = str(result.get("tool_namespace") or "functions"), str(result.get("tool_name"))
    # As its hooks name them.
    subject = (
        tool
        if namespace == "functions"
        else f"{namespace}__{tool}"
        if namespace.startswith("mcp__")
        else namespace + tool
    )
    return Facts(subject=subject, error_type="tool_error" if is_false(result.get("success")) else None)


def _tool_result(span: Span) -> Attributes | None:
    return next((e.attributes for e in span.events if e.attributes.get("event.name") == "codex.tool_result"), None)
