"""Jaeger, by its v3 API or the older one that its web page uses."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from skillspec_otel.backends.query import Backend, Search
from skillspec_otel.backends.replies import Reply
from skillspec_otel.model.errors import BackendError, RejectedError
from skillspec_otel.model.times import format_time


class Jaeger(Backend):
    name = "Jaeger"
    _has_v3 = _has_old = False
    """With neither, the user has named it, and only its list of services is out of reach."""

    def is_there(self) -> bool:
        self._has_v3 = self._v3_services() is not None
        self._has_old = not self._has_v3 and self._old_services() is not None
        return self._has_v3 or self._has_old

    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]:
        return self.one_by_one(self._trace, trace_ids)

    def _trace(self, trace_id: str) -> Reply | None:
        # Raw, because Jaeger's adjusters can cut a trace short, and change its in-memory store.
        if not self._has_old:
            reply = self.download(f"/api/v3/traces/{trace_id}", {"raw_traces": "true"})
            if reply or self._has_v3:
                return reply
        return self.download(f"/api/traces/{trace_id}", {"raw": "true"})

    def search(self, search: Search) -> Iterator[Reply]:
        # Until v2.19 only the old API filters by attribute, and after v2.20 only v3 is left.
        services, ask = self._old_services(), self._search_old
        if services is None:
            services, ask = self._v3_services(), self._search_v3
        if services is None and not search.service:
            raise BackendError(self.connection.target.shown, "it does not list its services", "Name one with --service")
        for service in [search.service] if search.service else services or ():
            for tag in [dict([tag]) for tag in search.tags] or [{}]:
                try:
                    yield from self.searcher.every_hit(partial(ask, service, tag), search.since_ns, search.until_ns)
                except RejectedError:
                    if not self._has_v3 or ask == self._search_v3:
                        raise
                    # One NaN in anybody's span fails the old API's whole answer.
                    yield from self.searcher.every_hit(
                        partial(self._search_v3, service, tag), search.since_ns, search.until_ns
                    )

    def _v3_services(self) -> list[str] | None:
        answer = self.ask("/api/v3/services")
        return [] if answer == {} else _names(answer, "services")

    def _old_services(self) -> list[str] | None:
        return _names(self.ask("/api/services"), "data")

    def _search_v3(self, service: str, tag: dict[str, str], since_ns: int, until_ns: int, limit: int) -> Reply | None:
        query: dict[str, str | int] = {
            "service_name": service,
            "start_time_min": format_time(since_ns),
            "start_time_max": format_time(until_ns),
            "num_traces": limit,
            "raw_traces": "true",
            **({"attributes": json.dumps(tag)} if tag else {}),
        }
        return self.download("/api/v3/traces", {f"query.{name}": value for name, value in query.items()})

    def _search_old(self, service: str, tag: dict[str, str], since_ns: int, until_ns: int, limit: int) -> Reply | None:
        window = {"start": since_ns // 1000, "end": until_ns // 1000}
        tags = {"tags": json.dumps(tag)} if tag else {}
        return self.download("/api/traces", {"service": service, "limit": limit, "raw": "true", **window, **tags})


def _names(answer: Any, key: str) -> list[str] | None:
    return [str(name) for name in answer[key] or ()] if isinstance(answer, dict) and key in answer else None
