"""The Recorder: a harness's way in."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import wraps
from typing import Any, Literal, SupportsFloat, TypeVar, cast

import msgspec
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import TracerProvider

from skillspec_otel.config import policy_of
from skillspec_otel.conventions.boundary import Boundary, load_boundary
from skillspec_otel.model.scores import late_item, new_late_id, score
from skillspec_otel.recorder.blocks import Step, current_position
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.processor import ItemProcessor
from skillspec_otel.recorder.recording import Recording, Settings, new_run_id
from skillspec_otel.recorder.run import Run
from skillspec_otel.recorder.tracing import Tracing, choose_provider
from skillspec_otel.report.display import mask_also
from skillspec_otel.runs.names import check_run_id
from skillspec_otel.system.forks import is_worker_process
from skillspec_otel.wire.keys import RUN_ID
from skillspec_otel.wire.late import late_span
from skillspec_otel.wire.policy import Policy

F = TypeVar("F", bound=Callable[..., Any])
PathLike = str | os.PathLike[str]


class Recorder:
    """Records decisions, ledger rows and RSI items live, as spans.

    It uses `tracer_provider`, or else the global one, or else one of its own made from the OTEL_* variables. With
    `trace_dir` it also writes each run to disk, unmasked, so that `export` can send what telemetry lost. A bad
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
        strict: bool = False,
    ) -> None:
        policy = policy_of(content, mask, keep)
        mask_also(Policy(patterns=policy.patterns))  # in our log lines
        self._provider = tracer_provider
        self._tracings: dict[int, Tracing] = {}
        self._settings = Settings(
            Boundary() if boundary is None else load_boundary(boundary),
            policy,
            None if trace_dir is None else os.path.abspath(trace_dir),
            harness_version,
            strict,
            self._tracing,
        )

    def run(self, run_id: str | None = None, *, task: str | None = None, spec: PathLike | None = None) -> Run:
        """A run, for a `with` block.

        `task` is the id by which `rsi compare` pairs runs. `spec` is for a harness that evaluates the spec itself.
        """
        run_id = new_run_id() if run_id is None else str(run_id)
        return Run(Recording(self._settings, run_id, task, None if spec is None else os.fspath(spec)))

    def step(self, kind: str, subject: str, version: object = None, *, name: str | None = None) -> Callable[[F], F]:
        """Decorate a function so that each call in a run is a timed item. No argument or result is captured."""

        def block(*, is_parent: bool = True) -> AbstractContextManager[object]:
            recording = current_position().recording
            if recording is None:
                return nullcontext()
            return Step(recording, kind, subject, version, name, None, is_parent=is_parent)

        def decorate(function: F) -> F:
            @wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                with block():
                    return function(*args, **kwargs)

            @wraps(function)
            async def call_async(*args: Any, **kwargs: Any) -> Any:
                with block():
                    return await function(*args, **kwargs)

            # A generator is timed until it is used up. It is nobody's parent, since its caller runs between yields.
            @wraps(function)
            def generate(*args: Any, **kwargs: Any) -> Any:
                with block(is_parent=False):
                    return (yield from function(*args, **kwargs))

            @wraps(function)
            async def generate_async(*args: Any, **kwargs: Any) -> Any:
                with block(is_parent=False):
                    async with aclosing(function(*args, **kwargs)) as values:
                        async for value in values:
                            yield value

            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                return cast(F, generate if inspect.isgeneratorfunction(function) else generate_async)
            return cast(F, call_async if inspect.iscoroutinefunction(function) else call)

        return decorate

    def evaluate(
        self,
        run_id: str,
        name: str,
        value: SupportsFloat,
        *,
        target: SupportsFloat,
        weight: SupportsFloat | None = None,
        turn: str | None = None,
        key: str = "",
    ) -> None:
        """Score a run that has ended, from any process. `key` chooses among runs that share the id."""
        try:
            now_ns, run_id = time.time_ns(), check_run_id(str(run_id), "recorder.evaluate")
            item = late_item(run_id, new_late_id(), score(name, value, target, weight), now_ns, turn)
            span, _ = late_span(run_id, msgspec.json.encode(item), self._settings.policy, time_ns=now_ns, key=key)
            sent_id, tracing = span.attributes[RUN_ID], self._tracing()
            tracing.start_in_computed_trace(sent_id, span.name, now_ns, span.attributes).end(now_ns)
            if is_worker_process():
                tracing.send_queued()
        except Exception as error:
            if self._settings.strict:
                raise
            warn(describe(error), str(run_id))

    def span_processor(self) -> SpanProcessor:
        """Add this to the tracer provider of a harness that already emits GenAI, OpenInference or OpenLLMetry spans."""
        return ItemProcessor(self._settings)

    def flush(self) -> bool:
        """Send what is queued. False if a span was lost since the last flush, or the backend stalls for 3 seconds."""
        results = [tracing.flush() for tracing in list(self._tracings.values())]
        return all(results)

    def _tracing(self) -> Tracing:
        # Chosen anew for each run, because a host may set its provider up after it makes the Recorder.
        provider = choose_provider(self._provider, self._settings.policy)
        return self._tracings.get(id(provider)) or self._tracings.setdefault(id(provider), Tracing(provider))
