"""The `with` blocks of a run, and where in them the running code is."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from types import TracebackType
from typing import Any, NamedTuple, Self

from opentelemetry import context, trace

from skillspec_otel.model.seal import LOST_EVIDENCE, LOST_ITEM, Marks
from skillspec_otel.recorder.recording import Recording
from skillspec_otel.recorder.twin import TwinFinder
from skillspec_otel.wire import keys, labels
from skillspec_otel.wire.values import clip


class Position(NamedTuple):
    recording: Recording | None = None
    item_id: str | None = None
    turn_id: str | None = None
    phase: str | None = None
    twin_finder: TwinFinder | None = None


_NOWHERE = Position()
_position: ContextVar[Position] = ContextVar("skillspec_otel.position", default=_NOWHERE)

# Span processors, asked for the position at the current span when the context holds none.
position_finders: list[Callable[[], Position | None]] = []


position_in_context = _position.get


def current_position() -> Position:
    position = _position.get()
    if position.recording is None:
        return next(filter(None, (find() for find in position_finders)), position)
    return position


def position_in(recording: Recording) -> Position:
    position = current_position()
    return position if position.recording is recording else _NOWHERE


class Block:
    """For `with` and `async with`. It never hides the harness's exception, and adds one only under `strict`."""

    _loss: Marks | None = None

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._tokens: tuple[Token[Position], Any] | None = None
        self._entered_by: int | None = None

    def __enter__(self) -> Self:
        self._entered_by = os.getpid()
        try:
            self._enter()
        except Exception as error:
            if self._recording.settings.strict:
                self._leave()
            self._recording.fail(error, self._loss)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        is_ordinary_end = kind is GeneratorExit or (isinstance(error, SystemExit) and not error.code)
        try:
            if os.getpid() == self._entered_by:  # a forked child that exits unwinds through its parent's blocks
                self._exit(None if kind is None or is_ordinary_end else kind.__name__)
        except Exception as failure:
            self._recording.fail(failure, self._loss, may_raise=kind is None)
        finally:
            self._leave()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, None)

    def _enter(self) -> None:
        raise NotImplementedError

    def _exit(self, error_type: str | None) -> None:
        raise NotImplementedError

    def _become_current(self, span: trace.Span | None, position: Position) -> None:
        self._tokens = _position.set(position), span and context.attach(trace.set_span_in_context(span))

    def _leave(self) -> None:
        if tokens := self._tokens:
            self._tokens = None
            try:
                _position.reset(tokens[0])
            except ValueError:  # a generator finished in another context, which never held the position
                return
            if tokens[1]:
                context.detach(tokens[1])


class Resumption(Block):
    def _enter(self) -> None:
        self._become_current(self._recording.for_items().root, Position(self._recording))

    def _exit(self, error_type: str | None) -> None:
        pass


class _Grouping(Block):
    """A block whose span carries no record."""

    def __init__(self, recording: Recording, name: str) -> None:
        super().__init__(recording)
        self._name = str(name)
        self._span: trace.Span | None = None

    def _start(self, name: Callable[[str], str], attribute: str | None = None) -> trace.Span:
        live = self._recording.for_items()
        shown = clip(live.encoder.masker.text(self._name))
        attributes = live.encoder.identity() | ({attribute: shown} if attribute else {})
        self._span = live.tracing.start(name(shown), live.parent(), time.time_ns(), attributes)
        return self._span

    def _exit(self, error_type: str | None) -> None:
        if self._span:
            self._recording.for_items().tracing.end(self._span, error_type)


class Turn(_Grouping):
    def _enter(self) -> None:
        self._become_current(
            self._start(str), Position(self._recording, self._name, self._name, position_in(self._recording).phase)
        )


class PhaseBlock(_Grouping):
    _loss = LOST_EVIDENCE

    def _enter(self) -> None:
        self._become_current(
            self._start(labels.phase_span_name, keys.PHASE),
            position_in(self._recording)._replace(recording=self._recording, phase=self._name),
        )
        self._recording.add_row("phase_started", self._name, {})

    def _exit(self, error_type: str | None) -> None:
        try:
            outcome = {"message": error_type} if error_type else {}
            self._recording.add_row("phase_blocked" if error_type else "phase_completed", self._name, outcome)
            self._recording.for_evidence().seal()
        finally:
            super()._exit(error_type)


class Step(Block):
    """A timed item. Until its block ends, set its `subject`, `version`, `name` or `data`, or call `update`."""

    _loss = LOST_ITEM

    def __init__(
        self,
        recording: Recording,
        kind: str,
        subject: str,
        version: object,
        name: str | None,
        data: Any,
        *,
        is_parent: bool = True,
    ) -> None:
        super().__init__(recording)
        self._is_parent = is_parent
        self.kind, self.subject, self.version, self.name, self.data = kind, subject, version, name, data
        self.id = recording.next_item_id()
        self._span: trace.Span | None = None
        self._amounts: dict[str, float] = {}
        self._inside = _NOWHERE
        self._parent_id: str | None = None
        self._twin_finder = TwinFinder(self.id, kind, subject)

    def update(
        self,
        *,
        subject: str | None = None,
        version: object = None,
        name: str | None = None,
        data: Any = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Change what is given. A dict of `data` is merged into the one that is there."""
        amounts = {"input_tokens": input_tokens, "output_tokens": output_tokens, "cost_usd": cost_usd}
        self._amounts |= {field: amount for field, amount in amounts.items() if amount is not None}
        self.subject = self.subject if subject is None else subject
        self.version = self.version if version is None else version
        self.name = self.name if name is None else name
        if data is not None:
            self.data = self.data | data if isinstance(self.data, dict) and isinstance(data, dict) else data

    def _enter(self) -> None:
        live = self._recording.for_items()
        _, self._parent_id, turn_id, phase, _ = position_in(self._recording)
        self._inside = Position(self._recording, self.id, turn_id, phase, self._twin_finder)
        self._start_ns = time.time_ns()
        # Unnamed until it ends, when its record has been masked.
        self._span = live.tracing.start("step", live.parent(), self._start_ns)
        if self._is_parent:
            self._become_current(self._span, self._inside)

    def _exit(self, error_type: str | None) -> None:
        if not self._span:
            return
        item = self._recording.new_item(
            self.id, self._parent_id, self._start_ns, self.kind, self.subject, self.version, self.name, self.data
        )
        item["duration_ms"] = (time.time_ns() - self._start_ns) // 1000 / 1000
        added, children = self._twin_finder.settle()
        item |= added | self._amounts
        if error_type:
            item["error_type"] = error_type
        for child in children:
            self._recording.add_item(child, parent=self._span)
        self._recording.add_item(item, started=self._span)


@contextmanager
def within(step: Step | None) -> Iterator[None]:
    """For one stretch of a generator's work. A block that the generator opens, and leaves open, stays in force."""
    outside = _position.get()
    if step and outside.item_id == step._parent_id:
        _position.set(step._inside)
    try:
        yield
    finally:
        if step and _position.get() is step._inside:
            _position.set(outside)
