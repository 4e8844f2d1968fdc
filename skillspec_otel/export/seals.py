"""Holds each seal back until the runs after it are known, so that it can name its neighbours."""

from collections import deque
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.model.faults import Fault
from skillspec_otel.model.seal import Claim, Seal
from skillspec_otel.model.spans import Attributes, Span
from skillspec_otel.wire.encoder import seal_span
from skillspec_otel.wire.identity import place, trace_id_of
from skillspec_otel.wire.labels import mark_span
from skillspec_otel.wire.neighbours import EACH_SIDE, LastSent, with_repeated


class UnsentSeal(Struct):
    """All that a seal's span needs but its neighbours. Those that the seal has are the ones its earlier seal named."""

    run_id: str
    key: str
    seal: Seal
    time_ns: int
    root_id: str
    resource: Attributes
    failures: list[Fault] = []
    """Those that the run ended with, and that no other span shows."""

    @property
    def claim(self) -> Claim:
        return self.seal.claim(self.run_id, self.key, self.time_ns)

    def span(self, neighbours: list[Claim]) -> Span:
        """Afterwards, the seal has all that the span names."""
        self.seal = replace(self.seal, neighbours=with_repeated(neighbours, self.seal.neighbours))
        span = seal_span(self.run_id, self.key, self.seal, self.time_ns, self.resource)
        mark_span(span, self.failures)
        return place(span, trace_id_of(self.run_id), self.root_id, self.resource)


class Sealed[Owner](Struct):
    """One run of a send."""

    owner: Owner
    claim: Claim
    unsent: UnsentSeal | None
    """None once its seal has gone."""


class SealQueue[Owner]:
    def __init__(self, send: Callable[[Owner, list[Span]], None], sent_before: LastSent | None) -> None:
        """Without `sent_before`, the runs before the first are not known here, and its seal stays unsent."""
        self._send = send
        self._is_start_known = sent_before is not None
        self._before = sent_before or LastSent()
        self._waiting: deque[Sealed[Owner]] = deque()

    def add(self, run: Sealed[Owner]) -> None:
        self._waiting.append(run)
        if len(self._waiting) > EACH_SIDE:
            self._send_next()

    def finish(self) -> None:
        """No more runs follow."""
        while self._waiting:
            self._send_next()

    def _send_next(self) -> None:
        run = self._waiting.popleft()
        before = self._before.others(run.claim.run)
        if run.unsent and (self._is_start_known or len(before) == EACH_SIDE):
            after = [later.claim for later in self._waiting if later.claim.run != run.claim.run]
            self._send(run.owner, [run.unsent.span([*after, *reversed(before)])])
            run.unsent = None
        self._before.add(run.claim)
