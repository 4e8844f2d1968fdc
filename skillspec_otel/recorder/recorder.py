"""The Recorder: a harness's way in."""

import os
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal, SupportsFloat, cast, get_args
from weakref import WeakSet

import msgspec
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import TracerProvider

from skillspec_otel.config import PathLike, policy_of
from skillspec_otel.conventions.boundary import Boundary, load_boundary
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.scores import Bound, late_item, new_late_id, score
from skillspec_otel.recorder.blocks import Step, current_position
from skillspec_otel.recorder.decorating import decorated
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.live_run import seal_open_runs
from skillspec_otel.recorder.processor import ItemProcessor
from skillspec_otel.recorder.recording import Recording, Settings, new_run_id
from skillspec_otel.recorder.run import Run
from skillspec_otel.recorder.tracing import Send, Tracing, choose_provider
from skillspec_otel.report.display import mask_also
from skillspec_otel.runs.names import check_run_id
from skillspec_otel.system.forks import is_worker_process
from skillspec_otel.system.terminating import before_default_sigterm
from skillspec_otel.wire.keys import RUN_ID
from skillspec_otel.wire.late import late_span
from skillspec_otel.wire.policy import Policy

_recorders: WeakSet[Recorder] = WeakSet()


def _flush_all() -> None:
    for recorder in list(_recorders):
        recorder.flush()


class Recorder:
    """Records decisions, ledger rows and RSI items live, as spans.

    It uses `tracer_provider`, or else the global one, or else one of its own made from the OTEL_* variables. With
    `trace_dir` it also writes each run to disk, unmasked, so that `export` can send what telemetry lost. `send`
    "direct" always uses a provider of its own, and "never" only writes to disk. A bad
    `boundary`, `content`, `mask` or `keep` raises here; after that, recording raises only if `strict`.
    """

    def __init__(
        self,
        boundary: PathLike | None = None,
        *,
        tracer_provider: TracerProvider | None = None,
        trace_dir: PathLike | None = None,
        harness_version: str | None = None,
        content: Literal["full", "none"] | None = None,
        mask: str | Iterable[str] = (),
        keep: str | Iterable[str] = (),
        send: Send = "auto",
        strict: bool = False,
    ) -> None:
        if send not in get_args(Send) or (send == "never" and trace_dir is None):
            raise InputError("send", f"{send!r} will not do", "Use 'auto' or 'direct', or 'never' with a trace_dir")
        policy = policy_of(content, mask, keep)
        mask_also(Policy(patterns=policy.patterns))  # in our log lines
        self._provider, self._send = tracer_provider, send
        self._processor: ItemProcessor | None = None
        self._has_begun_a_run = False
        self._tracings: dict[int, Tracing] = {}
        self._settings = Settings(
            Boundary() if boundary is None else load_boundary(boundary),
            policy,
            None if trace_dir is None else os.path.abspath(trace_dir),
            harness_version,
            strict,
            self._tracing,
            self._release,
        )
        for slip in self._settings.boundary.slips:
            warn(slip)
        if send != "never":
            _recorders.add(self)
            before_default_sigterm(_flush_all)

    def run(
        self,
        run_id: str | None = None,
        *,
        task: str | None = None,
        spec: PathLike | None = None,
        conversation: str | None = None,
        parent: str | None = None,
    ) -> Run:
        """A run, for a `with` block.

        `task` is the id by which `rsi compare` pairs runs. `spec` is for a harness that evaluates the spec itself.
        `parent` is the id of the run that this is a sub-agent's part of; by default, the run that it begins within.
        """
        run_id, spec = new_run_id() if run_id is None else str(run_id), None if spec is None else os.fspath(spec)
        recording = Recording(self._settings, run_id, task, spec, conversation=conversation)
        recording.parent_id, self._has_begun_a_run = parent, True
        return Run(recording)

    def step[F: Callable[..., Any]](
        self, kind: str, subject: str, version: object = None, *, name: str | None = None
    ) -> Callable[[F], F]:
        """Decorate a function so that each call in a run is a timed item. No argument or result is captured."""

        def new_step(is_generator: bool) -> Step | None:
            recording = current_position().recording
            if recording is None:
                if self._has_begun_a_run:
                    advice = "If it belongs to one, call it within `run.resume()`"
                    warn(f"{kind} {subject} ran outside any run, and was not recorded. {advice}")
                return None
            if self._processor and not self._processor.needs_a_step(kind, subject):
                return None
            return Step(recording, kind, subject, version, name, None, is_parent=not is_generator)

        def decorate(function: F) -> F:
            return cast(F, decorated(function, new_step))

        return decorate

    def evaluate(
        self,
        run_id: str,
        name: str,
        value: SupportsFloat,
        *,
        target: SupportsFloat,
        weight: SupportsFloat | None = None,
        bound: Bound | None = None,
        turn: str | None = None,
        key: str = "",
    ) -> None:
        """Score a run that has ended, from any process. `key` chooses among runs that share the id."""
        try:
            now_ns, run_id = time.time_ns(), check_run_id(str(run_id), "recorder.evaluate")
            item = late_item(run_id, new_late_id(), score(name, value, target, weight, bound), now_ns, turn)
            span, _ = late_span(run_id, msgspec.json.encode(item), self._settings.policy, time_ns=now_ns, key=key)
            sent_id, tracing = span.attributes[RUN_ID], self._tracing()
            tracing.start_in_computed_trace(sent_id, span.name, now_ns, span.attributes).end(now_ns)
            if is_worker_process():
                tracing.send_queued()
        except Exception as error:
            if self._settings.strict:
                raise
            warn(describe(error), str(run_id))

    def span_processor(self, on_run: Callable[[Run], object] | None = None) -> SpanProcessor:
        """Add this to the tracer provider of a harness that a framework or a library already instruments.

        `on_run` is given each run that opens by itself, as it opens.
        """
        self._processor = self._processor or ItemProcessor(self._settings)
        self._processor.on_run = on_run or self._processor.on_run
        return self._processor

    def flush(self) -> bool:
        """Send all so far. False if a span was lost since the last flush, or the backend stalls for 3 seconds."""
        self._release(None)
        results = [seal_open_runs(), *(tracing.flush() for tracing in list(self._tracings.values()))]
        return all(results)

    def _release(self, recording: Recording | None) -> None:
        if self._processor:
            self._processor.release(recording)

    def _tracing(self) -> Tracing:
        # Chosen anew for each run, because a host may set its provider up after it makes the Recorder.
        provider = choose_provider(self._provider, self._settings.policy, self._send)
        return self._tracings.get(id(provider)) or self._tracings.setdefault(id(provider), Tracing(provider))
