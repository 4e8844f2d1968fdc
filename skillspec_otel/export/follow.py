"""`export --follow`: ships runs as they grow. The run directories are the spool, and are never written to."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator

from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.export.bookmarks import Sent, Signature, State
from skillspec_otel.export.exporter import ExportOptions, Shipment
from skillspec_otel.export.sinks import Outbox, open_growing
from skillspec_otel.model.errors import BackendError, InputError, NotFoundError, RejectedError, SkillSpecOtelError
from skillspec_otel.model.records import LEDGER, RSI, STREAMS
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.run import Marks
from skillspec_otel.model.spans import Span
from skillspec_otel.runs import names
from skillspec_otel.runs.find import Location
from skillspec_otel.wire.identity import key_of

_WATCHED = (*(names.FILES[stream] for stream in STREAMS), names.LATE, names.ALIGNMENT, names.SUMMARY, names.RECEIPT)
_ABSENT = (0, 0, 0)
_AFTER_FINAL_RESPONSE_S = 2.0  # rows often follow it at once
_SETTLE_S = 1.0  # before a changed file counts as rewritten: it may be half saved, or being deleted
_LONGEST_PAUSE_S = 5.0
_RUNS_A_ROUND = 100
_MOST_KEPT_OPEN = 1000


class _NotYetError(Exception):
    """Look at this run again in a moment."""


def _signature(run: str) -> Signature:
    found = []
    for name in _WATCHED:
        try:
            status = os.lstat(f"{run}/{name}")
            found.append((status.st_ino, status.st_size, status.st_mtime_ns))
        except OSError:
            found.append(_ABSENT)
    return tuple(found)


def _last_growth_ns(signature: Signature) -> int:
    return max(modified_ns for _, _, modified_ns in signature[: len(STREAMS)])


def _only_grew(before: Signature, now: Signature) -> bool:
    lines = [(before[STREAMS.index(stream)], now[STREAMS.index(stream)]) for stream in (LEDGER, RSI)]
    return before[0] == now[0] and all(
        old in (new, _ABSENT) or (old[0] == new[0] and old[1] < new[1]) for old, new in lines
    )


class Follower:
    def __init__(
        self,
        to: str | SendSettings,
        options: ExportOptions,
        state: State,
        *,
        idle_s: float,
        since_ns: int | None,
        tell: Callable[[RunResult | SkillSpecOtelError | str], None],
    ) -> None:
        self.has_lost_spans = False
        self._to, self._options, self._state = to, options, state
        self._idle_s, self._since_ns, self._tell = idle_s, since_ns, tell
        self._seen: dict[str, int] = {}
        self._due: dict[str, float] = {}
        self._open: dict[str, Shipment] = {}
        self._complaints: dict[str, str] = {}
        self._resume_at = 0.0
        self._pause_s = 0.0

    @property
    def is_failing(self) -> bool:
        return self._pause_s > 0

    def notice(self, runs: Iterable[str]) -> None:
        """These may have changed."""
        for run in runs:
            signature = _signature(run)
            if self._seen.get(run) != hash(signature):
                self._seen[run] = hash(signature)
                # The newest first, so that a backlog does not hold up a live run.
                self._due[run] = -_last_growth_ns(signature) / 1e9

    def work(self, *, is_last_chance: bool = False) -> bool:
        """Ship some of what is due. Returns whether more is."""
        now = time.time()
        if now < self._resume_at and not is_last_chance:
            return False
        due = sorted((run for run, due_at in self._due.items() if due_at <= now), key=self._due.__getitem__)
        if due:
            self._round(due[:_RUNS_A_ROUND])
        return len(due) > _RUNS_A_ROUND and not self.is_failing

    def _round(self, runs: list[str]) -> None:
        bookmarks: dict[str, Sent | None] = {}
        results: dict[str, RunResult] = {}
        try:
            with open_growing(self._to, patience_s=0) as sink:
                outbox = Outbox(sink)
                for number, run in enumerate(runs):
                    for spans in self._spans_of(run, bookmarks, results):
                        outbox.add(number, spans)
                outbox.flush()
            if outages := [error for error in outbox.failures.values() if not isinstance(error, RejectedError)]:
                raise outages[0]
            self._state.put(bookmarks)
        except (BackendError, InputError) as error:
            if self._to == "-":
                raise
            self._pause(runs, error)
            return
        if self.is_failing:
            self._pause_s = 0
            self._tell("Spans are going through again.")
        for number, refusal in outbox.failures.items():  # OTLP forbids sending these again
            self.has_lost_spans = True
            self._tell(
                RejectedError(runs[number], refusal.problem, "Mend the cause, and export this run without --follow")
            )
        for run, result in results.items():
            if runs.index(run) not in outbox.failures:
                self._tell(result)

    def _pause(self, runs: list[str], error: SkillSpecOtelError) -> None:
        if not self.is_failing:
            self._tell(f"{error.place}: {error.problem}. The runs wait on disk, and go when that is mended.")
        self._pause_s = min(self._pause_s * 2 or 0.25, _LONGEST_PAUSE_S)
        self._resume_at = time.time() + self._pause_s
        for run in runs:
            self._open.pop(run, None)  # it has read past what was delivered
            self._due[run] = 0

    def _spans_of(
        self, run: str, bookmarks: dict[str, Sent | None], results: dict[str, RunResult]
    ) -> Iterator[list[Span]]:
        del self._due[run]
        signature, sent = _signature(run), self._state.get(run)
        if not _last_growth_ns(signature):
            self._open.pop(run, None)
            self._seen.pop(run, None)
            bookmarks |= {run: None} if sent and not os.path.exists(run) else {}
            return
        if sent and sent.signature == signature and sent.seal.closed:
            return
        if not sent and self._since_ns and _last_growth_ns(signature) < self._since_ns:
            return
        was_open = run in self._open
        try:
            yield from self._advance(run, signature, sent, bookmarks, results)
            self._complaints.pop(run, None)
        except _NotYetError:
            self._due[run] = time.time() + _SETTLE_S
        except NotFoundError:
            pass  # its first record will be noticed
        except InputError as error:
            if was_open:  # reading on from the middle of a rewritten file looks like this too
                self._due[run] = 0
            elif self._complaints.get(run) != str(error) and os.path.exists(run):
                self._complaints[run] = str(error)
                self._tell(error)

    def _advance(
        self,
        run: str,
        signature: Signature,
        sent: Sent | None,
        bookmarks: dict[str, Sent | None],
        results: dict[str, RunResult],
    ) -> Iterator[list[Span]]:
        quiet_s = time.time() - _last_growth_ns(signature) / 1e9
        kept = self._open.pop(run, None)
        # A run that may close is read afresh, so that no edit to its earlier rows goes unseen.
        if sent and kept and _only_grew(sent.signature, signature) and quiet_s < self._patience_s(kept):
            shipment, resume_after = kept, None
        elif not sent or self._reopened(run, sent).still_holds(sent.seal):
            shipment, resume_after = self._reopened(run, sent), sent.seal if sent else None
        else:
            _check_rewritten(run, sent, signature, quiet_s)
            shipment, resume_after = self._reopened(run, None), None
            if shipment.encoder.run_id == sent.run_id:  # else another run has taken the folder
                self._tell(
                    f"{run} was rewritten after it was sent. It goes again as a second run; the first is marked."
                )
                yield [self._reopened(run, sent).tree.mark(Marks(rewritten=True), time.time_ns())]
                shipment = Shipment(Location(run), self._options, key=key_of([sent.key.encode(), b" rewritten"]))
            sent = None
        if not sent and shipment.is_only_a_header and quiet_s < self._idle_s:
            raise _NotYetError

        yield from shipment.spans(resume_after)
        has_grown = not sent or shipment.seal().extent != sent.seal.extent
        left_s = self._patience_s(shipment) - quiet_s
        seal = shipment.seal(
            may_close=(left_s <= 0 and shipment is not kept) or bool(sent and sent.seal.closed and not has_grown)
        )
        late = shipment.late_spans()
        if not sent or seal != sent.seal or len(late) != sent.late_scores:
            yield [*late[sent.late_scores if sent else 0 :], shipment.tree.seal(seal)]
            if not sent or seal.closed != sent.seal.closed:
                results[run] = shipment.result(seal)
        bookmarks[run] = Sent(
            shipment.encoder.run_id, shipment.encoder.key, shipment.tree.root_id, seal, signature, len(late)
        )
        if not seal.closed and (left_s > 0 or shipment is kept):
            self._due[run] = time.time() + max(left_s, 0)
            if len(self._open) < _MOST_KEPT_OPEN:
                self._open[run] = shipment

    def _patience_s(self, shipment: Shipment) -> float:
        return min(self._idle_s, _AFTER_FINAL_RESPONSE_S) if shipment.has_final_response else self._idle_s

    def _reopened(self, run: str, sent: Sent | None) -> Shipment:
        return Shipment(
            Location(run), self._options, key=sent.key if sent else None, root_id=sent.root_id if sent else ""
        )


def _check_rewritten(run: str, sent: Sent, signature: Signature, quiet_s: float) -> None:
    """Raises unless the run now has a new version that is worth sending."""
    if quiet_s < _SETTLE_S:
        raise _NotYetError
    for stream, file in zip(STREAMS, signature, strict=False):
        if stream in sent.seal.streams and file == _ABSENT:
            raise InputError(
                f"{run}/{names.FILES[stream]}", "it was deleted after it was sent", "What was sent stays as it is"
            )
