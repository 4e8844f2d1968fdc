"""Finds every hit of a search that has no pages. Neither a full answer nor a short one is taken for all there is."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from skillspec_otel.backends.replies import Reply
from skillspec_otel.model.errors import BackendError, CutShortError, RejectedError, SkillSpecOtelError

type Ask = Callable[[int, int, int], Reply | None]
"""Searches from one time to another, both in nanoseconds and included, for at most so many traces."""

_FIRST_LIMIT = 2**15
_INDEX_ROWS_A_TRACE = 3
_SMALLEST_LIMIT = 10
_LARGEST_LIMIT = 2**18  # Tempo's
_HITS_CHECKED_AT_EACH_END = 100
_SECOND_NS, _MILLISECOND_NS = 10**9, 10**6


class _Window(NamedTuple):
    since_ns: int
    until_ns: int


_BEFORE_ANY_TRACE = _Window(10**18, 10**18 + _SECOND_NS)  # a second in 2001


class Searcher:
    """It remembers what it learns of one backend's limit."""

    def __init__(self, place: str, *, files_by_arrival: bool = False) -> None:
        self.errors: list[SkillSpecOtelError] = []
        self._place = place
        self._files_by_arrival = files_by_arrival
        self._limit = _FIRST_LIMIT
        self._largest_limit = _LARGEST_LIMIT

    def every_hit(self, ask: Ask, since_ns: int, until_ns: int) -> Iterator[Reply]:
        """A trace may be in several of the replies."""
        windows = [_Window(since_ns, until_ns)]
        in_cut_answers: set[str] = set()
        in_whole_answers: set[str] = set()
        while windows:
            window = windows.pop()
            reply, is_full = self._as_many_as_allowed(ask, window)
            if not reply:
                continue
            if self._files_by_arrival or not is_full:  # a shorter window may not find these again
                yield reply
            parts, is_cut = (self._halves(window), True) if is_full else self._parts_with_more(ask, window, reply)
            windows += parts
            (in_cut_answers if is_cut else in_whole_answers).update(reply.trace_ids)
        if self._files_by_arrival and in_cut_answers - in_whole_answers and not self.errors:
            problem = "it cut a search short, and shorter windows cannot find runs that arrived after their own time"
            self.errors.append(CutShortError(self._place, problem, "Raise its max_result_limit, or pull runs by --run"))

    def _as_many_as_allowed(self, ask: Ask, window: _Window) -> tuple[Reply | None, bool]:
        """The answer, and whether it is full even at the largest limit that the backend takes."""
        allowed = 0
        while True:
            try:
                reply = ask(*window, self._limit)
            except RejectedError as refusal:
                is_about_the_limit = re.search("limit|depth|traces", refusal.problem, re.IGNORECASE)
                if self._limit <= _SMALLEST_LIMIT or not is_about_the_limit:
                    raise
                self._limit = self._largest_limit = max(self._limit // 2, allowed, _SMALLEST_LIMIT)
                continue
            is_full = reply is not None and self._is_full(reply)
            if not is_full or self._limit >= self._largest_limit:
                return reply, is_full
            allowed, self._limit = self._limit, min(self._limit * 8, self._largest_limit)

    def _is_full(self, reply: Reply) -> bool:
        # Cassandra's index has a row for each span, and only so many are read. It refuses no limit, as other stores do.
        may_be_cassandra = self._largest_limit == _LARGEST_LIMIT
        has_all_rows = may_be_cassandra and reply.mentions >= _INDEX_ROWS_A_TRACE * self._limit
        return has_all_rows or len(reply.trace_ids) >= self._limit

    def _halves(self, window: _Window) -> list[_Window]:
        if window.until_ns - window.since_ns < 2 * _SECOND_NS:
            problem = f"one second holds more traces than the {self._limit:,} that a search may return"
            raise BackendError(self._place, problem, "Raise its limit, or pull runs by --run")
        middle = sum(window) // 2 // _SECOND_NS * _SECOND_NS
        return [_Window(window.since_ns, middle), _Window(middle, window.until_ns)]

    def _parts_with_more(self, ask: Ask, window: _Window, reply: Reply) -> tuple[list[_Window], bool]:
        """Where to search again, and whether the backend gave fewer traces than were asked for though more match.

        Asked for less time, such a backend gives traces that it left out before.
        """
        if not reply.trace_ids:
            return [], False
        older, middle, newer = _parts_of(window, sorted(reply.starts_ns.values()))
        hits = {part: self._trace_ids(ask, part) for part in (*older, *newer)}
        with_more = [part for part in hits if hits[part] - reply.trace_ids]
        if any(part in older for part in with_more):
            return [*older, *middle, *newer], True
        if all(found == reply.trace_ids for found in hits.values()):
            self._check_heeds_times(ask)
        return with_more, False  # only newer ones, which may just have arrived, and are no reason to doubt the rest

    def _check_heeds_times(self, ask: Ask) -> None:
        if not self.errors and self._trace_ids(ask, _BEFORE_ANY_TRACE):
            problem = "its search ignores the time that is asked for, so nothing shows whether it left runs out"
            advice = "Check for a cache or proxy that drops the query, or pull runs by --run"
            self.errors.append(CutShortError(self._place, problem, advice))

    def _trace_ids(self, ask: Ask, window: _Window) -> set[str]:
        reply = ask(*window, self._limit)
        return reply.trace_ids if reply else set()


def _parts_of(window: _Window, starts_ns: list[int]) -> tuple[list[_Window], list[_Window], list[_Window]]:
    """The window cut up by when its hits began: up to the oldest few, from the newest few, and what lies between.

    Stores drop the oldest hits, the newest, or some of all ages. Each shows at an end, so the middle is not checked.
    """
    if not starts_ns:
        return [], [], []
    # Stores refuse a window that, in their own unit, has no length.
    starts_ns = [start - start % _MILLISECOND_NS for start in starts_ns]
    half = len(starts_ns) // 2
    oldest_end, newest_start = (
        min(_HITS_CHECKED_AT_EACH_END, half),
        max(len(starts_ns) - _HITS_CHECKED_AT_EACH_END, half),
    )
    middle = _Window(starts_ns[oldest_end], starts_ns[newest_start])
    wanted = {starts_ns[0], *middle, starts_ns[-1] + _MILLISECOND_NS}
    cuts = sorted(
        cut for cut in wanted if window.since_ns + _MILLISECOND_NS <= cut <= window.until_ns + 1 - _MILLISECOND_NS
    )
    edges = [window.since_ns, *cuts, window.until_ns + 1] if cuts else []
    parts = [_Window(start, end - 1) for start, end in pairwise(edges)]
    older = [part for part in parts if part.until_ns < middle.since_ns]
    newer = [part for part in parts if part.since_ns >= middle.until_ns]
    return older, [part for part in parts if part not in older + newer], newer
