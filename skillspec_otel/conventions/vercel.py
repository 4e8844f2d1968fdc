"""The Vercel AI SDK, up to version 6. Later versions write the GenAI conventions."""

from skillspec_otel.conventions.facts import AGENT, Facts, arguments_in, instructions_among, number_at, text_at
from skillspec_otel.model.kinds import MODEL, TOOL
from skillspec_otel.model.spans import Span


def kind_of(span: Span) -> str | None:
    operation = str(span.attributes.get("ai.operationId", ""))
    if operation.endswith((".doGenerate", ".doStream", ".doEmbed")):
        return MODEL
    return TOOL if operation == "ai.toolCall" else AGENT if operation.startswith("ai.") else None


def facts_of(span: Span, kind: str | None) -> Facts:
    attributes = span.attributes
    facts = Facts(
        agent=text_at(attributes, "ai.telemetry.functionId"),
        conversation=text_at(attributes, "ai.telemetry.metadata.sessionId"),
    )
    if kind == MODEL:
        facts.subject, facts.version = text_at(attributes, "ai.model.id"), text_at(attributes, "ai.response.model")
        facts.input_tokens = number_at(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens")
        facts.output_tokens = number_at(attributes, "ai.usage.outputTokens", "ai.usage.completionTokens")
        facts.cached_tokens = number_at(attributes, "ai.usage.cachedInputTokens")
        facts.instructions = instructions_among(attributes.get("ai.prompt.messages"))
    elif kind == TOOL:
        facts.subject, facts.call_id = text_at(attributes, "ai.toolCall.name"), text_at(attributes, "ai.toolCall.id")
        facts.arguments = arguments_in(attributes.get("ai.toolCall.args"))
    return facts
