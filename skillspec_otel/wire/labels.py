"""What is on a span only for people and dashboards: names, kinds, error status, summaries and GenAI attributes."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from skillspec_otel.model.faults import Fault
from skillspec_otel.model.kinds import MODEL, PROMPT, TOOL
from skillspec_otel.model.records import DECISION, Fields, is_rsi_header
from skillspec_otel.model.scores import EVALUATION
from skillspec_otel.model.spans import Attributes, Span, SpanEvent
from skillspec_otel.model.times import LATEST_NS
from skillspec_otel.wire import keys
from skillspec_otel.wire.values import clip

_TOKEN_COUNTS = frozenset(source for sources in keys.GEN_AI_USAGE.values() for source in sources)
AGENT, CHAIN = "AGENT", "CHAIN"
"""OpenInference's kinds for a whole run, and for any step that has none of its own."""
# For each kind of item: OpenInference's kind, and the attribute that shows the item's subject.
_SHOWN_AS = {
    MODEL: ("LLM", "llm.model_name"),
    TOOL: ("TOOL", "tool.name"),
    PROMPT: ("PROMPT", keys.INPUT),
    EVALUATION: ("EVALUATOR", keys.INPUT),
}
_EXCEPTION = "exception"  # Phoenix keeps only the standard attributes of an event with this name


def records_on(span: Span) -> list[SpanEvent]:
    """The records on a span that we made, in either profile."""
    return span.events or [SpanEvent(span.name, span.start_ns, span.attributes)]


def label_events(span: Span, texts: list[bytes]) -> None:
    """Label a span whose events are decision events or ledger rows, given their texts."""
    names = {event.name for event in span.events}
    if max(map(len, names)) > keys.MAX_NAME_BYTES // 4 or _EXCEPTION in names:
        for event in span.events:
            event.name = f"skillspec.{_EXCEPTION}" if event.name == _EXCEPTION else clip(event.name)
    if b'_tokens"' in b"".join(texts):
        for event in span.events:
            if not _TOKEN_COUNTS.isdisjoint(event.attributes):
                _add_usage(span.attributes, event.attributes)


def label_event_span(span: Span) -> None:
    """Label a span that is itself one decision event or ledger row."""
    span.name = clip(span.attributes.get(keys.EVENT) or "unknown")
    _add_usage(span.attributes, span.attributes)


def label_item_span(span: Span, fields: Fields) -> None:
    attributes = span.attributes
    kind = attributes.get(keys.KIND)
    attributes[keys.SPAN_KIND], subject_key = _SHOWN_AS.get(kind or "", (CHAIN, keys.INPUT))
    if subject := attributes.get(keys.SUBJECT_ID) or attributes.get(keys.EVALUATION_NAME):
        attributes[subject_key] = subject
    if kind == EVALUATION:
        span.name = keys.EVALUATION_SPAN
        if keys.EVALUATION_NAME in attributes:
            attributes[keys.GEN_AI_EVALUATION_NAME] = attributes[keys.EVALUATION_NAME]
        if keys.EVALUATION_VALUE in attributes:
            attributes[keys.GEN_AI_EVALUATION_VALUE] = attributes[keys.EVALUATION_VALUE]
            attributes[keys.OUTPUT] = str(attributes[keys.EVALUATION_VALUE])
    else:
        span.name = clip(kind) if kind else keys.RSI_HEADER_SPAN if is_rsi_header(fields) else "unknown"
    duration_ms = attributes.get(keys.DURATION_MS)
    if duration_ms and 0 < duration_ms < (LATEST_NS - span.start_ns) / 1e6:
        span.end_ns += int(duration_ms * 1e6)
    if type(error_type := fields.get("error_type")) is str:
        span.error = clip(error_type)


def mark_faults(spans: list[Span], faults: list[Fault]) -> None:
    """On the rows among these spans that show them, and on those rows' spans."""
    by_position = {fault.position: fault for fault in faults}
    for span in (span for span in spans if span.name != keys.PART_SPAN):
        own = []
        for record in records_on(span):
            if fault := by_position.get(record.attributes[keys.SEQ]):
                record.attributes[keys.FAULT] = fault.kind
                own.append(fault)
        mark_span(span, own)


def mark_span(span: Span, faults: list[Fault]) -> None:
    if faults:
        span.attributes[keys.FAULT] = next((f.kind for f in faults if f.kind == "violation"), faults[0].kind)
        span.error = error_message(faults)


def error_message(faults: list[Fault]) -> str:
    return clip(", ".join(dict.fromkeys(f"{fault.kind} {fault.name}".strip() for fault in faults)))


def decision_summary(spans: Iterable[Span]) -> Attributes:
    """What the run's own span says of its decision."""
    summary: Attributes = {}
    for span in spans:
        if span.attributes.get(keys.STREAM) != DECISION:
            continue
        summary |= {key: span.attributes[key] for key in (keys.SKILL_ID, keys.FINGERPRINT) if key in span.attributes}
        for event in records_on(span):
            if keys.TASK in event.attributes:
                summary[keys.INPUT] = event.attributes[keys.TASK]
            if event.name in ("route_selected", "outcome_recorded"):
                summary.pop(keys.RULE_ID, None)
                outcome = (keys.ROUTE, keys.ROUTE_BASIS, keys.RULE_ID, keys.MATCHED_RULES)
                summary |= {key: event.attributes[key] for key in outcome if key in event.attributes}
    return summary | ({keys.OUTPUT: summary[keys.ROUTE]} if keys.ROUTE in summary else {})


def copy_of_resource(resource: Attributes) -> Attributes:
    """For a seal. Phoenix drops the resource itself, and filters need it."""
    text = msgspec.json.encode(resource)
    return {keys.RESOURCE: text.decode()} if resource and len(text) <= keys.MAX_VALUE_BYTES else {}


def resource_copied_to(span: Span) -> Attributes:
    with suppress(ValueError, TypeError, RecursionError):
        return msgspec.json.decode(span.attributes[keys.RESOURCE], type=Attributes)
    return {}


def phase_span_name(phase: str) -> str:
    return clip(f"{keys.PHASE_SPAN} {phase}")


def _add_usage(totals: Attributes, row: Attributes) -> None:
    for name, sources in keys.GEN_AI_USAGE.items():
        if (tokens := next((row[source] for source in sources if source in row), None)) is not None:
            totals[name] = totals.get(name, 0) + tokens
