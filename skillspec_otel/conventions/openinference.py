"""OpenInference, which Phoenix's instrumentations write."""

from skillspec_otel.conventions.facts import (
    AGENT,
    Attributes,
    Facts,
    Score,
    arguments_in,
    instructions_in_flat,
    number_at,
    object_in,
    plain_text,
    text_at,
)
from skillspec_otel.model.kinds import MODEL, PROMPT, SERVICE, TOOL
from skillspec_otel.model.spans import Span

KIND = "openinference.span.kind"
_KINDS = {
    **dict.fromkeys(["agent", "chain"], AGENT),
    **dict.fromkeys(["llm", "embedding"], MODEL),
    "tool": TOOL,
    "prompt": PROMPT,
    "retriever": SERVICE,
}


def kind_of(span: Span) -> str | None:
    return _KINDS.get(str(span.attributes.get(KIND)).lower())


def facts_of(span: Span, kind: str | None) -> Facts:
    attributes = span.attributes
    agent = text_at(attributes, "agent.name", "metadata.lc_agent_name")  # as Phoenix flattens it
    agent = agent or text_at(object_in(attributes.get("metadata")), "lc_agent_name")
    is_agent = str(attributes.get(KIND)).lower() == "agent"
    facts = Facts(agent=agent or (span.name if is_agent else None), scores=_scores(attributes))
    if is_agent:
        facts.speaks_for_its_run = "graph.node.id" in attributes  # as in the OpenAI Agents SDK
    elif kind == MODEL:
        facts.subject = text_at(object_in(attributes.get("llm.invocation_parameters")), "model", "model_name")
        facts.version = text_at(attributes, "llm.model_name", "embedding.model_name")
        facts.input_tokens = number_at(attributes, "llm.token_count.prompt")
        facts.output_tokens = number_at(attributes, "llm.token_count.completion")
        facts.cached_tokens = number_at(attributes, "llm.token_count.prompt_details.cache_read")
        facts.cost_usd = number_at(attributes, "llm.cost.total")
        facts.prompt_name = text_at(attributes, "prompt.id")
        facts.prompt_version = text_at(attributes, "llm.prompt_template.version")
        template = plain_text(attributes.get("llm.prompt_template.template"))
        facts.instructions = template or instructions_in_flat(attributes, "llm.input_messages.{}.message.role")
    elif kind == TOOL:
        facts.subject, facts.call_id = text_at(attributes, "tool.name"), text_at(attributes, "tool.id")
        facts.arguments = arguments_in(attributes.get("input.value"))
    elif kind == PROMPT:
        facts.subject = text_at(attributes, "prompt.id")
        facts.version = text_at(attributes, "llm.prompt_template.version")
    return facts


def _scores(attributes: Attributes) -> tuple[Score, ...]:
    named = (key for key in attributes if key.startswith("evaluations.") and key.endswith(".evaluation.name"))
    return tuple(
        Score(
            str(attributes[f"{start}name"]),
            number_at(attributes, f"{start}score"),
            text_at(attributes, f"{start}label"),
        )
        for start in sorted(key.removesuffix("name") for key in named)
    )
