"""Grafana Tempo."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from skillspec_otel.backends.query import Backend, Search
from skillspec_otel.backends.replies import Reply

_UNSEARCHED_NS = 30 * 10**9
_NO_SUCH_TRACE = "0" * 31 + "1"


class Tempo(Backend):
    name = "Tempo"
    longest_window_ns = 167 * 3600 * 10**9  # it allows 168 hours, and we round outwards
    furthest_ahead_ns = 4 * longest_window_ns  # each window is a request
    _has_v2 = False

    def is_there(self) -> bool:
        self._has_v2 = isinstance(self.ask(f"/api/v2/traces/{_NO_SUCH_TRACE}"), dict)  # from 2.6, a 200 even so
        if self._has_v2:
            return True
        now_s = int(time.time())
        answer = self.ask("/api/search", {"q": "{}", "limit": 1, "start": now_s - 120, "end": now_s})
        return isinstance(answer, dict) and not answer.keys().isdisjoint(["traces", "metrics"])

    def trace(self, trace_id: str) -> Reply | None:
        # No time window: a block is filed by when its spans arrived, not by their own times.
        reply = self.download(f"/api{'/v2' if self._has_v2 else ''}/traces/{trace_id}")
        if reply is None or not reply.trace_ids:
            return None
        reply.is_cut = re.search(rb'"status"\s*:\s*"PARTIAL"', Path(reply.path).read_bytes()) is not None
        return reply

    def search(self, search: Search) -> Iterator[Reply]:
        if search.until_ns > time.time_ns() - _UNSEARCHED_NS:
            self.notes = ["Tempo leaves the newest 30 seconds out of a search; --run finds a run at once."]
        # A JSON string is also a TraceQL string.
        tags = " || ".join(
            f"span.{key} = {value if value.isdigit() else json.dumps(value)}" for key, value in search.tags
        )
        conditions = [f"({tags})"] if tags else []
        conditions += (
            [f"resource.service.name = {json.dumps(search.service, ensure_ascii=False)}"] if search.service else []
        )
        hits = self.searcher.every_hit(
            partial(self._search, f"{{ {' && '.join(conditions)} }}"), search.since_ns, search.until_ns
        )
        yield from self.traces(
            sorted({trace_id.zfill(32) for reply in hits for trace_id in reply.trace_ids if trace_id.isalnum()})
        )

    def _search(self, query: str, since_ns: int, until_ns: int, limit: int) -> Reply | None:
        window = {"start": since_ns // 10**9, "end": -(-until_ns // 10**9)}
        return self.download("/api/search", {"q": query, "limit": limit, "spss": 1, **window})
