"""A span processor that records an RSI item for each span of a harness that is already instrumented."""

from __future__ import annotations

import threading

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace import Span as LiveSpan
from opentelemetry.trace import NonRecordingSpan, StatusCode

from skillspec_otel.conventions.items import AGENT, items_by_convention, kind_of
from skillspec_otel.model.seal import LOST_ITEM
from skillspec_otel.model.spans import SCOPE_NAME, Span, SpanEvent
from skillspec_otel.recorder.blocks import Position, position_finders, position_in_context
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.recording import Recording, Settings
from skillspec_otel.wire import keys

_MOST_OPEN_SPANS = 100_000  # a host that never ends its spans must not fill memory through us


class _Node:
    """A span in flight. Its attributes are read late, because some libraries set them after it starts."""

    def __init__(self, span: LiveSpan, parent: _Node | None, position: Position) -> None:
        self.span = span
        self.parent = parent
        self.position = position
        self.opened: Recording | None = None
        self.id = f"{span.get_span_context().span_id:016x}"


class ItemProcessor(SpanProcessor):
    """Ended spans are read-only, so each item is a twin span under its original. Twins repeat no token counts."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._boundary = settings.boundary
        self._nodes: dict[int, _Node] = {}
        self._opening = threading.RLock()
        position_finders.append(self._position_at_current_span)

    def on_start(self, span: LiveSpan, parent_context: Context | None = None) -> None:
        if _is_others(span):
            parent = self._nodes.get(span.parent.span_id) if span.parent else None
            if len(self._nodes) >= _MOST_OPEN_SPANS:
                self._nodes.pop(next(iter(self._nodes)), None)
            self._nodes[span.get_span_context().span_id] = _Node(span, parent, position_in_context())

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context or not (node := self._nodes.pop(span.context.span_id, None)):
            return
        recording = None
        try:
            if recording := self._recording_of(node):
                self._record(recording, node, span)
        except Exception as error:
            if recording:
                recording.fail(error, LOST_ITEM)
            elif self._settings.strict:
                raise
            else:
                warn(describe(error))
        finally:
            if node.opened:
                _end(node.opened)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

    def shutdown(self) -> None:
        if self._position_at_current_span in position_finders:
            position_finders.remove(self._position_at_current_span)

    def _kind(self, node: _Node) -> str | None:
        return kind_of(node.span.name, node.span.attributes or {}, self._boundary)

    def _recording_of(self, node: _Node) -> Recording | None:
        """The run that the span is in. If there is none, its topmost agent span opens one."""
        top_agent = None
        above: _Node | None = node
        while above:
            if recording := above.position.recording or above.opened:
                return recording
            if self._kind(above) == AGENT:
                top_agent = above
            above = above.parent
        if not top_agent:
            return None
        with self._opening:
            if not top_agent.opened:
                recording = Recording(self._settings, f"run-{(top_agent.span.start_time or 0) // 10**6}-{top_agent.id}")
                recording.begin(top_agent.span)
                top_agent.opened = recording
        return top_agent.opened

    def _parent_id(self, node: _Node) -> str | None:
        """The nearest span above that we recognise, unless one of the run's own blocks began since that one."""
        above = node.parent
        while above and above.position == node.position:
            if self._kind(above):
                return above.id
            above = above.parent
        return node.position.item_id

    def _record(self, recording: Recording, node: _Node, ended: ReadableSpan) -> None:
        attributes = dict(ended.attributes or {})
        if any(key.startswith(keys.RSI_PREFIX) for key in attributes):
            return  # it is an item already
        events = [SpanEvent(event.name, event.timestamp, dict(event.attributes or {})) for event in ended.events]
        span = Span(ended.name, ended.start_time or 0, ended.end_time or 0, attributes, events, span_id=node.id)
        span.error = "" if ended.status.status_code == StatusCode.ERROR else None
        live, parent_id = recording.for_items(), self._parent_id(node)
        first_fields = {"item_id": None, "parent_id": parent_id} if parent_id else {}  # the item gives its own id
        context = node.span.get_span_context()
        is_in_runs_trace = context.trace_id == live.root.get_span_context().trace_id
        for item in items_by_convention(span, self._boundary, live.encoder.masker):
            recording.add_item(first_fields | item, parent=NonRecordingSpan(context) if is_in_runs_trace else live.root)

    def _position_at_current_span(self) -> Position | None:
        node = self._nodes.get(trace.get_current_span().get_span_context().span_id)
        try:
            recording = self._recording_of(node) if node else None
        except Exception as error:
            warn(describe(error))
            return None
        if not node or not recording:
            return None
        return Position(recording, node.id if self._kind(node) else self._parent_id(node))


def _end(recording: Recording) -> None:
    try:
        recording.end(None)
    except Exception as error:
        recording.fail(error)


def _is_others(span: ReadableSpan) -> bool:
    return span.instrumentation_scope is None or span.instrumentation_scope.name != SCOPE_NAME
