"""What is on a span only for people and dashboards: names, error status, summaries and GenAI attributes."""

from __future__ import annotations

from collections.abc import Iterable

from skillspec_otel.model.records import BAD_NEWS, DECISION, Fields, is_rsi_header
from skillspec_otel.model.spans import Attributes, Span, SpanEvent
from skillspec_otel.model.times import LATEST_NS
from skillspec_otel.wire import keys
from skillspec_otel.wire.values import clip

_TOKEN_COUNTS = frozenset(source for sources in keys.GEN_AI_USAGE.values() for source in sources)


def records_on(span: Span) -> list[SpanEvent]:
    """The records on a span that we made, in either profile."""
    return span.events or [SpanEvent(span.name, span.start_ns, span.attributes)]


def label_events(span: Span, texts: list[bytes]) -> None:
    """Label a span whose events are decision events or ledger rows, given their texts."""
    names = {event.name for event in span.events}
    if max(map(len, names)) > keys.MAX_NAME_BYTES // 4:
        for event in span.events:
            event.name = clip(event.name)
    span.error = bad_news(names)
    if b'_tokens"' in b"".join(texts):
        for event in span.events:
            if not _TOKEN_COUNTS.isdisjoint(event.attributes):
                _add_usage(span.attributes, event.attributes)


def label_event_span(span: Span) -> None:
    """Label a span that is itself one decision event or ledger row."""
    span.name = clip(span.attributes.get(keys.EVENT) or "unknown")
    span.error = bad_news([span.name])
    _add_usage(span.attributes, span.attributes)


def label_item_span(span: Span, fields: Fields) -> None:
    attributes = span.attributes
    kind = attributes.get(keys.KIND)
    if kind == "evaluation":
        span.name = keys.EVALUATION_SPAN
        if keys.EVALUATION_NAME in attributes:
            attributes[keys.GEN_AI_EVALUATION_NAME] = attributes[keys.EVALUATION_NAME]
        if keys.EVALUATION_VALUE in attributes:
            attributes[keys.GEN_AI_EVALUATION_VALUE] = attributes[keys.EVALUATION_VALUE]
    else:
        span.name = clip(kind) if kind else keys.RSI_HEADER_SPAN if is_rsi_header(fields) else "unknown"
    duration_ms = attributes.get(keys.DURATION_MS)
    if duration_ms and 0 < duration_ms < (LATEST_NS - span.start_ns) / 1e6:
        span.end_ns += int(duration_ms * 1e6)
    if type(error_type := fields.get("error_type")) is str:
        span.error = clip(error_type)


def bad_news(event_names: Iterable[object]) -> str | None:
    return ", ".join(sorted(BAD_NEWS.intersection(event_names))) or None


def decision_summary(spans: Iterable[Span]) -> Attributes:
    """What the run's own span says of its decision."""
    summary: Attributes = {}
    for span in spans:
        if span.attributes.get(keys.STREAM) != DECISION:
            continue
        summary |= {key: span.attributes[key] for key in (keys.SKILL_ID, keys.FINGERPRINT) if key in span.attributes}
        for event in records_on(span):
            if event.name in ("route_selected", "outcome_recorded"):
                summary.pop(keys.RULE_ID, None)
                outcome = (keys.ROUTE, keys.ROUTE_BASIS, keys.RULE_ID, keys.MATCHED_RULES)
                summary |= {key: event.attributes[key] for key in outcome if key in event.attributes}
    return summary


def phase_span_name(phase: str) -> str:
    return clip(f"{keys.PHASE_SPAN} {phase}")


def _add_usage(totals: Attributes, row: Attributes) -> None:
    for name, sources in keys.GEN_AI_USAGE.items():
        if (tokens := next((row[source] for source in sources if source in row), None)) is not None:
            totals[name] = totals.get(name, 0) + tokens
