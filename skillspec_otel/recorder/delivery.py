"""The Recorder's own tracer provider, for a host that has none. It follows the OTEL_* variables and is never global."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter, SpanExportResult

from skillspec_otel.model.spans import DEFAULT_SERVICE, MAX_REQUEST_BYTES
from skillspec_otel.recorder.guard import warn
from skillspec_otel.wire.masking import Masker, Policy

STALL_S = 3.0
"""How long a flush waits for a backend that is taking nothing."""
_LONGEST_FLUSH_S = 60.0
_DELAY_S = 0.5
_FORK_WAIT_S = 1.0
_MOST_QUEUED = 2**16
_MOST_IN_A_REQUEST = 512


class Queue(SpanProcessor):
    """Like the SDK's batch processor, but requests stay under 3 MiB, and a flush is bounded and tells the truth."""

    def __init__(self, new_exporter: Callable[[], SpanExporter]) -> None:
        self._new_exporter = new_exporter
        self._reset()
        self._exporter: SpanExporter | None = new_exporter()
        os.register_at_fork(before=self._pause, after_in_parent=self._resume, after_in_child=self._reset)

    def _reset(self) -> None:
        self._exporter = None  # a forked process must not share its parent's connection
        self._spans: deque[ReadableSpan] = deque()
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._is_busy = False
        self._waiting_since: float | None = None
        """When the first request since the last success began."""
        self._has_lost_spans = False
        self._exporting = threading.RLock()

    def _pause(self) -> None:
        """A child would inherit whatever a request in flight has half imported. A stalled one is past that."""
        if time.monotonic() - (self._waiting_since or time.monotonic()) < _FORK_WAIT_S:
            self._exporting.acquire(timeout=_FORK_WAIT_S)

    def _resume(self) -> None:
        with suppress(RuntimeError):  # if it was not acquired
            self._exporting.release()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._spans) >= _MOST_QUEUED:
            self._has_lost_spans = True
            warn("the span queue is full, so spans are being dropped")
            return
        self._spans.append(span)
        if self._worker is None or len(self._spans) == _MOST_IN_A_REQUEST:
            with self._changed:
                if self._worker is None:
                    # A daemon, so that a dead backend cannot hold up exit.
                    self._worker = threading.Thread(target=self._work, name="skillspec-otel", daemon=True)
                    self._worker.start()
                self._changed.notify_all()

    def force_flush(self, timeout_millis: int = int(_LONGEST_FLUSH_S * 1000)) -> bool:
        """Whether every span since the last flush was delivered. Waits only while the backend makes progress."""
        deadline = time.monotonic() + timeout_millis / 1000
        with self._changed:
            self._changed.notify_all()
            while self._spans or self._is_busy:
                now = time.monotonic()
                if now >= min(deadline, (self._waiting_since or now) + STALL_S):
                    warn("the backend is not taking spans")
                    return False
                self._changed.wait(0.05)
            delivered, self._has_lost_spans = not self._has_lost_spans, False
            return delivered

    def _work(self) -> None:
        while True:
            with self._changed:
                self._is_busy = False
                if not self._spans:
                    self._waiting_since = None
                    self._changed.notify_all()
                    self._changed.wait(_DELAY_S)
                self._is_busy = bool(self._spans)
            if self._is_busy:
                self._export(self._take())

    def _take(self) -> list[ReadableSpan]:
        batch: list[ReadableSpan] = []
        size = 0
        while self._spans and len(batch) < _MOST_IN_A_REQUEST and size < MAX_REQUEST_BYTES // 2:
            batch.append(span := self._spans.popleft())
            for attributes in span.attributes, *(event.attributes for event in span.events):
                size += sum(48 + len(str(value).encode()) for value in (attributes or {}).values())
        return batch

    def _export(self, batch: list[ReadableSpan]) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        with self._exporting, suppress(Exception):  # the thread must outlive any exporter's fault
            self._exporter = self._exporter or self._new_exporter()
            if self._exporter.export(batch) == SpanExportResult.SUCCESS:
                self._waiting_since = None
                return
        self._has_lost_spans = True
        warn("the backend did not take some spans")


class OwnProvider(TracerProvider):
    """Its flush needs no watching."""


def _exporter() -> Callable[[], SpanExporter] | None:
    environ = os.environ
    name = environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if name in ("none", "console"):
        return ConsoleSpanExporter if name == "console" else None
    protocol = environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    if protocol.strip() == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter

        return GrpcExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter

    return HttpExporter


@cache
def _provider(_settings: frozenset[tuple[str, str]], patterns: tuple[str, ...]) -> TracerProvider:
    masker = Masker(Policy(patterns=patterns))
    found = Resource.create().attributes
    resource = {key: masker.setting(key, value) if isinstance(value, str) else value for key, value in found.items()}
    if str(resource.get("service.name")).startswith("unknown_service"):
        resource["service.name"] = DEFAULT_SERVICE
    # Limits from the environment are meant for other spans, and would cut records.
    unlimited = dict.fromkeys(
        ["max_attributes", "max_events", "max_span_attributes", "max_event_attributes"], SpanLimits.UNSET
    )
    limits = SpanLimits(**unlimited, max_attribute_length=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET)
    provider = OwnProvider(resource=Resource(resource), span_limits=limits, shutdown_on_exit=False)
    if exporter := _exporter():
        provider.add_span_processor(queue := Queue(exporter))
        atexit.register(queue.force_flush)
    return provider


def own_provider(policy: Policy) -> TracerProvider:
    """One for all Recorders with the same settings, so that exit waits for a dead backend only once."""
    return _provider(frozenset(item for item in os.environ.items() if item[0].startswith("OTEL_")), policy.patterns)
