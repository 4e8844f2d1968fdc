"""OpenTelemetry's GenAI conventions, as pydantic-ai, Strands, Google ADK and the OpenAI instrumentation write them."""

from skillspec_otel.conventions.facts import (
    AGENT,
    PLUMBING,
    Facts,
    Score,
    arguments_in,
    instructions_among,
    number_at,
    plain_text,
    text_at,
)
from skillspec_otel.model.kinds import CASE, MODEL, SERVICE, SKILL, TOOL
from skillspec_otel.model.spans import Span

_KINDS = {
    **dict.fromkeys(["invoke_agent", "invoke_workflow", "agent_call"], AGENT),
    **dict.fromkeys(["chat", "generate_content", "text_completion", "embeddings", "llm_call", "call_llm"], MODEL),
    **dict.fromkeys(["execute_tool", "tool_call"], TOOL),
    "retrieval": SERVICE,
    **dict.fromkeys(["create_agent", "execute_task", "execute_event_loop_cycle", "schedule_tool_calls"], PLUMBING),
}
_USAGE = "gen_ai.usage."


def kind_of(span: Span) -> str | None:
    attributes = span.attributes
    kind = _KINDS.get(str(attributes.get("gen_ai.operation.name")).lower())
    if kind == TOOL and attributes.get("gen_ai.tool.name") == "(merged tools)":  # ADK's sum of parallel calls
        return PLUMBING
    if kind == TOOL and "gen_ai.skill.name" in attributes and "gen_ai.skill.resource.name" not in attributes:
        return SKILL
    return kind or (CASE if text_at(attributes, "test.case.name", "case_name") else None)


def facts_of(span: Span, kind: str | None) -> Facts:
    attributes = span.attributes
    facts = Facts(
        agent=text_at(attributes, "gen_ai.agent.name"),
        model=text_at(attributes, "gen_ai.request.model") if kind == AGENT else None,
        conversation=text_at(attributes, "gen_ai.conversation.id", "session.id"),
        scores=_scores(span),
    )
    if kind == MODEL:
        _add_model(facts, span)
    elif kind in (TOOL, SKILL):
        _add_tool(facts, span, kind)
    elif kind in (SERVICE, CASE):
        facts.subject = text_at(attributes, "test.case.name", "case_name", "gen_ai.data_source.id", "server.address")
    return facts


def _add_model(facts: Facts, span: Span) -> None:
    attributes = span.attributes
    facts.subject, facts.version = (text_at(attributes, f"gen_ai.{side}.model") for side in ("request", "response"))
    facts.call_id = text_at(attributes, "gen_ai.response.id")
    facts.input_tokens = number_at(attributes, _USAGE + "input_tokens", _USAGE + "prompt_tokens")
    facts.output_tokens = number_at(attributes, _USAGE + "output_tokens", _USAGE + "completion_tokens")
    facts.cached_tokens = number_at(attributes, _USAGE + "cache_read.input_tokens", _USAGE + "cache_read_input_tokens")
    facts.cost_usd = number_at(attributes, _USAGE + "cost", "operation.cost")
    if attributes.get("gen_ai.operation.name") != "llm_call":  # Gemini CLI puts a request's id in the prompt's name
        facts.prompt_name = text_at(attributes, "gen_ai.prompt.name")
    facts.prompt_version = text_at(attributes, "gen_ai.prompt.version")
    holders = [attributes, *(event.attributes for event in span.events)]
    facts.instructions = (
        next(filter(None, (plain_text(each.get("gen_ai.system_instructions")) for each in holders)), None)
        or next(filter(None, (instructions_among(each.get("gen_ai.input.messages")) for each in holders)), None)
        or plain_text([event.attributes for event in span.events if event.name == "gen_ai.system.message"])
        or None
    )


def _add_tool(facts: Facts, span: Span, kind: str) -> None:
    attributes = span.attributes
    facts.subject = text_at(attributes, "gen_ai.skill.name" if kind == SKILL else "gen_ai.tool.name")
    facts.version = text_at(attributes, "gen_ai.skill.version") if kind == SKILL else None
    facts.call_id = text_at(attributes, "gen_ai.tool.call.id")
    on_event = next(
        (event.attributes.get("content") for event in span.events if event.name == "gen_ai.tool.message"), None
    )
    in_adk = attributes.get("gcp.vertex.agent.tool_call_args")
    # ADK writes {} when it is told to keep content out of spans.
    facts.arguments = arguments_in(
        attributes.get("gen_ai.tool.call.arguments") or on_event or (in_adk != "{}" and in_adk) or None
    )
    if attributes.get("gen_ai.tool.status") == "error":
        facts.error_type = "tool_error"


def _scores(span: Span) -> tuple[Score, ...]:
    return tuple(
        Score(name, number_at(each, "gen_ai.evaluation.score.value"), text_at(each, "gen_ai.evaluation.score.label"))
        for each in (span.attributes, *(event.attributes for event in span.events))
        if (name := text_at(each, "gen_ai.evaluation.name"))
    )
