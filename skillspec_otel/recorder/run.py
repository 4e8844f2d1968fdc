"""A run being recorded: all that a harness calls on it. `recording` does the work."""

import os
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, SupportsFloat

from opentelemetry import trace

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.scores import EVALUATION, SCORE, Bound, score
from skillspec_otel.model.seal import LOST_EVIDENCE, LOST_ITEM, Marks
from skillspec_otel.model.times import format_time
from skillspec_otel.recorder.blocks import (
    Block,
    PhaseBlock,
    Position,
    Resumption,
    Step,
    Turn,
    current_position,
    position_in,
)
from skillspec_otel.recorder.decision import Decision, decision_from
from skillspec_otel.recorder.recording import Recording
from skillspec_otel.runs import skillspec


def _guarded[**P](loss: Marks) -> Callable[[Callable[Concatenate[Run, P], None]], Callable[Concatenate[Run, P], None]]:
    """If the method fails, the harness goes on, and the run is marked with `loss`."""

    def decorate(method: Callable[Concatenate[Run, P], None]) -> Callable[Concatenate[Run, P], None]:
        @wraps(method)
        def guarded(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> None:
            try:
                method(run, *args, **kwargs)
            except Exception as error:
                run._recording.fail(error, loss)

        return guarded

    return decorate


class Run(Block):
    """Made by `Recorder.run`, and used as a `with` block. Its methods may be called from any thread or task."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        recording.handle = self

    @property
    def id(self) -> str:
        return self._recording.id

    @property
    def path(self) -> str | None:
        """Its directory, if the Recorder has a `trace_dir`."""
        first = self._recording.first
        return first.path if first else None

    @property
    def problems(self) -> list[str]:
        """What could not be recorded or delivered. Without `strict`, this and the log are the only signs."""
        return self._recording.problems

    def decide(self, spec: str | os.PathLike[str], task: str) -> Decision:
        """Have the real evaluator decide, and record it. Raises if it cannot, since the harness steers by it."""
        answer, events = skillspec.decide(os.fspath(spec), task)
        run_id = self.id
        try:
            run_id = self._recording.add_decision(events, os.fspath(spec))
        except Exception as error:
            self._recording.fail(error, LOST_EVIDENCE)
        return decision_from(answer, run_id)

    async def decide_async(self, spec: str | os.PathLike[str], task: str) -> Decision:
        import asyncio  # slow to import, and a harness that calls this has it loaded

        return await asyncio.to_thread(self.decide, spec, task)

    @_guarded(LOST_EVIDENCE)
    def decision(self, kind: str, /, **data: Any) -> None:
        """Record one event of a decision that the harness makes itself. `outcome_recorded` ends the decision."""
        self._recording.add_own_event(kind, data)

    @_guarded(LOST_EVIDENCE)
    def record(self, event: str, /, **fields: Any) -> None:
        """Append a row to the ledger of the latest decision. Inside `phase`, the row names that phase.

        The row's `event`, `run_id` and `schema` are always its own. A field with one of those names and another value
        is kept as `given_event`, and so on.
        """
        self._recording.add_row(str(event), position_in(self._recording).phase, fields)

    @_guarded(LOST_ITEM)
    def observe(
        self, kind: str, subject: str, version: object = None, *, name: str | None = None, data: Any = None
    ) -> None:
        """Record an instant item."""
        recording = self._recording
        item_id, parent_id = recording.next_item_id(), position_in(recording).item_id
        recording.add_item(recording.new_item(item_id, parent_id, time.time_ns(), kind, subject, version, name, data))

    @_guarded(LOST_ITEM)
    def evaluate(
        self,
        name: str,
        value: SupportsFloat,
        *,
        target: SupportsFloat,
        weight: SupportsFloat | None = None,
        bound: Bound | None = None,
    ) -> None:
        """Record a score, under the current turn. `bound` says that the target is a "ceiling" or a "floor"."""
        recording = self._recording
        parent = {"parent_id": turn} if (turn := position_in(recording).turn_id) else {}
        scored = score(name, value, target, weight, bound)
        timed = {"kind": EVALUATION, "time": format_time(time.time_ns()), SCORE: scored}
        recording.add_item({"item_id": recording.next_item_id(), **parent, **timed})

    def step(
        self, kind: str, subject: str, version: object = None, *, name: str | None = None, data: Any = None
    ) -> Step:
        """A timed item. It is recorded when its block ends, so it can be updated until then."""
        return Step(self._recording, kind, subject, version, name, data)

    def turn(self, turn_id: str) -> Turn:
        """A parent for the items in its block. It has no record and no label."""
        return Turn(self._recording, turn_id)

    def phase(self, name: str) -> PhaseBlock:
        """Records `phase_started`, and then `phase_completed` or, on an exception, `phase_blocked`."""
        return PhaseBlock(self._recording, name)

    def resume(self) -> Resumption:
        """Makes this the current run again, as for a streamed response. It may be used after the run's own block."""
        return Resumption(self._recording)

    def _enter(self) -> None:
        recording = self._recording
        if recording.first:
            raise InputError(f"run {self.id}", "it was entered twice", "Use run.resume() to go on with it")
        outer = current_position()
        if outer.recording and recording.parent_id is None:
            recording.parent_id, recording.parent_item_id = outer.recording.id, outer.item_id
        try:
            recording.begin(trace.get_current_span())
        finally:
            self._become_current(recording.first.root if recording.first else None, Position(recording))

    def _exit(self, error_type: str | None) -> None:
        self._recording.end(error_type)


def current_run() -> Run | None:
    """The run that this thread or task is in, if any."""
    recording = current_position().recording
    if recording is None:
        return None
    return recording.handle if isinstance(recording.handle, Run) else Run(recording)
