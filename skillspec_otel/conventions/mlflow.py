"""MLflow Tracing. Each of its attributes is JSON, so even a plain word has quotes."""

from skillspec_otel.conventions.facts import (
    AGENT,
    PLUMBING,
    Facts,
    arguments_in,
    instructions_among,
    number_at,
    object_in,
    parsed,
    text_at,
)
from skillspec_otel.model.kinds import MODEL, SERVICE, TOOL
from skillspec_otel.model.spans import Span

_TYPE = "mlflow.spanType"
_KINDS = {
    **dict.fromkeys(["AGENT", "CHAIN", "WORKFLOW"], AGENT),
    **dict.fromkeys(["LLM", "CHAT_MODEL", "EMBEDDING"], MODEL),
    "TOOL": TOOL,
    "RETRIEVER": SERVICE,
    **dict.fromkeys(["PARSER", "TASK"], PLUMBING),
}


def kind_of(span: Span) -> str | None:
    return _KINDS.get(str(span.attributes.get(_TYPE)).strip('"'))


def facts_of(span: Span, kind: str | None) -> Facts:
    if _TYPE not in span.attributes:
        return Facts()
    attributes = {name: parsed(value) for name, value in span.attributes.items()}
    inputs = attributes.get("mlflow.spanInputs")
    facts = Facts(
        agent=span.name if attributes[_TYPE] == "AGENT" else None, conversation=text_at(attributes, "session.id")
    )
    if kind == MODEL:
        usage = object_in(attributes.get("mlflow.chat.tokenUsage"))
        facts.subject = text_at(object_in(inputs), "model") or text_at(attributes, "model")
        facts.version = text_at(attributes, "mlflow.llm.model")
        facts.input_tokens, facts.output_tokens = number_at(usage, "input_tokens"), number_at(usage, "output_tokens")
        facts.cached_tokens = number_at(usage, "cache_read_input_tokens")
        facts.cost_usd = number_at(object_in(attributes.get("mlflow.llm.cost")), "total_cost")
        facts.instructions = instructions_among(object_in(inputs).get("messages"))
    elif kind == TOOL:
        facts.arguments = arguments_in(inputs)
    return facts
