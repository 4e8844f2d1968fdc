"""What Jaeger, Tempo and Zipkin have in common: asking for traces, by id and by search."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace
from urllib3 import BaseHTTPResponse

from skillspec_otel.backends.connection import CONNECTIONS, Connection
from skillspec_otel.backends.replies import Reply
from skillspec_otel.backends.searching import Searcher
from skillspec_otel.backends.settings import with_path
from skillspec_otel.model.batches import in_batches
from skillspec_otel.model.errors import BackendError, RejectedError
from skillspec_otel.model.times import LATEST_NS
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.stopping import result_of

Parameters = Mapping[str, str | int]

_OVERLAP_BYTES = 1024  # enough for an id and its time that straddle two blocks
_BLOCK_BYTES = 2**20
_MAX_REPLY_BYTES = 2**33
_SMALL_ANSWER_S = 20.0
_WEEK_NS = 7 * 86_400 * 10**9


class Search(msgspec.Struct, frozen=True):
    since_ns: int
    until_ns: int
    service: str | None
    tags: tuple[tuple[str, str], ...]
    """Find traces that have any one of these span attributes; with none, find every trace."""


class Backend(ABC):
    name: ClassVar[str]
    longest_window_ns: ClassVar[int] = 2**63
    furthest_ahead_ns: ClassVar[int] = 2**63
    """How far past now a search with no end looks, for the runs of a machine whose clock is fast."""

    def __init__(self, connection: Connection, scratch: Scratch) -> None:
        self.connection = connection
        self.notes: list[str] = []
        self.errors: list[BackendError] = []
        self._scratch = scratch
        self.searcher = Searcher(connection.target.shown, self.longest_window_ns)

    @abstractmethod
    def is_there(self) -> bool:
        """Whether the server is of this kind."""

    @abstractmethod
    def trace(self, trace_id: str) -> Reply | None: ...

    @abstractmethod
    def search(self, search: Search) -> Iterator[Reply]:
        """Every trace that matches, whole."""

    def search_from(self, search: Search) -> Iterator[Reply]:
        """The same, where the search may have no end."""
        if search.until_ns < LATEST_NS:
            yield from self.search(search)
            return
        now_ns = time.time_ns()
        try:
            yield from self.search(replace(search, until_ns=min(now_ns + self.furthest_ahead_ns, LATEST_NS)))
        except RejectedError:  # a store with an index for each day may refuse so many days
            yield from self.search(replace(search, until_ns=now_ns + _WEEK_NS))
            self.notes.append(
                f"{self.name} refused a search without end, so runs dated over a week ahead are left out."
            )

    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]:
        for some in in_batches(trace_ids, 32 * CONNECTIONS):
            # The threads end before anything is yielded, because the caller may fork.
            with ThreadPoolExecutor(CONNECTIONS) as threads:
                fetching = [threads.submit(self._trace_or_error, trace_id) for trace_id in some]
                try:
                    replies = list(map(result_of, fetching))
                finally:
                    threads.shutdown(cancel_futures=True)
            yield from filter(None, replies)

    def ask(self, path: str, parameters: Parameters | None = None) -> Any:
        """A small JSON answer, or None if the server has no such API."""

        def handle(response: BaseHTTPResponse) -> Any:
            if response.status in (401, 403) or 300 <= response.status < 400:
                raise self.connection.refusal(response, "", RejectedError)
            try:
                return msgspec.json.decode(response.read(2**24)) if response.status == 200 else None
            except (ValueError, RecursionError):
                return None

        headers = {"accept": "application/json"}
        return self.connection.request(self._url(path, parameters), handle, headers=headers, most_s=_SMALL_ANSWER_S)

    def download(self, path: str, parameters: Parameters | None = None) -> Reply | None:
        """An answer of any size, or None for a 404."""
        headers = {"accept": "application/json", "accept-encoding": "identity"}
        return self.connection.request(self._url(path, parameters), self._save, headers=headers)

    def _trace_or_error(self, trace_id: str) -> Reply | None:
        try:
            return self.trace(trace_id)
        except RejectedError as error:  # too large for it, say, which must not stop the other runs
            self.errors.append(BackendError(f"{error.place}, trace {trace_id}", error.problem, error.next_step))
            return None

    def _url(self, path: str, parameters: Parameters | None) -> str:
        url = with_path(self.connection.target.url, path)
        return f"{url}{'&' if '?' in url else '?'}{urlencode(parameters)}" if parameters else url

    def _save(self, response: BaseHTTPResponse) -> Reply | None:
        if response.status == 404:
            response.drain_conn()
            return None
        if response.status != 200:
            kind = BackendError if response.status in (401, 403) or response.status < 400 else RejectedError
            raise self.connection.refusal(response, f"See {self.name}'s log and limits", kind)
        shown = self.connection.target.shown
        with self._scratch.new_file() as file:
            reply, overlap = Reply(file.name), b""
            for block in response.stream(_BLOCK_BYTES):
                if not file.tell() and not block.lstrip().startswith((b"{", b"[")):
                    raise BackendError(shown, "it answered with something other than JSON", "Check the credentials")
                file.write(block)
                if file.tell() > _MAX_REPLY_BYTES:
                    raise BackendError(shown, "one answer is larger than 8 GiB", "Ask for a shorter time")
                reply.note_traces_in(overlap + block)
                overlap = (overlap + block[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        return reply
