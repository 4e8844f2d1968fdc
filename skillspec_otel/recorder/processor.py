"""A span processor that records an RSI item for each call of a harness that is already instrumented."""

import threading
from collections.abc import Callable
from functools import partial
from typing import cast

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace import Span as LiveSpan
from opentelemetry.trace import NonRecordingSpan, SpanContext

from skillspec_otel.conventions import declared
from skillspec_otel.conventions.facts import AGENT, looks_like_an_agents
from skillspec_otel.conventions.items import ItemMaker, crash_item, fold_layers, header_of_run, in_order
from skillspec_otel.conventions.reading import facts_of, kind_of
from skillspec_otel.model.kinds import TOOL
from skillspec_otel.model.records import Fields
from skillspec_otel.model.seal import LOST_ITEM
from skillspec_otel.model.spans import SCOPE_NAME
from skillspec_otel.recorder.blocks import Position, position_finders, position_in_context
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.open_spans import (
    Tracked,
    as_span,
    is_undecided,
    new_tracked,
    note_who_may_get_a_kind,
    span_to_wait_for,
)
from skillspec_otel.recorder.recording import Recording, Settings
from skillspec_otel.recorder.reentry import TurnTaker, record_turns
from skillspec_otel.recorder.run import Run
from skillspec_otel.system.forks import at_fork
from skillspec_otel.wire.text_masking import TextMasker

_MOST_OPEN_SPANS = 100_000  # a host that never ends its spans must not fill memory through us
_MOST_ENDED_SPANS = 2000  # a child may begin, or a score may come, after its span has ended


