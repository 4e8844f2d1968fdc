"""The queue of the Recorder's own provider.

It is like the SDK's batch processor, but a wait for it is bounded, and it counts and reports every span that is lost.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol
from weakref import WeakValueDictionary

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from skillspec_otel.model.errors import BackendError
from skillspec_otel.model.spans import MAX_REQUEST_BYTES
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.system.forks import at_fork
from skillspec_otel.wire import keys

type Send = Callable[[list[ReadableSpan]], object]
"""Raises unless every span was accepted."""

STALL_S = 3.0
"""How long a flush waits for a backend that is taking nothing."""
_LONGEST_WAIT_S = 60.0
_DELAY_S = 0.5
_FORK_WAIT_S = 1.0
_MOST_QUEUED = 2**16
_MOST_IN_A_REQUEST = 512
_BYTES_AROUND_A_VALUE = 48


class Owner(Protocol):
    """A run that wants to hear of its spans that were lost."""

    def on_undelivered(self, error: Exception, /) -> None: ...


class SpanQueue(SpanProcessor):
    def __init__(self, open_destination: Callable[[], Send]) -> None:
        self.lost_spans = 0
        self.owners: WeakValueDictionary[str, Owner] = WeakValueDictionary()
        """By run key."""
        self._open_destination = open_destination
        self._send: Send | None
        self._start_afresh()
        # Now, because at exit it may be too late to import anything. A failure comes up again with the first span.
        with suppress(Exception):
            self._send = open_destination()
        at_fork(before=self._pause, in_parent=self._resume, in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._send = None  # a forked process must not share its parent's connection
        self._spans: deque[ReadableSpan] = deque()
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._is_busy = False
        self._waiting_since: float | None = None
        """When the first request since the last success began."""
        self._sending = threading.RLock()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._spans) >= _MOST_QUEUED:
            advice = "Check the backend, and export the Recorder's trace_dir to fill the gaps"
            self._lose([span], BackendError("the span queue", "it is full, so spans are being dropped", advice))
            return
        self._spans.append(span)
        if self._worker is None or len(self._spans) == _MOST_IN_A_REQUEST:
            with self._changed:
                if self._worker is None:
                    # A daemon, so that a dead backend cannot hold up exit.
                    self._worker = threading.Thread(target=self._work, name="skillspec-otel", daemon=True)
                    self._worker.start()
                self._changed.notify_all()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def wait_until_empty(self) -> bool:
        """Whether every span has been delivered or counted as lost. It waits only while the backend makes progress."""
        deadline = time.monotonic() + _LONGEST_WAIT_S
        with self._changed:
            self._changed.notify_all()
            while self._spans or self._is_busy:
                now = time.monotonic()
                if now >= min(deadline, (self._waiting_since or now) + STALL_S):
                    warn("the backend is not taking spans")
                    return False
                self._changed.wait(0.05)
            return True

    def _pause(self) -> None:
        """A child would inherit whatever a request in flight has half imported. A stalled one is past that."""
        if self._waiting_since is None or time.monotonic() - self._waiting_since < _FORK_WAIT_S:
            self._sending.acquire(timeout=_FORK_WAIT_S)

    def _resume(self) -> None:
        with suppress(RuntimeError):  # if it was not acquired
            self._sending.release()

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
                self._deliver(self._take())

    def _take(self) -> list[ReadableSpan]:
        batch: list[ReadableSpan] = []
        size = 0
        while self._spans and len(batch) < _MOST_IN_A_REQUEST and size < MAX_REQUEST_BYTES // 2:
            batch.append(span := self._spans.popleft())
            for attributes in span.attributes, *(event.attributes for event in span.events):
                size += sum(_BYTES_AROUND_A_VALUE + len(str(value)) for value in (attributes or {}).values())
        return batch

    def _deliver(self, batch: list[ReadableSpan]) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        try:
            with self._sending:
                self._send = self._send or self._open_destination()
                self._send(batch)
        except Exception as error:  # the thread must outlive any fault
            self._lose(batch, error)
        else:
            self._waiting_since = None

    def _lose(self, spans: list[ReadableSpan], error: Exception) -> None:
        self.lost_spans += len(spans)
        for key in {str((span.attributes or {}).get(keys.RUN_KEY)) for span in spans}:
            if owner := self.owners.get(key):
                owner.on_undelivered(error)
        warn(describe(error))  # for spans that no run owns any more; the log does not repeat itself
