"""Other instrumentation's spans while they are in flight, and when each can be made an item.

A call cannot be recorded as it ends if a span above it may yet turn out to be its agent, or the same call again. So it
waits with that span.
"""

from collections.abc import Iterator

from msgspec import field
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, SpanKind, StatusCode

from skillspec_otel.conventions import openinference
from skillspec_otel.conventions.facts import Facts
from skillspec_otel.conventions.items import Node
from skillspec_otel.model.spans import Span, SpanEvent
from skillspec_otel.recorder.blocks import Position
from skillspec_otel.recorder.recording import Recording


class Tracked(Node, kw_only=True, eq=False):
    live: ReadableSpan | None
    """None once it has ended, so that its content is not kept."""
    context: SpanContext
    position: Position
    """Where the harness's own code was when it began."""
    open_children: dict[int, Tracked] = field(default_factory=dict)
    waiting: list[Tracked] = field(default_factory=list)
    """Spans that have ended, and wait for this one."""
    may_get_a_kind: bool = False
    tools_as_steps: set[str] = field(default_factory=set)
    """Decorated tools that ran directly within it, before it had told its kind."""
    opened: Recording | None = None
    """The run that it stands for, if it opened one."""

    def above(self) -> Iterator[Tracked]:
        return (node for node in self.ancestors() if isinstance(node, Tracked))


def new_tracked(span: ReadableSpan, parent: Tracked | None, position: Position) -> Tracked:
    assert span.context is not None
    span_id, start_ns = f"{span.context.span_id:016x}", span.start_time or 0
    node = Tracked(span_id, span.name, start_ns, start_ns, Facts(), live=span, context=span.context, position=position)
    if parent and parent.position == position:  # otherwise one of the harness's own blocks began in between
        node.parent, parent.open_children[id(node)] = parent, node
    return node


def as_span(span: ReadableSpan) -> Span:
    events = [SpanEvent(event.name, event.timestamp, dict(event.attributes or {})) for event in span.events]
    read = Span(span.name, span.start_time or 0, span.end_time or 0, dict(span.attributes or {}), events)
    read.error = span.status.description or "" if span.status.status_code == StatusCode.ERROR else None
    return read


def note_who_may_get_a_kind(node: Tracked, ended: ReadableSpan) -> None:
    """OpenInference sets a span's kind only as it ends. So may any library that has made a span of a kind within it."""
    is_late = openinference.KIND in (ended.attributes or {})
    for above in node.above():
        if (live := above.live) and live.kind not in (SpanKind.SERVER, SpanKind.CONSUMER):
            above.may_get_a_kind |= is_late or live.instrumentation_scope == ended.instrumentation_scope


def is_undecided(node: Tracked) -> bool:
    return node.live is not None and node.may_get_a_kind and node.facts.kind is None


def span_to_wait_for(node: Tracked) -> Tracked | None:
    """Also a call beside it that began first, as ADK's model calls end after the tools that they asked for."""
    ancestors = list(node.above())
    earlier = (
        [each for each in ancestors[0].open_children.values() if each.start_ns < node.start_ns] if ancestors else []
    )
    candidates = (each for each in (*reversed(ancestors), *earlier) if each.live)
    return next((each for each in candidates if each.facts.is_call or is_undecided(each)), None)
