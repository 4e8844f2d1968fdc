"""What stands behind one `Run`: its live runs, its problems, and the numbering of its items."""

import os
import threading
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from msgspec import Struct
from opentelemetry import trace

from skillspec_otel.conventions.boundary import Boundary
from skillspec_otel.conventions.items import ItemMaker
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.kinds import RUN, TOOL
from skillspec_otel.model.records import Fields
from skillspec_otel.model.seal import LOST_EVIDENCE, Marks
from skillspec_otel.model.times import format_time
from skillspec_otel.recorder import decision as decisions
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.live_run import LiveRun
from skillspec_otel.recorder.tracing import Tracing
from skillspec_otel.runs.names import check_run_id
from skillspec_otel.runs.spec import read_skill_spec
from skillspec_otel.wire.policy import Policy

_MOST_PROBLEMS = 100


class Settings(Struct, frozen=True):
    boundary: Boundary
    policy: Policy
    trace_dir: str | None
    harness_version: str | None
    strict: bool
    tracing: Callable[[], Tracing]
    before_end: Callable[[Recording], None]


class Recording:
    """It has one live run, and a linked one for each further decision. Its methods may be called from any thread."""

    def __init__(
        self,
        settings: Settings,
        run_id: str,
        task: object = None,
        spec: str | None = None,
        *,
        conversation: str | None = None,
    ) -> None:
        self.conversation = conversation
        self.parent_id: str | None = None
        """The run that this one is a sub-agent's part of."""
        self.parent_item_id: str | None = None
        self.item_maker: ItemMaker | None = None
        """For other instrumentation's spans."""
        self.has_ended = False
        self.id = run_id
        self.settings = settings
        self.problems: list[str] = []
        self.handle: object = None
        """The `Run` that the harness holds, if it holds one."""
        self._task = task
        self._spec = spec
        self._live_runs: list[LiveRun] = []
        self._in_forked_process: LiveRun | None = None
        self._item_numbers = count(1)
        self._own_events: list[Fields] = []
        self._deciding = threading.RLock()

    @property
    def first(self) -> LiveRun | None:
        """None until it has begun."""
        return self._live_runs[0] if self._live_runs else None

    def begin(self, host: trace.Span, start_ns: int | None = None) -> None:
        try:
            check_run_id(self.id, "recorder.run")
        except InputError as error:
            self.fail(error)
            self.id = new_run_id()
        self._live_runs.append(self._new_live_run(self.id, host, None, start_ns))

    def end(self, error_type: str | None, crash: Fields | None = None) -> None:
        """`crash` is the item that tells of the error, if the caller has one."""
        if not self.first or self.first.pid != os.getpid():
            return
        self.has_ended = True
        try:
            self.settings.before_end(self)
            if error_type:
                own = {"item_id": self.next_item_id(), "kind": RUN, "time": format_time(time.time_ns())}
                self.add_item(crash or own | {"error_type": error_type}, parent=self.first.root)
            with self._deciding:
                self._end_own_decision()
        except Exception as error:
            self.fail(error, LOST_EVIDENCE, may_raise=error_type is None)
        finally:
            for live in reversed(self._live_runs):
                live.close(error_type)
        if self._spec and not self.first.has_decision:
            self._check_required(self._spec, "no decision was recorded")

    def for_items(self) -> LiveRun:
        """The live run that takes RSI items: the first."""
        if not self._live_runs:
            raise InputError(f"run {self.id}", "it has not begun", "Record inside `with recorder.run(...) as run:`")
        first = self._live_runs[0]
        return first if first.pid == os.getpid() else self._for_forked_process()

    def for_evidence(self) -> LiveRun:
        """The live run that takes decision events and ledger rows: that of the latest decision."""
        for_items, latest = self.for_items(), self._live_runs[-1]
        if latest.pid == os.getpid():
            return latest
        warn("a forked process recorded evidence, which goes to a run of its own and leaves this one unproven", self.id)
        latest.mark(LOST_EVIDENCE)
        return for_items

    def add_row(self, event: str, phase: str | None, fields: Fields) -> None:
        live, now_ns = self.for_evidence(), time.time_ns()
        row: Fields = {"schema": "skillspec.execution.v1", "run_id": live.run_id, "event": event}
        row = decisions.with_fields(row, {"phase": phase, **fields} if phase else fields)
        row.setdefault("at_unix_ms", now_ns // 10**6)
        live.add_row(row, now_ns)

    def next_item_id(self) -> str:
        return f"i{next(self._item_numbers)}"

    def new_item(
        self,
        item_id: str,
        parent_id: str | None,
        time_ns: int,
        kind: str,
        subject: str,
        version: object,
        name: str | None,
        data: Any,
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

    def add_item(self, item: Fields, *, parent: trace.Span | None = None, started: trace.Span | None = None) -> None:
        """`started` is the item's span, if it was started when the item began."""
        live = self.for_items()
        parent = parent or started or live.parent()
        if len(self._live_runs) > 1 and item.get("kind") == TOOL:  # it may serve a later decision, not the first
            item = item | {"may_be_of_another_run": True}
        live.add_item({"trace_id": live.run_id, **item}, time.time_ns(), parent=parent, started=started)

    def add_own_event(self, kind: str, data: Fields) -> None:
        """Events wait for the end of their decision, since each states facts of the whole."""
        self.for_evidence()  # which marks the run at once, should this be a forked process
        event = decisions.own_event(kind, data)
        with self._deciding:
            if kind == "input_received" and any(earlier["kind"] == kind for earlier in self._own_events):
                self._end_own_decision()
            self._own_events.append(event)
            if kind == "outcome_recorded":
                self._end_own_decision()

    def add_decision(self, events: list[Fields], spec: str | None, *, by_harness: bool = False) -> str:
        """Returns the id of the run that holds it."""
        with self._deciding:
            live = self.for_evidence()
            if live.has_decision:  # two in one run would fail alignment
                run_id = f"{self.id}.{len(self._live_runs) + 1}"
                live = self._new_live_run(run_id, self._live_runs[0].root, follows=live)
                self._live_runs.append(live)
            live.has_decision = True
        if events:
            live.add_decision(decisions.event_records(events, live.run_id), by_harness=by_harness)
        if spec and not live.is_kept:
            self._check_required(spec, "tracing is off and there is no trace_dir")
        return live.run_id

    def fail(self, error: Exception, loss: Marks | None = None, *, may_raise: bool = True) -> None:
        """Say that recording failed, and mark the run with what was lost. It raises only if `strict`."""
        self.note(error)
        if loss and self._live_runs:
            try:
                self._live_runs[-1 if loss.withheld else 0].mark(loss)
            except Exception as second:
                self.note(second)
        if self.settings.strict and may_raise:
            raise error

    def note(self, error: Exception) -> None:
        problem = describe(error)
        if problem not in self.problems and len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(problem)
        warn(problem, self.id)

    def _for_forked_process(self) -> LiveRun:
        """A forked process cannot number records in its parent's run, so it gets a linked one."""
        first, pid = self._live_runs[0], os.getpid()
        if not self._in_forked_process or self._in_forked_process.pid != pid:
            self._in_forked_process = self._new_live_run(f"{self.id}.{pid}", first.root, follows=first)
            self._in_forked_process.close()  # nothing ends it later
        return self._in_forked_process

    def _new_live_run(
        self, run_id: str, host: trace.Span, follows: LiveRun | None, start_ns: int | None = None
    ) -> LiveRun:
        settings = self.settings
        live = LiveRun(
            run_id,
            settings.tracing(),
            settings.policy,
            trace_dir=settings.trace_dir,
            host=host,
            follows=follows,
            on_failure=self.fail,
            on_undelivered=self.note,
            start_ns=start_ns,
        )
        header = {
            "trace_id": run_id,
            "schema_version": "2",
            "scope_boundary": settings.boundary.id,
            "task_id": self._task,
            "conversation_id": self.conversation,
            "parent_trace_id": self.parent_id,
            "parent_item_id": self.parent_item_id,
            "harness_version": settings.harness_version,
            "linked_from": self.id if follows else None,
        }
        live.add_item({name: str(value) for name, value in header.items() if value is not None}, 0, parent=live.root)
        live.tracing.describe(live.root, live.encoder.run_labels)
        live.seal()
        return live

    def _end_own_decision(self) -> None:
        events, self._own_events = self._own_events, []
        if events:
            self.add_decision(decisions.envelopes(events, self._spec), self._spec, by_harness=True)

    def _check_required(self, spec: str, lack: str) -> None:
        if (settings := read_skill_spec(spec).trace) and settings.required:
            raise InputError(spec, f"it sets trace.required, but {lack}", "Record the decision, or tell the user so")


def new_run_id() -> str:
    return f"run-{time.time_ns() // 10**6}-{os.urandom(4).hex()}"