class ItemProcessor(SpanProcessor):
    """Ended spans are read-only, so each item is a twin span under its original."""

    def __init__(self, settings: Settings) -> None:
        self.on_run: Callable[[Run], object] | None = None
        self._settings = settings
        self._mask = TextMasker(settings.policy).masked
        self._open: dict[int, Tracked] = {}
        self._ended: dict[int, Tracked] = {}
        self._waited_for: dict[int, Tracked] = {}
        self._lock, self._turns = threading.RLock(), TurnTaker()
        position_finders.append(self._position_at_current_span)
        at_fork(in_child=self._start_afresh)

    def on_start(self, span: LiveSpan, parent_context: Context | None = None) -> None:
        is_ours = span.instrumentation_scope is not None and span.instrumentation_scope.name == SCOPE_NAME
        if not is_ours and span.get_span_context().span_id not in self._open:  # it may have been added twice
            if len(self._open) >= _MOST_OPEN_SPANS:
                self._open.pop(next(iter(self._open)), None)
            parent = self._find(span.parent)
            self._open[span.get_span_context().span_id] = new_tracked(span, parent, position_in_context())

    def on_end(self, span: ReadableSpan) -> None:
        if span.context and (node := self._open.get(span.context.span_id)):
            self._in_turn(node, partial(self._take_ended, node, span))

    def release(self, recording: Recording | None = None) -> None:
        """Record what waits, in this run or in all. Only a call whose run is still in doubt goes on waiting."""
        for node in list(self._waited_for.values()):
            is_in_doubt = not node.position.recording and any(map(is_undecided, (node, *node.above())))
            if not is_in_doubt and recording in (None, node.position.recording):
                self._in_turn(node, partial(self._record_waiting, node))

    def needs_a_step(self, kind: str, subject: str) -> bool:
        """Whether a decorator must record this call. It need not if the current span is of this very call.

        A span that has not told its kind may yet prove to be that. Then the step stands for it.
        """
        node = self._open.get(trace.get_current_span().get_span_context().span_id)
        if not node or not node.live:
            return True
        facts = facts_of(as_span(node.live), self._settings.boundary, self._mask)
        if facts.kind is None and kind == TOOL:
            node.tools_as_steps.add(subject)
        return (facts.kind, facts.subject) != (kind, subject)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        self.release()
        return True

    def shutdown(self) -> None:
        if self._position_at_current_span in position_finders:
            position_finders.remove(self._position_at_current_span)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a thread that only the parent has may hold the old one

    def _find(self, span: SpanContext | None) -> Tracked | None:
        return (self._open.get(span.span_id) or self._ended.get(span.span_id)) if span else None

    def _in_turn(self, node: Tracked, work: Callable[[], None]) -> None:
        """A finaliser can end a span in the middle of this processor's work, or of a record."""
        turns = record_turns if record_turns.is_at_work else self._turns
        turns.in_turn(partial(self._guarded, node, work))

    def _guarded(self, node: Tracked, work: Callable[[], None]) -> None:
        # Logfire calls its extra processors with instrumentation turned off, so that exporters trace nothing.
        token = context.attach(Context())
        try:
            with self._lock:
                work()
        except Exception as error:
            if recording := node.position.recording or cast(Tracked, node.top()).opened:
                recording.fail(error, LOST_ITEM)
            elif self._settings.strict:
                raise
            else:
                warn(describe(error))
        finally:
            context.detach(token)

    def _take_ended(self, node: Tracked, span: ReadableSpan) -> None:
        span_id = int(node.id, 16)
        self._ended[span_id], node.live = node, None
        self._open.pop(span_id, None)
        if len(self._ended) > _MOST_ENDED_SPANS:
            del self._ended[next(iter(self._ended))]
        if isinstance(node.parent, Tracked):
            node.parent.open_children.pop(id(node), None)
        self._read(node, span)
        if node.facts.scores and span.links and not node.facts.is_call:
            self._move_under_linked_span(node, span.links[0].context)
        ended = [node] if node.facts.kind or node.facts.scores else []
        ended += [each for holder in (node, *list(node.open_children.values())) for each in self._taken_from(holder)]
        if ended:
            self._read_open_spans_around(node)
        if node.facts.kind:
            note_who_may_get_a_kind(node, span)
        if ended and (holder := span_to_wait_for(node)):
            holder.waiting += ended
            self._waited_for[id(holder)] = holder
        else:
            self._record(ended)
        if not node.position.recording and node.opened:
            _end_run(node)

    def _read(self, node: Tracked, span: ReadableSpan) -> None:
        read = as_span(span)
        node.name, node.end_ns, node.header = read.name, read.end_ns, declared.header_of(read)
        node.facts = facts_of(read, self._settings.boundary, self._mask)
        has_a_step = node.facts.kind == TOOL and node.facts.subject in node.tools_as_steps
        if declared.declares_item(read) or has_a_step:  # it travels as an item already
            node.facts.kind = None
        elif not node.live and not node.facts.kind and not node.facts.scores and looks_like_an_agents(read):
            warn(f"spans such as {read.name!r} are of no kind that we know. Name them under `kinds:` in the boundary")

    def _read_open_spans_around(self, node: Tracked) -> None:
        for above in node.above():
            if above.live and not above.facts.kind:
                self._read(above, above.live)
        for beside in list(node.parent.open_children.values()) if isinstance(node.parent, Tracked) else ():
            if beside.live and not beside.facts.kind and beside.start_ns < node.start_ns:
                beside.facts.kind = kind_of(as_span(beside.live), self._settings.boundary)

    def _move_under_linked_span(self, node: Tracked, link: SpanContext) -> None:
        if scored := self._find(link):
            node.parent, node.position, node.facts.kind = scored, scored.position, None
        elif not node.position.recording:
            node.facts.scores, node.facts.kind = (), None
            warn("a score is linked to a span that is not of this process. `import --boundary` ties it to its run")

    def _taken_from(self, holder: Tracked) -> list[Tracked]:
        self._waited_for.pop(id(holder), None)
        waiting, holder.waiting = holder.waiting, []
        return waiting

    def _record_waiting(self, holder: Tracked) -> None:
        self._record(self._taken_from(holder))

    def _record(self, ended: list[Tracked]) -> None:
        nodes = cast(list[Tracked], in_order(ended))
        fold_layers(nodes)
        tops: dict[int, Tracked] = {}
        for node in (node for node in nodes if node.facts.needs_a_run):
            top = cast(Tracked, node.top())
            if not node.position.recording and not top.opened:
                tops[id(top)] = top
                self._open_run(top, [each for each in nodes if each.top() is top])
            if recording := node.position.recording or top.opened:
                for item in self._items_of(node, recording):
                    _add(recording, node, item)
        for top in tops.values():
            if not top.live:
                _end_run(top)

    def _items_of(self, node: Tracked, recording: Recording) -> list[Fields]:
        maker = recording.item_maker = recording.item_maker or ItemMaker(
            self._settings.boundary, recording.conversation
        )
        items = maker.items_of(node, node.position.item_id)
        return twin_finder.hold_back(items) if (twin_finder := node.position.twin_finder) else items

    def _open_run(self, top: Tracked, nodes: list[Tracked]) -> None:
        header = header_of_run(top, nodes)
        run_id = f"run-{top.start_ns // 10**6}-{top.id}"
        recording = Recording(self._settings, run_id, header.get("task_id"), conversation=header.get("conversation_id"))
        recording.begin(NonRecordingSpan(top.context), start_ns=top.start_ns)
        top.opened = recording
        if self.on_run:
            self.on_run(Run(recording))

    def _position_at_current_span(self) -> Position | None:
        """For the harness's own code, within a span of the framework's."""
        node = self._open.get(trace.get_current_span().get_span_context().span_id)
        if not node or node.position.recording:
            return node.position if node else None
        self._in_turn(node, partial(self._open_run_above, node))
        recording = cast(Tracked, node.top()).opened
        call = next((each for each in (node, *node.above()) if each.facts.is_call), node.top())
        return Position(recording, (call.same_call_above() or call).id) if recording else None

    def _open_run_above(self, node: Tracked) -> None:
        for each in node, *node.above():
            if each.live and not each.facts.kind:
                self._read(each, each.live)
        top = cast(Tracked, node.top())
        waiting = [ended for each in (node, *node.above()) for ended in each.waiting]
        if not top.opened and (top.facts.kind == AGENT or waiting):
            self._open_run(top, waiting)


def _add(recording: Recording, node: Tracked, item: Fields) -> None:
    """Under the original, so that `import --boundary` knows its trace to be recorded already."""
    recording.for_items().point_to(node.context)
    recording.add_item(item, parent=NonRecordingSpan(node.context))


def _end_run(top: Tracked) -> None:
    if (recording := top.opened) and not recording.has_ended:
        crash = crash_item(top)
        recording.end(crash["error_type"] if crash else None, crash)
