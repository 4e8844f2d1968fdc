"""Grafana Tempo. It files a trace by when it arrived, so a search must cover both that time and its spans' own."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import Struct

from skillspec_otel.backends.query import Backend, Search
from skillspec_otel.backends.replies import Reply
from skillspec_otel.model.errors import RejectedError
from skillspec_otel.model.times import parse_duration_s

_NO_SUCH_TRACE = "0" * 31 + "1"
_SECOND_NS = 10**9
_USUAL_MAX_DURATION_S = 168 * 3600
_ROUNDING_S = 2  # a window goes in whole seconds, rounded outwards
_SHORTEST_MAX_DURATION_S = 60
_TOO_LONG = re.compile(r"start and end exceeds ((?:\d+[hms])+)")
_WHAT_A_SEARCH_MISSES = (
    "Tempo cannot yet search a run that has just arrived: for 30 seconds, or for up to 30 minutes if it had ended over "
    "15 minutes before it was sent. --run finds any run at once, and `export --restamp` avoids the longer wait."
)


class _Status(Struct):
    status: str | int = ""
    message: str = ""


class Tempo(Backend):
    name = "Tempo"
    files_by_arrival = True
    _has_v2 = False
    _max_duration_s = _USUAL_MAX_DURATION_S

    def is_there(self) -> bool:
        self._has_v2 = isinstance(self.ask(f"/api/v2/traces/{_NO_SUCH_TRACE}"), dict)  # from 2.6, a 200 even so
        if self._has_v2:
            return True
        now_s = int(time.time())
        answer = self.ask("/api/search", {"q": "{}", "limit": 1, "start": now_s - 60, "end": now_s})
        return isinstance(answer, dict) and not answer.keys().isdisjoint(["traces", "metrics"])

    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]:
        return self.one_by_one(self._trace, trace_ids)

    def _trace(self, trace_id: str) -> Reply | None:
        if self._has_v2:
            reply = self.download(f"/api/v2/traces/{trace_id}", {"span_pruning": "false"})
        else:
            reply = self.download(f"/api/traces/{trace_id}")
        if reply is None or not reply.trace_ids:
            return None
        if self._has_v2 and (answer := self.decoded(reply, _Status)).status == "PARTIAL":
            why = self.connection.target.redact(answer.message) or "it may be over max_bytes_per_trace"
            reply.cut_by = f"Tempo gave only a part of the trace ({why})"
        return reply

    def search(self, search: Search) -> Iterator[Reply]:
        self.notes.append(_WHAT_A_SEARCH_MISSES)
        while True:
            try:
                return self.traces(sorted(set(self._hits(search))))
            except RejectedError as refusal:
                named = _TOO_LONG.search(refusal.problem)  # each tenant has its own limit
                limit_s = int((named and parse_duration_s(named[1])) or 0)
                if not _SHORTEST_MAX_DURATION_S <= limit_s < self._max_duration_s:
                    raise
                self._max_duration_s = limit_s

    def _hits(self, search: Search) -> Iterator[str]:
        for since_ns, until_ns in self._windows(search):
            for reply in self.searcher.every_hit(partial(self._search, _trace_ql(search)), since_ns, until_ns):
                begun = (hit for hit in reply.trace_ids if reply.starts_ns.get(hit, 0) <= search.until_ns)
                yield from (trace_id.zfill(32) for trace_id in begun if trace_id.isalnum())
        if time.time_ns() - search.since_ns > self._max_duration_s * _SECOND_NS:
            hours = self._max_duration_s / 3600
            self.notes.append(
                f"Tempo searches {hours:g} hours at a time, so a run that arrived over {hours / 2:g} hours after it "
                "ran may be missed. Send old runs with `export --restamp`."
            )

    def _windows(self, search: Search) -> Iterator[tuple[int, int]]:
        """Back from half a window past now, for a clock that is fast. Each overlaps the next by half."""
        half_ns = (self._max_duration_s - _ROUNDING_S) * _SECOND_NS // 2
        for middle_ns in range(max(time.time_ns(), search.since_ns), 0, -half_ns):
            if middle_ns - half_ns <= search.until_ns:
                yield max(middle_ns - half_ns, search.since_ns), middle_ns + half_ns
            if middle_ns - half_ns <= search.since_ns:
                return

    def _search(self, query: str, since_ns: int, until_ns: int, limit: int) -> Reply | None:
        window = {"start": since_ns // _SECOND_NS, "end": -(-until_ns // _SECOND_NS)}
        return self.download("/api/search", {"q": query, "limit": limit, "spss": 1, **window})


def _trace_ql(search: Search) -> str:
    """A JSON string is also a TraceQL string."""
    tags = " || ".join(f"span.{key} = {value if value.isdigit() else json.dumps(value)}" for key, value in search.tags)
    conditions = [f"({tags})"] if tags else []
    if search.service:
        conditions.append(f"resource.service.name = {json.dumps(search.service, ensure_ascii=False)}")
    return f"{{ {' && '.join(conditions)} }}"
