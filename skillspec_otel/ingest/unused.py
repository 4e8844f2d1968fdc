"""Counts the spans that could not be used, to say which setting would mend that."""

from collections import Counter
from collections.abc import Container

from msgspec import Struct, field

from skillspec_otel.conventions.facts import looks_like_an_agents
from skillspec_otel.conventions.stored import UnsealedSpan
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted, first_few


class UnusedSpans(Struct):
    without_boundary: Counter[str] = field(default_factory=Counter)
    """By trace."""
    of_unknown_kind: Counter[str] = field(default_factory=Counter)
    """By name."""
    scores_of_no_span: int = 0
    scrubbed: int = 0
    """Of our own."""

    def count_if_unused(self, span: Span, read: UnsealedSpan | None) -> None:
        if span.is_log_record and not span.trace_id:
            self.scores_of_no_span += 1
        elif (read and read.has_items) or not looks_like_an_agents(span):
            return
        elif not read or not read.facts:
            self.without_boundary[span.trace_id] += 1
        elif not read.facts.kind:
            self.of_unknown_kind[span.name] += 1

    def add(self, other: UnusedSpans) -> None:
        self.without_boundary.update(other.without_boundary)
        self.of_unknown_kind.update(other.of_unknown_kind)
        self.scores_of_no_span += other.scores_of_no_span
        self.scrubbed += other.scrubbed

    def notes(self, recorded_traces: Container[str]) -> list[str]:
        notes = []
        if count := sum(count for trace_id, count in self.without_boundary.items() if trace_id not in recorded_traces):
            notes.append(
                f"Passed over {counted(count, 'span')} of GenAI or agent instrumentation. "
                "`import --boundary FILE` makes runs of them."
            )
        if unknown := self.of_unknown_kind:
            notes.append(
                f"Passed over {counted(unknown.total(), 'span')} of agent instrumentation, of no kind that we know: "
                f"{first_few([name for name, _ in unknown.most_common()])}. Name them under `kinds:` in the boundary."
            )
        if self.scores_of_no_span:
            scores = counted(self.scores_of_no_span, "score")
            notes.append(f"Passed over {scores} in log records that name no span. Emit them in the context of one.")
        if self.scrubbed:
            spans = counted(self.scrubbed, "span")
            notes.append(f"Logfire's scrubber rewrote {spans}. docs/frameworks.md has the setting that spares ours.")
        return notes
