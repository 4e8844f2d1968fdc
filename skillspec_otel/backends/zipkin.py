"""Zipkin."""

from collections.abc import Iterable, Iterator
from functools import partial

from skillspec_otel.backends.query import Backend, Parameters, Search
from skillspec_otel.backends.replies import Reply


class Zipkin(Backend):
    name = "Zipkin"

    def is_there(self) -> bool:
        return isinstance(self.ask("/api/v2/services"), list)

    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]:
        return self.one_by_one(self._trace, trace_ids)

    def _trace(self, trace_id: str) -> Reply | None:
        return self.download(f"/api/v2/trace/{trace_id}")

    def search(self, search: Search) -> Iterator[Reply]:
        service = {"serviceName": search.service.lower()} if search.service else {}
        for tag in [{"annotationQuery": f"{key}={value}"} for key, value in search.tags] or [{}]:
            yield from self.searcher.every_hit(partial(self._search, service | tag), search.since_ns, search.until_ns)

    def _search(self, query: Parameters, since_ns: int, until_ns: int, limit: int) -> Reply | None:
        end_ms = -(-until_ns // 10**6)
        return self.download(
            "/api/v2/traces", {**query, "endTs": end_ms, "lookback": end_ms - since_ns // 10**6, "limit": limit}
        )
