"""Which run a session was at work on, and when. This alone decides which run a call belongs to.

It is the session's latest run, until the turn that holds the final response has ended. In a later turn it is that run
again only if the turn names it.
"""

import os
from bisect import bisect_right

from msgspec import Struct

from skillspec_otel.agents.tying import Tie


class Period(Struct):
    since_ms: int
    runs: list[str]
    """None, one, or several if it could not be told which."""


class Timeline(Struct):
    periods: list[Period] = []
    begun: set[str] = set()
    """The runs that it was seen to begin, or may have begun."""
    turn_start_ms: int = 0
    is_latest_finished: bool = False
    """The latest run had its final response when the last turn ended."""

    @property
    def latest(self) -> list[str]:
        return self.periods[-1].runs if self.periods else []

    @property
    def all_runs(self) -> list[str]:
        return list(dict.fromkeys(run for period in self.periods for run in period.runs))

    def is_certain(self, run: str) -> bool:
        """Whether the session is known to have worked on it."""
        return any(period.runs == [run] for period in self.periods)

    def runs_at(self, at_ms: int) -> list[str]:
        index = bisect_right(self.periods, at_ms, key=lambda period: period.since_ms)
        return self.periods[index - 1].runs if index else []

    def runs_left_at(self, at_ms: int) -> set[str]:
        """Those that the session had left for another just then, and came back to."""
        index = bisect_right(self.periods, at_ms, key=lambda period: period.since_ms)
        before, after = (
            {run for period in part for run in period.runs} for part in (self.periods[:index], self.periods[index:])
        )
        return (before & after).difference(self.runs_at(at_ms)) if self.runs_at(at_ms) else set()

    def next_runs_in_turn(self, at_ms: int) -> list[str]:
        """Those that the session went on to begin. An agent reads a skill first, and then begins its run."""
        later = (period.runs for period in self.periods if period.runs and period.since_ms >= at_ms)
        return next(later, []) if at_ms >= self.turn_start_ms else []

    def start_turn(self, at_ms: int) -> None:
        self.turn_start_ms = at_ms
        if self.is_latest_finished:
            self._start_period(at_ms, [])

    def begin(self, at_ms: int, tie: Tie) -> None:
        self.begun.update(tie.runs)
        for runs in [[run] for run in tie.runs] if tie.is_certain else [tie.runs]:
            self._start_period(at_ms, runs)

    def work_on(self, at_ms: int, run: str) -> None:
        """The session recorded in this run, which also settles any doubt about which it had begun."""
        for period in self.periods:
            period.runs = [run] if run in period.runs else period.runs
        self.name([run])
        if self.latest != [run]:
            self._start_period(at_ms, [run])

    def name(self, paths: list[str]) -> None:
        """A prompt or a command names these. If one is a finished run of the session's, the turn is that run's."""
        named = {os.path.basename(path) for path in paths}
        own = [run for run in self.all_runs if os.path.basename(run) in named]
        if own and not self.latest:
            self.periods[-1] = Period(max(self.periods[-1].since_ms, self.turn_start_ms), own[-1:])

    def rule_out(self, others_runs: set[str]) -> None:
        for period in self.periods:
            if len(period.runs) > 1:
                period.runs = [run for run in period.runs if run not in others_runs] or period.runs

    def _start_period(self, at_ms: int, runs: list[str]) -> None:
        self.periods.append(Period(max([at_ms, *(period.since_ms for period in self.periods[-1:])]), runs))
        self.is_latest_finished = False
