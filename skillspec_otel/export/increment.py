"""Sends what one run has gained since its bookmark, and decides whether it is closed and whether it has ended."""

import os
import time
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.export.bookmarks import Bookmark
from skillspec_otel.export.exporter import ExportOptions, RunExporter
from skillspec_otel.export.file_states import RunFiles
from skillspec_otel.export.seals import UnsentSeal
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.seal import Marks, Seal
from skillspec_otel.model.spans import Span
from skillspec_otel.runs import names
from skillspec_otel.runs.find import Location, last_write
from skillspec_otel.wire.identity import key_of

_SETTLE_S = 1.0  # before a changed file counts as rewritten: it may be half saved, or being deleted
_AFTER_FINAL_RESPONSE_S = 2.0  # rows often follow it at once


class DeletedError(InputError):
    """What was sent of the run is still true."""


class Increment(Struct):
    """What came of one look at a run."""

    bookmark: Bookmark | None = None
    """Where the run stands once the spans are delivered; None if nothing was sent yet."""
    seals: list[UnsentSeal] = []
    """To be sent: none if nothing is new, and the run's own last."""
    result: RunResult | None = None
    """Set if there is a new seal."""
    has_new_state: bool = False
    """It is new, or has just closed, ended or opened again."""
    was_rewritten: bool = False
    look_again_in_s: float | None = None
    exporter: RunExporter | None = None
    """It can go on from where it stopped, if the run only grows."""


class Incrementer:
    def __init__(self, options: ExportOptions, *, is_following: bool) -> None:
        """Unless it `is_following`, there is no later look to wait for, so every seal is closed at once."""
        self._options = options
        self._is_following = is_following

    def send_new(
        self,
        location: Location,
        files: RunFiles,
        sent: Bookmark | None,
        kept: RunExporter | None,
        send: Callable[[list[Span]], None],
        *,
        must_seal: bool,
    ) -> Increment:
        """`kept` is the exporter of the last increment, if any. Raises InputError or NotFoundError."""
        now_ns, written = time.time_ns(), last_write(location)
        # A file that is dated in the future has lain still at least since it was first seen as it is.
        still_since_ns = min(files.last_growth_ns, sent.seen_ns if sent and sent.files == files else now_ns)
        quiet_s = (now_ns - still_since_ns) / 1e9
        may_wait = self._is_following and files.last_growth_ns <= now_ns
        increment, named_before = Increment(), sent.seal.neighbours if sent else ()
        # A run that may close is read afresh, so that no edit to its earlier rows goes unseen.
        if sent and kept and files.only_grew_from(sent.files) and quiet_s < self._patience_s(kept):
            exporter, resume_after = kept, None
        elif not sent or self._reopen(location, sent).still_holds(sent.seal):
            exporter, resume_after = self._reopen(location, sent), sent.seal if sent else None
        elif may_wait and quiet_s < _SETTLE_S:
            return Increment(look_again_in_s=_SETTLE_S)
        else:
            exporter, increment = self._start_anew(location, files, sent, now_ns)
            sent = resume_after = None
        if not sent and may_wait and exporter.is_too_young_for_a_key and quiet_s < self._options.idle_s:
            return Increment(look_again_in_s=_SETTLE_S)

        for spans in exporter.record_spans(partial(exporter.has_ended, quiet_s), resume_after):
            send(spans)
        late = exporter.late_spans()
        send(late[sent.late_scores if sent else 0 :])
        same_as = sent.seal if sent and exporter.encoder.extent == sent.seal.extent else None
        wait_s = self._patience_s(exporter) - quiet_s
        is_waiting = (wait_s > 0 or exporter is kept) and not (same_as and same_as.closed)
        has_ended = exporter.has_ended(quiet_s) or (same_as is not None and same_as.has_ended)
        seal = exporter.seal(written, closed=not is_waiting, has_ended=has_ended)

        seal.neighbours = named_before
        if must_seal or not sent or _says_more(seal, sent.seal) or len(late) != sent.late_scores:
            increment.seals.append(exporter.unsent(seal, now_ns))
            increment.result = exporter.result(seal)
            increment.has_new_state = not sent or (seal.closed, seal.has_ended) != (
                sent.seal.closed,
                sent.seal.has_ended,
            )
        encoder = exporter.encoder
        increment.bookmark = Bookmark(
            encoder.run_id, encoder.key, exporter.tree.root_id, seal, files, len(late), still_since_ns
        )
        if is_waiting:
            increment.look_again_in_s = max(wait_s, 0)
            increment.exporter = None if location.ranges else exporter  # a trace's place in its file changes
        elif seal.unfinished and quiet_s < self._options.idle_s:
            increment.look_again_in_s = self._options.idle_s - quiet_s
        return increment

    def _start_anew(
        self, location: Location, files: RunFiles, sent: Bookmark, now_ns: int
    ) -> tuple[RunExporter, Increment]:
        """For files that no longer begin with what was sent."""
        _check_nothing_deleted(location, files, sent)
        exporter = self._reopen(location, None)
        if exporter.encoder.run_id != sent.run_id:  # another run has taken its place
            return exporter, Increment()
        if exporter.encoder.policy_name != sent.seal.policy and not files.has_shrunk_from(sent.files):
            return exporter, Increment()  # an upgrade masks it otherwise, and the importer checks that that is all
        # One step further than the last seal, so that a neighbour's word on it shows if this one is lost.
        extent = replace(sent.seal.extent, trailing=sent.seal.extent.trailing + 1)
        marked = replace(sent.seal, extent=extent, marks=sent.seal.marks | Marks(rewritten=True))
        increment = Increment(seals=[self._reopen(location, sent).unsent(marked, now_ns)], was_rewritten=True)
        return RunExporter(location, self._options, key=key_of(f"{sent.key} rewritten".encode())), increment

    def _patience_s(self, exporter: RunExporter) -> float:
        """How long the run must lie still before its seal is closed."""
        if not self._is_following:
            return 0
        idle_s = self._options.idle_s
        return min(idle_s, _AFTER_FINAL_RESPONSE_S) if exporter.has_final_response else idle_s

    def _reopen(self, location: Location, sent: Bookmark | None) -> RunExporter:
        if sent is None:
            return RunExporter(location, self._options)
        return RunExporter(location, self._options, key=sent.key, root_id=sent.root_id)


def _says_more(seal: Seal, sent: Seal) -> bool:
    """A file that was only touched is no news, and neither is what a seal of format 1 left unsaid."""
    return replace(seal, last_write=sent.last_write, policy=sent.policy, replayable=sent.replayable) != sent


def _check_nothing_deleted(location: Location, files: RunFiles, sent: Bookmark) -> None:
    for stream in sent.seal.streams:
        if not files.has(stream):
            folder = os.path.dirname(location.path) if location.ranges else location.path
            place = os.path.join(folder, names.FILES[stream])
            raise DeletedError(place, "it was deleted after it was sent", "What was sent stays as it is")
