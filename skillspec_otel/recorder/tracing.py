"""Puts our spans through the host's tracer: under its current span, or else in the run's computed trace."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Sequence
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer as SdkTracer
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, StatusCode, TraceFlags, TracerProvider

from skillspec_otel.model.seal import Claim
from skillspec_otel.model.spans import SCOPE_NAME, Attributes, Span
from skillspec_otel.model.version import __version__
from skillspec_otel.recorder.own_provider import OwnProvider, own_provider
from skillspec_otel.recorder.queue import STALL_S, Owner
from skillspec_otel.wire.escaping import escaped
from skillspec_otel.wire.identity import trace_id_of
from skillspec_otel.wire.neighbours import LastSent
from skillspec_otel.wire.policy import Policy

_chosen_trace_id: ContextVar[int] = ContextVar("skillspec_otel.trace_id")


class _ChosenIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return _chosen_trace_id.get(None) or super().generate_trace_id()

    def is_trace_id_random(self) -> bool:
        return False


def choose_provider(given: TracerProvider | None, policy: Policy) -> TracerProvider:
    provider = given or trace.get_tracer_provider()
    return own_provider(policy) if given is None and isinstance(provider, trace.ProxyTracerProvider) else provider


class Tracing:
    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self._tracer = provider.get_tracer(SCOPE_NAME, __version__)
        self._queue = provider.queue if isinstance(provider, OwnProvider) else None
        self._lost_spans_reported = self._queue.lost_spans if self._queue else 0
        self._last_sent_by_process: dict[int, LastSent] = {}
        self._stuck: threading.Thread | None = None
        if isinstance(self._tracer, SdkTracer):
            # Our own copy, so the host's sampling and ids stay as they are for its other spans.
            self._tracer = copy.copy(self._tracer)
            self._tracer.sampler, self._tracer.id_generator = ALWAYS_ON, _ChosenIds()

    def start(
        self,
        name: str,
        parent: trace.Span | None,
        start_ns: int,
        attributes: Attributes | None = None,
        links: Sequence[Link] = (),
    ) -> trace.Span:
        """Under `parent`, or with None, under the current span."""
        context = trace.set_span_in_context(parent) if parent else None
        attributes = attributes and escaped(attributes)
        return self._tracer.start_span(name, context, attributes=attributes, links=links, start_time=start_ns)

    def start_in_computed_trace(
        self, run_id: str, name: str, start_ns: int, attributes: Attributes, links: Sequence[Link] = ()
    ) -> trace.Span:
        trace_id = int(trace_id_of(run_id), 16)
        if not isinstance(self._tracer, SdkTracer):
            # The API's only way to choose a trace is a made-up parent, which backends show as missing.
            parent = SpanContext(trace_id, trace_id >> 64 or 1, True, TraceFlags(TraceFlags.SAMPLED))
            return self.start(name, NonRecordingSpan(parent), start_ns, attributes, links)
        token = _chosen_trace_id.set(trace_id)
        try:
            return self._tracer.start_span(
                name, Context(), attributes=escaped(attributes), links=links, start_time=start_ns
            )
        finally:
            _chosen_trace_id.reset(token)

    def emit(self, span: Span, parent: trace.Span | None) -> None:
        end_as(self.start(span.name, parent, span.start_ns, span.attributes), span)

    def name_and_note(self, claim: Claim) -> list[Claim]:
        """The other runs that were sealed last, which this run's seal is to name. It then counts among them itself."""
        # A forked process starts afresh: its parent's last runs may still be in a queue that it cannot flush.
        last_sent = self._last_sent_by_process.setdefault(os.getpid(), LastSent())
        return last_sent.swap_in(claim)

    def report_losses_to(self, owner: Owner, run_key: str) -> None:
        """Only our own provider can tell. A host's keeps its own counsel."""
        if self._queue:
            self._queue.owners[run_key] = owner

    def flush(self) -> bool:
        """Whether everything since the last flush was delivered, as far as the provider tells."""
        is_sent = self.send_queued()
        if not self._queue:
            return is_sent
        reported, self._lost_spans_reported = self._lost_spans_reported, self._queue.lost_spans
        return is_sent and reported == self._lost_spans_reported

    def send_queued(self) -> bool:
        """Bounded, though the SDK's own flush ignores its timeout."""
        if self._queue:
            return self._queue.wait_until_empty()
        if self._stuck and self._stuck.is_alive():
            return False
        results: list[bool] = []
        force_flush = getattr(self.provider, "force_flush", lambda: True)
        flusher = threading.Thread(target=lambda: results.append(force_flush()), daemon=True)
        flusher.start()
        flusher.join(STALL_S)
        self._stuck = flusher
        return bool(results and results[0])


def end_as(live: trace.Span, span: Span) -> None:
    for event in span.events:
        live.add_event(event.name, event.attributes, event.time_ns)
    if span.error is not None:
        live.set_status(StatusCode.ERROR, span.error)
    live.end(span.end_ns)
