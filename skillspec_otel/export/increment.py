"""Sends what one run has gained since its bookmark, and decides whether its seal may close."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from msgspec import Struct

from skillspec_otel.export.bookmarks import Bookmark
from skillspec_otel.export.exporter import ExportOptions, RunExporter
from skillspec_otel.export.file_states import RunFiles
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.seal import Marks
from skillspec_otel.model.spans import Span
from skillspec_otel.runs import names
from skillspec_otel.runs.find import Location
from skillspec_otel.wire.identity import key_of

SETTLE_S = 1.0
"""How long a changed file must lie still to count as rewritten. It may be half saved, or being deleted."""
_AFTER_FINAL_RESPONSE_S = 2.0  # rows often follow it at once


class Increment(Struct):
    """What came of one look at a run."""

    bookmark: Bookmark | None = None
    """Where the run stands once the spans are delivered; None if nothing was sent yet."""
    result: RunResult | None = None
    """Set if the run is new, or has just closed or opened again."""
    was_rewritten: bool = False
    look_again_in_s: float | None = None
    exporter: RunExporter | None = None
    """It can go on from where it stopped, if the run only grows."""


class Incrementer:
    def __init__(self, options: ExportOptions, idle_s: float) -> None:
        self._options = options
        self._idle_s = idle_s

    def send_new(
        self,
        location: Location,
        files: RunFiles,
        sent: Bookmark | None,
        kept: RunExporter | None,
        send: Callable[[list[Span]], None],
    ) -> Increment:
        """`kept` is the exporter of the last increment, if any. Raises InputError or NotFoundError."""
        quiet_s = time.time() - files.last_growth_ns / 1e9
        was_rewritten = False
        # A run that may close is read afresh, so that no edit to its earlier rows goes unseen.
        if sent and kept and files.only_grew_from(sent.files) and quiet_s < self._patience_s(kept):
            exporter, resume_after = kept, None
        elif not sent or self._reopen(location, sent).still_holds(sent.seal):
            exporter, resume_after = self._reopen(location, sent), sent.seal if sent else None
        elif quiet_s < SETTLE_S:
            return Increment(look_again_in_s=SETTLE_S)
        else:
            _check_nothing_deleted(location, files, sent)
            exporter, resume_after = self._reopen(location, None), None
            was_rewritten = exporter.encoder.run_id == sent.run_id  # else another run has taken its place
            if was_rewritten:
                send([self._reopen(location, sent).tree.mark(Marks(rewritten=True), time.time_ns())])
                exporter = RunExporter(location, self._options, key=key_of(f"{sent.key} rewritten".encode()))
            sent = None
        if not sent and exporter.is_too_young_for_a_key and quiet_s < self._idle_s:
            return Increment(look_again_in_s=SETTLE_S)

        for spans in exporter.record_spans(resume_after):
            send(spans)
        late = exporter.late_spans()
        wait_s = self._patience_s(exporter) - quiet_s
        is_waiting = wait_s > 0 or exporter is kept
        stays_closed = sent is not None and sent.seal.closed and exporter.encoder.extent == sent.seal.extent
        seal = exporter.seal(may_close=stays_closed or not is_waiting)
        if not sent or seal != sent.seal or len(late) != sent.late_scores:
            send([*late[sent.late_scores if sent else 0 :], exporter.tree.seal(seal)])

        encoder = exporter.encoder
        bookmark = Bookmark(encoder.run_id, encoder.key, exporter.tree.root_id, seal, files, len(late))
        increment = Increment(bookmark, was_rewritten=was_rewritten)
        if not sent or seal.closed != sent.seal.closed:
            increment.result = exporter.result(seal)
        if is_waiting and not seal.closed:
            increment.look_again_in_s = max(wait_s, 0)
            increment.exporter = None if location.ranges else exporter  # a trace's place in its file changes
        return increment

    def _patience_s(self, exporter: RunExporter) -> float:
        """How long the run must lie still before it is closed."""
        return min(self._idle_s, _AFTER_FINAL_RESPONSE_S) if exporter.has_final_response else self._idle_s

    def _reopen(self, location: Location, sent: Bookmark | None) -> RunExporter:
        if sent is None:
            return RunExporter(location, self._options)
        return RunExporter(location, self._options, key=sent.key, root_id=sent.root_id)


def _check_nothing_deleted(location: Location, files: RunFiles, sent: Bookmark) -> None:
    for stream in sent.seal.streams:
        if not files.has(stream):
            folder = os.path.dirname(location.path) if location.ranges else location.path
            place = os.path.join(folder, names.FILES[stream])
            raise InputError(place, "it was deleted after it was sent", "What was sent stays as it is")
