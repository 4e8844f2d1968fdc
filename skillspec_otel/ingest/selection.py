"""Filters. They choose runs, never spans: all of a chosen run's spans are read."""

from __future__ import annotations

from msgspec import Struct

from skillspec_otel.model.run import WHOLE, Run
from skillspec_otel.model.times import time_of
from skillspec_otel.wire.decoder import Piece
from skillspec_otel.wire.identity import trace_id_of

PROBE_PREFIX = "skillspec-otel-probe-"
"""The runs that `doctor` sends are chosen only by name, so that they never reach a gate."""


class Selection(Struct, frozen=True, kw_only=True):
    run_ids: tuple[str, ...] = ()
    trace_ids: tuple[str, ...] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    service: str | None = None
    skill: str | None = None
    where: tuple[tuple[str, str], ...] = ()

    def chooses(self, run: Run, pieces: list[Piece]) -> bool:
        if run.run_id.startswith(PROBE_PREFIX) and run.run_id not in self.run_ids:
            return False
        if self == _EVERYTHING:
            return True
        is_named = run.run_id in self.run_ids or any(piece.trace_id in self.trace_ids for piece in pieces)
        skills = {piece.skill_id for piece in pieces} - {""}
        return (
            (is_named or not (self.run_ids or self.trace_ids))
            # A run that lost the spans that name its skill may well be this skill's.
            and (self.skill is None or self.skill in skills or (not skills and run.status not in WHOLE))
            and (self.since_ns is None or max(piece.end_ns for piece in pieces) >= self.since_ns)
            and (self.until_ns is None or min(piece.start_ns for piece in pieces) <= self.until_ns)
            and any(self._matches_resource(piece) for piece in pieces)
        )

    def chooses_local(self, run: Run) -> bool:
        """The same, for a run that was read from disk."""
        if self == _EVERYTHING:
            return True
        times = [time for stream in run.records for fields in run.fields(stream) if (time := time_of(fields))]
        piece = Piece(run.run_id, run.key, trace_id=trace_id_of(run.run_id), resource=run.resource)
        piece.skill_id = str(run.first_event().get("skill_id", ""))
        piece.start_ns, piece.end_ns = min(times, default=0), max(times, default=2**63)
        return self.chooses(run, [piece])

    def _matches_resource(self, piece: Piece) -> bool:
        service = str(piece.resource.get("service.name", "")).lower()  # Zipkin lower-cases it
        return (self.service is None or service == self.service.lower()) and all(
            key in piece.resource and _as_text(piece.resource[key]) == value for key, value in self.where
        )


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


_EVERYTHING = Selection()
