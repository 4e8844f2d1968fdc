"""A run being recorded: what a harness calls."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any, Concatenate, ParamSpec, SupportsFloat

from msgspec import Struct
from opentelemetry import trace

from skillspec_otel.conventions.boundary import Boundary
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import Fields
from skillspec_otel.model.run import Marks
from skillspec_otel.model.scores import EVALUATION, SCORE, score
from skillspec_otel.model.times import format_time
from skillspec_otel.recorder import decision as decisions
from skillspec_otel.recorder.blocks import (
    LOST_EVIDENCE,
    LOST_ITEM,
    Block,
    PhaseBlock,
    Position,
    Step,
    Turn,
    position_in,
)
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.live_run import Track
from skillspec_otel.recorder.tracing import Tracing
from skillspec_otel.runs import skillspec
from skillspec_otel.runs.names import check_run_id
from skillspec_otel.runs.spec import read_spec
from skillspec_otel.wire.masking import Policy

P = ParamSpec("P")


class Settings(Struct, frozen=True):
    boundary: Boundary
    policy: Policy
    trace_dir: str | None
    harness_version: str | None
    strict: bool
    tracing: Callable[[], Tracing]


def _guarded(loss: Marks) -> Callable[[Callable[Concatenate[Run, P], None]], Callable[Concatenate[Run, P], None]]:
    def decorate(method: Callable[Concatenate[Run, P], None]) -> Callable[Concatenate[Run, P], None]:
        @wraps(method)
        def guarded(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> None:
            try:
                method(run, *args, **kwargs)
            except Exception as error:
                run.fail(error, loss)

        return guarded

    return decorate


class Run(Block):
    """Made by `Recorder.run`, and used as a `with` block. Its methods may be called from any thread or task."""

    def __init__(self, settings: Settings, run_id: object, task: object, spec: str | None) -> None:
        super().__init__(self)
        self.id = str(run_id)
        self.settings = settings
        self.problems: list[str] = []
        """What could not be recorded. Without `strict`, this and the log are the only signs."""
        self._task = task
        self._spec = spec
        self._tracks: list[Track] = []
        self._in_worker: Track | None = None
        self._item_numbers = count(1)
        self._own_events: list[Fields] = []
        self._deciding = threading.RLock()

    @property
    def path(self) -> str | None:
        """Its directory, if the Recorder has a `trace_dir`."""
        return self._tracks[0].path if self._tracks else None

    def decide(self, spec: str | os.PathLike[str], task: str) -> decisions.Decision:
        """Have the real evaluator decide, and record it. Raises if it cannot, since the harness steers by it."""
        answer, events = skillspec.decide(os.fspath(spec), task)
        run_id = self.id
        try:
            run_id = self._add_decision(events, os.fspath(spec))
        except Exception as error:
            self.fail(error, LOST_EVIDENCE)
        return decisions.typed(answer, run_id)

    async def decide_async(self, spec: str | os.PathLike[str], task: str) -> decisions.Decision:
        import asyncio

        return await asyncio.to_thread(self.decide, spec, task)

    @_guarded(LOST_EVIDENCE)
    def decision(self, kind: str, /, **data: Any) -> None:
        """Record one event of a decision that the harness makes itself. `outcome_recorded` ends the decision."""
        event = decisions.own_event(kind, data)
        with self._deciding:
            if kind == "input_received" and any(earlier["kind"] == kind for earlier in self._own_events):
                self._end_own_decision()
            self._own_events.append(event)
            if kind == "outcome_recorded":
                self._end_own_decision()

    @_guarded(LOST_EVIDENCE)
    def record(self, event: str, /, **fields: Any) -> None:
        """Append a row to the ledger of the latest decision. Inside `phase`, the row names that phase."""
        track, now_ns = self.track(for_evidence=True), time.time_ns()
        phase = {"phase": name} if (name := position_in(self).phase) else {}
        row = {"schema": "skillspec.execution.v1", "run_id": track.run_id, "event": str(event), **phase, **fields}
        row.setdefault("at_unix_ms", now_ns // 10**6)
        track.add_row(row, now_ns)

    @_guarded(LOST_ITEM)
    def observe(
        self, kind: str, subject: str, version: object = None, *, name: str | None = None, data: Any = None
    ) -> None:
        """Record an instant item."""
        now_ns = time.time_ns()
        self.add_item(
            self.item(kind, subject, version, name, data, self.next_item_id(), position_in(self).item_id, now_ns)
        )

    @_guarded(LOST_ITEM)
    def evaluate(
        self, name: str, value: SupportsFloat, *, target: SupportsFloat, weight: SupportsFloat | None = None
    ) -> None:
        """Record a score, under the current turn."""
        parent = {"parent_id": turn} if (turn := position_in(self).turn_id) else {}
        timed = {"kind": EVALUATION, "time": format_time(time.time_ns()), SCORE: score(name, value, target, weight)}
        self.add_item({"item_id": self.next_item_id(), **parent, **timed})

    def step(
        self, kind: str, subject: str, version: object = None, *, name: str | None = None, data: Any = None
    ) -> Step:
        """A timed item. It is recorded when its block ends, so it can be updated until then."""
        return Step(self, kind, subject, version, name, data)

    def turn(self, turn_id: str) -> Turn:
        """A parent for the items in its block. It has no record and no label."""
        return Turn(self, turn_id)

    def phase(self, name: str) -> PhaseBlock:
        """Records `phase_started`, and then `phase_completed` or, on an exception, `phase_blocked`."""
        return PhaseBlock(self, name)

    # The rest is for the Recorder's own parts.

    def next_item_id(self) -> str:
        return f"i{next(self._item_numbers)}"

    def item(
        self,
        kind: str,
        subject: str,
        version: object,
        name: str | None,
        data: Any,
        item_id: str,
        parent_id: str | None,
        time_ns: int,
    ) -> Fields:
        item: Fields = {"item_id": item_id, "parent_id": parent_id} if parent_id else {"item_id": item_id}
        item["kind"] = kind
        if name is not None:
            item["name"] = name
        item["time"] = format_time(time_ns)
        item |= self.settings.boundary.describe(kind, str(subject), None if version is None else str(version))
        if data is not None:
            item["data"] = data
        return item

    def add_item(self, item: Fields, *, parent: trace.Span | None = None, live: trace.Span | None = None) -> None:
        track = self.track()
        parent = parent or live or track.parent()
        track.add_item({"trace_id": track.run_id, **item}, time.time_ns(), parent=parent, live=live)

    def track(self, *, for_evidence: bool = False) -> Track:
        if not self._tracks:
            raise InputError(f"run {self.id}", "it has not begun", "Record inside `with recorder.run(...) as run:`")
        track = self._tracks[-1 if for_evidence else 0]
        if track.pid == (pid := os.getpid()):
            return track
        # A forked process cannot number records in its parent's run, so it gets a linked one.
        if not self._in_worker or self._in_worker.pid != pid:
            self._in_worker = self._new_track(f"{self.id}.{pid}", self._tracks[0].root, self._tracks[0])
            self._in_worker.close()
        if for_evidence:
            warn(
                "a forked process recorded evidence, which goes to a run of its own and leaves this one unproven",
                self.id,
            )
            track.mark(LOST_EVIDENCE)
        return self._in_worker

    def fail(self, error: Exception, loss: Marks | None = None, *, may_raise: bool = True) -> None:
        self._note(error)
        if loss and self._tracks:
            try:
                self._tracks[-1 if loss.withheld else 0].mark(loss)
            except Exception as second:
                self._note(second)
        if self.settings.strict and may_raise:
            raise error

    def begin(self, host: trace.Span) -> None:
        try:
            check_run_id(self.id, "recorder.run")
        except InputError as error:
            self.fail(error)
            self.id = new_run_id()
        self._tracks.append(self._new_track(self.id, host, None))

    def end(self, error_type: str | None) -> None:
        if not self._tracks or self._tracks[0].pid != os.getpid():
            return
        try:
            with self._deciding:
                self._end_own_decision()
        except Exception as error:
            self.fail(error, LOST_EVIDENCE, may_raise=error_type is None)
        finally:
            for track in reversed(self._tracks):
                track.close(error_type)
        if self._spec and not self._tracks[0].has_decision:
            self._check_required(self._spec, "no decision was recorded")

    def _enter(self) -> None:
        if self._tracks:
            raise InputError(f"run {self.id}", "it was entered twice", "Call recorder.run(...) for each run")
        try:
            self.begin(trace.get_current_span())
        finally:
            self._become_current(self._tracks[0].root if self._tracks else None, Position(self))

    def _exit(self, error_type: str | None) -> None:
        self.end(error_type)

    def _note(self, error: Exception) -> None:
        if (problem := describe(error)) not in self.problems and len(self.problems) < 100:
            self.problems.append(problem)
        warn(problem, self.id)

    def _new_track(self, run_id: str, host: trace.Span, follows: Track | None) -> Track:
        settings = self.settings
        track = Track(
            run_id,
            settings.tracing(),
            settings.policy,
            trace_dir=settings.trace_dir,
            host=host,
            follows=follows,
            on_failure=self.fail,
        )
        header = {
            "trace_id": run_id,
            "schema_version": "2",
            "scope_boundary": settings.boundary.id,
            "task_id": self._task,
            "harness_version": settings.harness_version,
            "linked_from": follows and self.id,
        }
        track.add_item({name: str(value) for name, value in header.items() if value is not None}, 0, parent=track.root)
        track.seal()
        return track

    def _end_own_decision(self) -> None:
        events, self._own_events = self._own_events, []
        if events:
            self._add_decision(decisions.envelopes(events, self._spec), self._spec)

    def _add_decision(self, events: list[Fields], spec: str | None) -> str:
        with self._deciding:
            track = self.track(for_evidence=True)
            if track.has_decision:  # two in one run would fail alignment
                follower = self._new_track(f"{self.id}.{len(self._tracks) + 1}", self._tracks[0].root, track)
                self._tracks.append(track := follower)
            track.has_decision = True
        if events:
            track.add_decision(decisions.event_records(events, track.run_id))
        if spec and not track.is_kept:
            self._check_required(spec, "tracing is off and there is no trace_dir")
        return track.run_id

    def _check_required(self, spec: str, lack: str) -> None:
        if (settings := read_spec(spec).trace) and settings.required:
            raise InputError(spec, f"it sets trace.required, but {lack}", "Record the decision, or tell the user so")


def new_run_id() -> str:
    return f"run-{time.time_ns() // 10**6}-{os.urandom(4).hex()}"
