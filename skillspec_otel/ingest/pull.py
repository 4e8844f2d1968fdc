"""Which traces to ask a backend for: what a search finds, the rest of those runs, and the runs that they name."""

import re
import time
from collections.abc import Callable, Iterable

from skillspec_otel.backends.query import Backend, Search
from skillspec_otel.backends.replies import Reply
from skillspec_otel.ingest.assemble import assemble
from skillspec_otel.ingest.index import RunIndex
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.seal import Claim
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS
from skillspec_otel.system.time_limits import time_limit_s
from skillspec_otel.wire import keys
from skillspec_otel.wire.identity import trace_id_of

_SEARCH_TAGS = (
    *((keys.FORMAT, str(version)) for version in keys.READABLE_VERSIONS),
    ("harness_rsi.scope", "in"),
    ("harness_rsi.scope", "out"),
)
_ON_ITS_WAY_S = 60.0
_PAUSE_S = 1.0


class Pull:
    def __init__(
        self,
        source: Source,
        backend: Backend,
        index: RunIndex,
        read: Callable[[Iterable[Reply]], None],
        progress: Callable[[str], None],
    ) -> None:
        """`read` puts the spans of some replies into the index."""
        self._source, self._selection = source, source.selection
        self._backend = backend
        self._index = index
        self._read = read
        self._progress = progress
        self._fetched: set[str] = set()

    def run(self) -> None:
        if self._source.wait_s != 0:
            self._backend.wait_for_backlog(self._progress)
        if self._selection.names_runs:
            self._fetch_named_runs()
            return
        self._search()
        # These are fetched whatever their dates, so that no run just outside the window is called lost.
        self._fetch(_traces_of(self._index.claims.still_unmet()))
        self._follow_leads()
        if self._source.wait_s is None:
            self._wait_for_fresh_losses()
        claims = self._index.claims
        claims.unmet = {claim for claim in claims.still_unmet() if trace_id_of(claim.run_id) in self._fetched}

    def _fetch_named_runs(self) -> None:
        run_ids, trace_ids = self._selection.run_ids or (), self._selection.trace_ids or ()
        # An unsealed run is named after its trace.
        as_trace_ids = {run_id[:32] for run_id in run_ids if re.fullmatch("[0-9a-f]{32}(-[0-9a-f]{16})?", run_id)}
        self._fetch({*trace_ids, *map(trace_id_of, run_ids), *as_trace_ids})
        while self._fetch(self._index.related_traces(None if trace_ids else run_ids)):
            pass

    def _search(self) -> None:
        selection = self._selection
        since_ns, until_ns = max(selection.since_ns or 0, EARLIEST_NS), selection.until_ns or LATEST_NS
        tags = () if self._source.boundary else _SEARCH_TAGS
        known_before = self._index.trace_ids()  # from files, which the backend may have more of
        self._read(self._backend.search_from(Search(since_ns, until_ns, selection.service, tags, keys.FORMAT)))
        self._fetched = self._index.trace_ids() - known_before

    def _follow_leads(self) -> None:
        """A run that is fetched names others in turn. That mends a search that was capped, or slow to index."""
        while self._fetch(self._index.related_traces(None) | _traces_of(self._unmet_in_window())):
            pass

    def _wait_for_fresh_losses(self) -> None:
        give_up_at = time.monotonic() + min(
            time_limit_s(_ON_ITS_WAY_S), self._backend.connection.target.seconds_left / 2
        )
        while time.monotonic() < give_up_at and (run_ids := self._freshly_lost()):
            self._progress(f"Waiting for {counted(len(run_ids), 'run')} that may still be on the way")
            time.sleep(_PAUSE_S)
            self._fetched -= {*map(trace_id_of, run_ids), *self._index.related_traces(run_ids)}
            self._follow_leads()

    def _freshly_lost(self) -> set[str]:
        since_ms = (time.time() - _ON_ITS_WAY_S) * 1000
        fresh = {claim for claim in self._unmet_in_window() if claim.time_ms > since_ms and not claim.unreadable_at}
        suspects = [spans for spans in self._index.runs() if not fresh.isdisjoint(spans.claims)] if fresh else []
        return {run.run_id for spans in suspects for run in assemble(spans) if not fresh.isdisjoint(run.unmet_claims)}

    def _unmet_in_window(self) -> list[Claim]:
        return list(filter(self._selection.is_in_window, self._index.claims.still_unmet()))

    def _fetch(self, trace_ids: set[str]) -> bool:
        """Whether any of them had not been asked for yet."""
        new = trace_ids - self._fetched
        self._fetched |= new
        if new:
            self._read(self._backend.traces(sorted(new)))
        return bool(new)


def _traces_of(claims: Iterable[Claim]) -> set[str]:
    return {trace_id_of(claim.run_id) for claim in claims}
