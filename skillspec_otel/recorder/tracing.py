"""Puts our spans through the host's tracer: under its current span, or else in the run's computed trace."""

import copy
import os
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer as SdkTracer
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, StatusCode, TraceFlags, TracerProvider

from skillspec_otel.model.seal import Claim
from skillspec_otel.model.spans import SCOPE_NAME, Attributes, Span
from skillspec_otel.model.version import __version__
from skillspec_otel.recorder.guard import warn
from skillspec_otel.recorder.hosts import problem_with
from skillspec_otel.recorder.own_provider import OwnProvider, own_provider
from skillspec_otel.recorder.queue import STALL_S, Owner
from skillspec_otel.wire.escaping import escaped
from skillspec_otel.wire.identity import trace_id_of
from skillspec_otel.wire.neighbours import LastSent
from skillspec_otel.wire.policy import Policy

Send = Literal["auto", "direct", "never"]

_NO_PROVIDER = trace.NoOpTracerProvider()
_chosen_trace_id: ContextVar[int] = ContextVar("skillspec_otel.trace_id")


class _ChosenIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return _chosen_trace_id.get(None) or super().generate_trace_id()

    def is_trace_id_random(self) -> bool:
        return False


def choose_provider(given: TracerProvider | None, policy: Policy, send: Send) -> TracerProvider:
    if send != "auto":
        return own_provider(policy) if send == "direct" else _NO_PROVIDER
    provider = given or trace.get_tracer_provider()
    return own_provider(policy) if given is None and isinstance(provider, trace.ProxyTracerProvider) else provider


class Tracing:
    """Whatever the host's tracer raises costs only that span, so that the run is still written to `trace_dir`."""

    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self._has_failed = False
        self._queue = provider.queue if isinstance(provider, OwnProvider) else None
        self.own_resource = dict(provider.resource.attributes) if isinstance(provider, OwnProvider) else {}
        """A host's is left to the host, since it may hold what the host's pipeline is set to remove."""
        self._lost_spans_reported = self._queue.lost_spans if self._queue else 0
        self._last_sent_by_process: dict[int, LastSent] = {}
        self._stuck: threading.Thread | None = None
        self._tracer: trace.Tracer = trace.NoOpTracer()
        try:
            self._tracer = _own_tracer(provider)
            if problem := problem_with(provider):
                warn(problem)
        except Exception as error:
            self._note_failure(error)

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
        return self._start(name, context, start_ns, attributes, links)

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
            return self._start(name, Context(), start_ns, attributes, links)
        finally:
            _chosen_trace_id.reset(token)

    def emit(self, span: Span, parent: trace.Span | None) -> None:
        self._end(self.start(span.name, parent, span.start_ns, span.attributes), span)

    def end_as(self, started: trace.Span, span: Span) -> None:
        started.update_name(span.name)
        self.describe(started, span.attributes)
        self._end(started, span)

    def describe(self, live: trace.Span, attributes: Attributes) -> None:
        live.set_attributes(escaped(attributes))

    def end(self, live: trace.Span, error: str | None = None, end_ns: int | None = None) -> None:
        try:
            if error is not None:
                live.set_status(StatusCode.ERROR, error)
            live.end(end_ns)
        except Exception as failure:
            self._note_failure(failure)

    def send_soon(self) -> None:
        if self._queue:
            self._queue.wake()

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
        is_sent, self._has_failed = self.send_queued() and not self._has_failed, False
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

    def _start(
        self, name: str, context: Context | None, start_ns: int, attributes: Attributes | None, links: Sequence[Link]
    ) -> trace.Span:
        attributes = attributes and escaped(attributes)
        try:
            return self._tracer.start_span(name, context, attributes=attributes, links=links, start_time=start_ns)
        except Exception as error:
            self._note_failure(error)
            return trace.INVALID_SPAN

    def _end(self, live: trace.Span, span: Span) -> None:
        for event in span.events:
            live.add_event(event.name, event.attributes, event.time_ns)
        self.end(live, span.error, span.end_ns)

    def _note_failure(self, error: Exception) -> None:
        self._has_failed = True
        warn(f"the host's tracer raised {type(error).__name__}, so spans are lost. Export the Recorder's trace_dir")


def _own_tracer(provider: TracerProvider) -> trace.Tracer:
    tracer = provider.get_tracer(SCOPE_NAME, __version__)
    if not isinstance(tracer, SdkTracer):
        return tracer
    # A copy, so the host's sampling and ids stay as they are for its other spans. OpenInference's is a proxy.
    own = copy.copy(getattr(tracer, "__wrapped__", tracer))
    own.sampler, own.id_generator = ALWAYS_ON, _ChosenIds()
    return own
