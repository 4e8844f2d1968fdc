"""Arranges an exported run's spans in its computed trace: the run, its phases and turns, and who is under whom."""

from skillspec_otel.model.records import LEDGER
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire import keys, labels
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.identity import place, trace_id_of
from skillspec_otel.wire.values import clip


class SpanTree:
    def __init__(
        self,
        encoder: Encoder,
        resource: Attributes,
        *,
        link: tuple[str, str] | None = None,
        retime_to_ns: int | None = None,
        root_id: str = "",
    ) -> None:
        """With `retime_to_ns`, times are moved so that the run ends then. `root_id` continues an earlier tree."""
        self.root_id = root_id
        self.trace_id = trace_id_of(encoder.run_id)
        self._encoder = encoder
        self._resource = resource
        self._link = link
        self._retime_to_ns = retime_to_ns
        self._shift_ns: int | None = None
        self._item_spans: dict[str, str] = {}

    def arrange(self, spans: list[Span]) -> list[Span]:
        """One segment's spans with their ids, and the spans that group them."""
        if self._retime_to_ns is not None:
            self._retime(spans, self._retime_to_ns)
        arranged = [] if self.root_id else [self._root(spans)]
        items, phases = [], self._phases(spans)
        for span in spans:
            if keys.ITEM_ID in span.attributes or keys.PARENT_ID in span.attributes:
                items.append(span)
            else:
                arranged.append(self._place(span, self.root_id))
        arranged += [self._place(phase, parent.span_id if parent else self.root_id) for phase, parent in phases]
        return arranged + self._items(items)

    def _place(self, span: Span, parent_id: str) -> Span:
        return place(span, self.trace_id, parent_id, self._resource)

    def _around(self, name: str, spans: list[Span], attributes: Attributes) -> Span:
        now_ns = self._retime_to_ns or self._encoder.time_ns
        start_ns = min((span.start_ns for span in spans), default=now_ns)
        end_ns = max((span.end_ns for span in spans), default=now_ns)
        return Span(name, start_ns, end_ns, self._encoder.identity() | attributes)

    def _root(self, spans: list[Span]) -> Span:
        root = self._around(keys.RUN_SPAN, spans, self._encoder.run_labels | labels.decision_summary(spans))
        root.error = next((s.error for s in spans if s.error and s.attributes[keys.STREAM] == LEDGER), None)
        root.links = (self._link,) if self._link else ()
        self.root_id = self._place(root, "").span_id
        return root

    def _phases(self, spans: list[Span]) -> list[tuple[Span, Span | None]]:
        """Each with the span that holds its first row, unless rows are spans themselves."""
        phases: dict[str, Span] = {}
        parents: dict[str, Span | None] = {}
        for span in spans:
            if span.attributes[keys.STREAM] != LEDGER:
                continue
            for event in [event for event in labels.records_on(span) if keys.PHASE in event.attributes]:
                time_ns, name = event.time_ns, event.attributes[keys.PHASE]
                if (phase := phases.get(name)) is None:
                    attributes = self._encoder.identity() | {keys.PHASE: name}
                    phase = phases[name] = Span(labels.phase_span_name(name), time_ns, time_ns, attributes)
                    parents[name] = span if span.events else None
                if not phase.start_ns <= time_ns <= phase.end_ns:
                    phase.start_ns, phase.end_ns = min(phase.start_ns, time_ns), max(phase.end_ns, time_ns)
                phase.error = event.attributes.get(keys.FAULT, phase.error)
        return [(phase, parents[name]) for name, phase in phases.items()]

    def _items(self, items: list[Span]) -> list[Span]:
        """Parents first, since a span's id covers its parent's."""
        children: dict[str | None, list[Span]] = {}
        for item in items:
            children.setdefault(item.attributes.get(keys.PARENT_ID), []).append(item)
        recorded = {item.attributes.get(keys.ITEM_ID) for item in items}
        placed: list[Span] = []

        def place_under(parent: str | None, span_id: str) -> None:
            waiting = [(parent, span_id)]
            while waiting:
                parent, span_id = waiting.pop()
                for child in children.pop(parent, ()):
                    item_id = child.attributes.get(keys.ITEM_ID)  # as it is before placing escapes it
                    placed.append(self._place(child, span_id))
                    if item_id is not None:
                        waiting.append((item_id, self._item_spans.setdefault(item_id, child.span_id)))

        place_under(None, self.root_id)
        for parent in list(children):
            if parent is None or parent not in children:
                continue
            if parent not in recorded and parent not in self._item_spans:
                placed.append(self._place(self._around(clip(parent or "unknown"), children[parent], {}), self.root_id))
                self._item_spans[parent] = placed[-1].span_id
            if parent in self._item_spans:
                place_under(parent, self._item_spans[parent])
        for parent in list(children):  # only cycles, and what hangs from them, are left
            place_under(parent, self.root_id)
        return placed

    def _retime(self, spans: list[Span], now_ns: int) -> None:
        if self._shift_ns is None:
            self._shift_ns = now_ns - max((span.end_ns for span in spans), default=now_ns)
        # Some backends refuse a span that began 20 minutes ago, however lately it ended.
        shift_ns, earliest_ns = self._shift_ns, now_ns - 600 * 10**9

        def moved(time_ns: int) -> int:
            return max(earliest_ns, min(time_ns + shift_ns, now_ns))

        for span in spans:
            span.start_ns, span.end_ns = moved(span.start_ns), moved(span.end_ns)
            for event in span.events:
                event.time_ns = moved(event.time_ns)
