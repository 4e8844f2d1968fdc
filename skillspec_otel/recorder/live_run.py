"""One run's records on their way out, live: to its directory first, then through the encoder to the tracer."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from typing import Concatenate
from weakref import WeakValueDictionary

from opentelemetry import trace
from opentelemetry.trace import Link, NonRecordingSpan, SpanContext, StatusCode

from skillspec_otel.model.errors import InputError, SkillSpecOtelError, file_errors
from skillspec_otel.model.records import DECISION, LEDGER, RSI, STREAMS, Fields, Stream
from skillspec_otel.model.seal import LOST_EVIDENCE, Claim, FileEnds, LastWrite, Marks
from skillspec_otel.model.spans import Span
from skillspec_otel.recorder.json_text import to_json
from skillspec_otel.recorder.reentry import record_turns
from skillspec_otel.recorder.tracing import Tracing
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.live_writer import LiveWriter
from skillspec_otel.runs.loader import load_run
from skillspec_otel.runs.receipt import Receipt
from skillspec_otel.system.forks import SharedFlag, at_fork, is_worker_process
from skillspec_otel.wire import keys, labels
from skillspec_otel.wire.encoder import Encoder, seal_span
from skillspec_otel.wire.identity import trace_id_of
from skillspec_otel.wire.neighbours import with_repeated
from skillspec_otel.wire.policy import Policy

_SEAL_EVERY_NS = 5 * 10**9
_BURST_NS = 50 * 10**6  # rows closer together than this share a span, so that they do not flood the host's queue

_open_runs: WeakValueDictionary[str, LiveRun] = WeakValueDictionary()


def _whole_or_noted[**P](method: Callable[Concatenate[LiveRun, P], None]) -> Callable[Concatenate[LiveRun, P], None]:
    """It never starts within another such method, and an interruption of it does not go unnoticed."""

    @wraps(method)
    def in_turn(live: LiveRun, /, *args: P.args, **kwargs: P.kwargs) -> None:
        def work() -> None:
            try:
                method(live, *args, **kwargs)
            except BaseException as error:
                live._is_out_of_step |= not isinstance(error, SkillSpecOtelError)
                raise

        record_turns.in_turn(work)

    return in_turn


def seal_open_runs() -> bool:
    """That sends the rows which they hold back. False if it must wait for a record that the caller interrupted."""
    for reference in _open_runs.valuerefs():
        if (live := reference()) and live.pid == os.getpid():
            live.send_held_rows()
    return not record_turns.is_at_work


class LiveRun:
    def __init__(
        self,
        run_id: str,
        tracing: Tracing,
        policy: Policy,
        *,
        trace_dir: str | None,
        host: trace.Span,
        follows: LiveRun | None,
        on_failure: Callable[[Exception], None],
        on_undelivered: Callable[[Exception], None],
        start_ns: int | None = None,
    ) -> None:
        now_ns = time.time_ns()
        self.run_id = run_id
        self.pid = os.getpid()
        self.tracing = tracing
        self._new_encoder = partial(Encoder, run_id, policy, time_ns=now_ns, key=os.urandom(16).hex())
        self.encoder = self._new_encoder()
        self.has_decision = False
        self.on_undelivered = on_undelivered
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(STREAMS, 0)
        self._rows: list[bytes] = []
        self._rows_sent_ns = 0
        self._seal_due_ns = now_ns + _SEAL_EVERY_NS
        self._is_closed = False
        self._is_out_of_step = False
        """A record was interrupted half way, as by Ctrl-C, so the encoder's count and hash cannot be trusted."""
        self._marks = Marks()
        self._is_decided_by_harness = False
        self._neighbours: tuple[Claim, ...] = ()
        self._child_recorded_evidence: SharedFlag | None = None
        _open_runs[self.encoder.key] = self
        tracing.report_losses_to(self, self.encoder.key)
        receipt = Receipt(
            format=keys.FORMAT_VERSION,
            written_by="recorder",
            run_id=run_id,
            key=self.encoder.key,
            status="complete",
            content=policy.content,
            mask=policy.patterns,
        )
        self._writer: LiveWriter | None = None
        if trace_dir is not None:
            try:
                with file_errors(trace_dir, "write"):
                    self._writer = LiveWriter(trace_dir, receipt)
            except Exception as error:
                on_failure(error)
        self.path = self._writer.path if self._writer else None
        self._known_traces = {trace_id_of(self.encoder.run_id)}
        self.root = self._start_root(host, follows, start_ns or now_ns)
        self._trace_id = self.root.get_span_context().trace_id
        self._is_traced = self.root.is_recording()

    @property
    def is_kept(self) -> bool:
        """Whether what is recorded goes anywhere."""
        return self._writer is not None or self._is_traced

    def parent(self) -> trace.Span | None:
        """None, for the current span, if that is in this run's trace; otherwise the run's own."""
        return None if trace.get_current_span().get_span_context().trace_id == self._trace_id else self.root

    @_whole_or_noted
    def add_decision(self, records: list[bytes], *, by_harness: bool) -> None:
        with self._lock:
            self._is_decided_by_harness = by_harness
            if by_harness:
                self._write(lambda writer: writer.note(Marks(), decided_by_harness=True))
            self._write(lambda writer: writer.write_decision(records))
            self._counts[DECISION] = len(records)
            spans = [] if self._is_out_of_step else self.encoder.encode({DECISION: records})
        self.tracing.describe(self.root, labels.decision_summary(spans))
        self._emit(spans, self.parent())
        self.seal()

    def add_row(self, fields: Fields, now_ns: int) -> None:
        self._add_row(to_json(fields), now_ns, self.parent())

    @_whole_or_noted
    def _add_row(self, text: bytes, now_ns: int, parent: trace.Span | None) -> None:
        spans = []
        with self._lock:
            self._rows.append(self._record(LEDGER, text))
            if len(self._rows) >= keys.MAX_EVENTS or now_ns - self._rows_sent_ns > _BURST_NS:
                self._rows_sent_ns, spans = now_ns, self._encode_rows()
        self._emit(spans, parent)
        self._seal_if_due(now_ns)

    def add_item(
        self, fields: Fields, now_ns: int, *, parent: trace.Span | None, started: trace.Span | None = None
    ) -> None:
        """`started` is the item's span, if it was started when the item began."""
        self._add_item(to_json(fields, may_hold_bytes="data" in fields or "name" in fields), now_ns, parent, started)

    @_whole_or_noted
    def _add_item(self, text: bytes, now_ns: int, parent: trace.Span | None, started: trace.Span | None) -> None:
        with self._lock:
            record = self._record(RSI, text)
            if self._is_out_of_step:
                return
            span, *parts = self.encoder.encode_item(record)
        if started:
            self.tracing.end_as(started, span)
        else:
            if isinstance(parent, NonRecordingSpan):  # another library's span of this call, which has the kind already
                span.attributes[keys.SPAN_KIND] = labels.CHAIN
            self.tracing.emit(span, parent)
        if parts:
            self._emit(parts, self.root)
        self._seal_if_due(now_ns)

    @_whole_or_noted
    def mark(self, marks: Marks) -> None:
        """Say that something was not recorded, so that the run cannot pass for whole: on disk, and in telemetry."""
        is_forked = os.getpid() != self.pid
        # In a forked process the lock may be held for ever, by a thread that only the parent has.
        with nullcontext() if is_forked else self._lock:
            if self._marks.includes(marks):
                return
            self._marks |= marks
            if is_forked and marks.withheld and self._child_recorded_evidence:
                self._child_recorded_evidence.set()  # so the parent's seal says so too, should this span be lost
            self._write(lambda writer: writer.note(marks))
        self.tracing.emit(self.encoder.mark_span(marks, time.time_ns()), self.root)
        if is_forked:
            self.tracing.send_queued()

    def send_held_rows(self) -> None:
        if self._rows:
            self.seal()

    @_whole_or_noted
    def seal(self) -> None:
        now_ns = time.time_ns()
        with self._lock:
            spans = self._encoded_afresh() if self._is_out_of_step and self._is_closed else self._encode_rows()
            if self._is_out_of_step:  # it stays open in telemetry, and so cannot pass for whole
                return
            tails = {stream: "" if stream == DECISION else "\n" for stream, count in self._counts.items() if count}
            if self._child_recorded_evidence and self._child_recorded_evidence.is_set():
                self._marks |= LOST_EVIDENCE
            seal = self.encoder.seal(FileEnds(tails), self._marks, closed=self._is_closed)
            run_id, key = self.encoder.run_id, self.encoder.key
            seal.replayable = self.encoder.masker.is_task_replayable and not self._is_decided_by_harness
            seal.last_write = LastWrite(now_ns // 10**6)
            sealed_last = self.tracing.name_and_note(seal.claim(run_id, key, now_ns))
            seal.neighbours = self._neighbours = with_repeated(reversed(sealed_last), self._neighbours)
            self._seal_due_ns = now_ns + _SEAL_EVERY_NS
            if self._is_closed and self._writer:
                self._writer.close()
        self._emit([*spans, seal_span(run_id, key, seal, now_ns, self.tracing.own_resource)], self.root)
        if self._is_closed and is_worker_process():
            self.tracing.send_queued()  # such a process ends without waiting for it
        elif self._is_closed:
            self.tracing.send_soon()

    @_whole_or_noted
    def close(self, error_type: str | None = None) -> None:
        """Records that still come after this each get a further closed seal."""
        with self._lock:
            rows = self._encode_rows(is_last=True)
        self._emit(rows, self.root)
        if failures := self.encoder.failures_not_shown:
            self.tracing.describe(self.root, {keys.FAULT: failures[0].kind})
        self.tracing.end(self.root, error_type or labels.error_message(failures) or None)
        self._is_closed = True
        _open_runs.pop(self.encoder.key, None)
        try:
            with self._lock:
                self._write(lambda writer: writer.note(Marks(), ended=True))
        finally:
            self.seal()

    def point_to(self, span: SpanContext) -> None:
        """Say in the run's computed trace, where a pull looks first, that it has spans in that span's trace."""
        run_id, trace_id, now_ns = self.encoder.run_id, f"{span.trace_id:032x}", time.time_ns()
        if trace_id not in self._known_traces:
            self._known_traces.add(trace_id)
            attributes = self.encoder.identity() | {keys.POINTER: trace_id}
            pointer = self.tracing.start_in_computed_trace(run_id, keys.POINTER_SPAN, now_ns, attributes, [Link(span)])
            self.tracing.end(pointer, end_ns=now_ns)

    def prepare_for_fork(self) -> None:
        self._child_recorded_evidence = self._child_recorded_evidence or SharedFlag()

    def _start_root(self, host: trace.Span, follows: LiveRun | None, now_ns: int) -> trace.Span:
        run_id, context = self.encoder.run_id, host.get_span_context()
        identity = self.encoder.identity() | self.encoder.run_labels
        links = [Link(follows.root.get_span_context())] if follows else []
        if not context.trace_flags.sampled:
            links += [Link(context)] if context.is_valid else []
            return self.tracing.start_in_computed_trace(run_id, keys.RUN_SPAN, now_ns, identity, links)
        root = self.tracing.start(keys.RUN_SPAN, host, now_ns, identity, links)
        self.point_to(root.get_span_context())
        return root

    def _record(self, stream: Stream, text: bytes) -> bytes:
        if self._writer:
            self._write(lambda writer: writer.append(stream, text))
        self._counts[stream] += 1
        return text if self._counts[stream] == 1 else b"\n" + text

    def _write(self, write: Callable[[LiveWriter], None]) -> None:
        if writer := self._writer:
            try:
                with file_errors(writer.path, "write"):
                    write(writer)
            except Exception as error:
                self._writer = None
                writer.abandon()
                self._on_failure(error)

    def _encode_rows(self, *, is_last: bool = False) -> list[Span]:
        rows, self._rows = self._rows, []
        return self.encoder.encode({LEDGER: rows}, is_last=is_last) if rows and not self._is_out_of_step else []

    def _encoded_afresh(self) -> list[Span]:
        """All that its files hold. What was sent before the interruption is the start of that, and so counts once."""
        if not self._writer:
            advice = "Give the Recorder a trace_dir, from which it can then send the run again"
            self.on_undelivered(InputError(f"run {self.run_id}", "a record was interrupted, so it stays open", advice))
            return []
        records = load_run(Location(self._writer.path)).records
        self.encoder, self._rows, self._is_out_of_step = self._new_encoder(), [], False
        self._counts = {stream: len(records.get(stream, ())) for stream in STREAMS}
        return self.encoder.encode({stream: list(records[stream]) for stream in STREAMS if stream in records})

    def _emit(self, spans: list[Span], parent: trace.Span | None) -> None:
        for span in spans:
            self.tracing.emit(span, parent)
            if keys.FAULT in span.attributes and not self._is_closed:
                self.root.set_status(StatusCode.ERROR, span.error)

    def _seal_if_due(self, now_ns: int) -> None:
        if self._is_closed or now_ns > self._seal_due_ns:
            self.seal()


def _prepare_open_runs_for_fork() -> None:
    for reference in _open_runs.valuerefs():  # a copy, since other threads may be opening runs
        if live := reference():
            live.prepare_for_fork()


at_fork(before=_prepare_open_runs_for_fork)
