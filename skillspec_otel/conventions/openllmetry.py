"""OpenLLMetry. Its newer releases also write the GenAI conventions, which then fill in the rest."""

from skillspec_otel.conventions.facts import (
    AGENT,
    PLUMBING,
    Facts,
    arguments_in,
    instructions_in_flat,
    object_in,
    text_at,
)
from skillspec_otel.model.kinds import MODEL, TOOL
from skillspec_otel.model.spans import Span

_KINDS = {"workflow": AGENT, "agent": AGENT, "tool": TOOL, "task": PLUMBING}


def kind_of(span: Span) -> str | None:
    if span.attributes.get("llm.request.type") in ("chat", "completion", "embedding"):
        return MODEL
    return _KINDS.get(str(span.attributes.get("traceloop.span.kind")).lower())


def facts_of(span: Span, kind: str | None) -> Facts:
    attributes, association = span.attributes, "traceloop.association.properties."
    entity = text_at(attributes, "traceloop.entity.name")
    facts = Facts(
        agent=entity
        if attributes.get("traceloop.span.kind") == "agent"
        else text_at(attributes, association + "lc_agent_name"),
        conversation=text_at(attributes, association + "session_id", association + "thread_id"),
    )
    if kind == MODEL:
        facts.prompt_name = text_at(attributes, "traceloop.prompt.key")
        facts.prompt_version = text_at(attributes, "traceloop.prompt.version")
        facts.instructions = instructions_in_flat(attributes, "gen_ai.prompt.{}.role")
    elif kind == TOOL:
        facts.subject, facts.version = entity, text_at(attributes, "traceloop.entity.version")
        given = attributes.get("traceloop.entity.input")
        # For LangChain it wraps the arguments in the ids of the call and the step, which are never the same twice.
        facts.arguments = arguments_in(object_in(given).get("input_str", given))
    return facts
