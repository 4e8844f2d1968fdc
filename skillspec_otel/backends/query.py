"""What Jaeger, Tempo and Zipkin have in common: asking for traces, and searching without paging."""

from __future__ import annotations

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace
from urllib3 import BaseHTTPResponse

from skillspec_otel.backends.connection import CONNECTIONS, Connection
from skillspec_otel.backends.settings import with_path
from skillspec_otel.model.batches import in_batches
from skillspec_otel.model.errors import BackendError, RejectedError
from skillspec_otel.model.times import LATEST_NS
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.stopping import result_of

Parameters = Mapping[str, str | int]

_TRACE_ID_KEY = b'"traceI'
_REST_OF_TRACE_ID = re.compile(rb'[Dd]"\s*:\s*"([^"]*)"')
_OVERLAP_BYTES = 128  # enough for an id that straddles two blocks
_BLOCK_BYTES = 2**20
_MAX_REPLY_BYTES = 2**33
_SMALL_ANSWER_S = 20.0
_FIRST_LIMIT = 5000
_WEEK_NS = 7 * 86_400 * 10**9
_SMALLEST_LIMIT = 10
_LARGEST_LIMIT = 2**18  # Tempo's


class Search(msgspec.Struct, frozen=True):
    since_ns: int
    until_ns: int
    service: str | None
    tags: tuple[tuple[str, str], ...]
    """Find traces that have any one of these span attributes; with none, find every trace."""


class Reply(msgspec.Struct):
    path: str
    """A scratch file that holds the answer."""
    trace_ids: set[str]
    """As the backend spells them. Links count too, which errs on the safe side of a limit."""
    is_cut: bool = False
    """The backend says that it left spans out."""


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
        self._limit = _FIRST_LIMIT
        self._largest_limit = _LARGEST_LIMIT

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

    def exhaust(self, ask: Callable[[int, int, int], Reply | None], since_ns: int, until_ns: int) -> Iterator[Reply]:
        """Every hit of `ask(since_ns, until_ns, limit)`. After a full answer, ask for more, or for less time."""
        windows = [(since_ns, until_ns)]
        while windows:
            since_ns, until_ns = windows.pop()
            if until_ns - since_ns > self.longest_window_ns:
                windows += [(since_ns, edge := until_ns - self.longest_window_ns), (edge, until_ns)]
                continue
            reply, is_full = self._as_many_as_allowed(ask, since_ns, until_ns)
            if not is_full:
                yield from filter(None, [reply])
            elif until_ns - since_ns >= 2 * 10**9:
                middle = (since_ns + until_ns) // 2 // 10**9 * 10**9
                windows += [(since_ns, middle), (middle, until_ns)]
            else:
                problem = f"one second holds more traces than the {self._limit:,} that a search may return"
                raise BackendError(self.connection.target.shown, problem, "Raise its limit, or pull runs by --run")

    def _trace_or_error(self, trace_id: str) -> Reply | None:
        try:
            return self.trace(trace_id)
        except RejectedError as error:  # too large for it, say, which must not stop the other runs
            self.errors.append(BackendError(f"{error.place}, trace {trace_id}", error.problem, error.next_step))
            return None

    def _as_many_as_allowed(
        self, ask: Callable[[int, int, int], Reply | None], since_ns: int, until_ns: int
    ) -> tuple[Reply | None, bool]:
        allowed = 0
        while True:
            try:
                reply = ask(since_ns, until_ns, self._limit)
            except RejectedError as refusal:
                if self._limit <= _SMALLEST_LIMIT or not re.search(
                    "limit|depth|traces", refusal.problem, re.IGNORECASE
                ):
                    raise
                self._limit = self._largest_limit = max(self._limit // 2, allowed, _SMALLEST_LIMIT)
                continue
            is_full = reply is not None and len(reply.trace_ids) >= self._limit
            if not is_full or self._limit >= self._largest_limit:
                return reply, is_full
            allowed, self._limit = self._limit, min(self._limit * 8, self._largest_limit)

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
            reply, overlap = Reply(file.name, set()), b""
            for block in response.stream(_BLOCK_BYTES):
                if not file.tell() and not block.lstrip().startswith((b"{", b"[")):
                    raise BackendError(shown, "it answered with something other than JSON", "Check the credentials")
                file.write(block)
                if file.tell() > _MAX_REPLY_BYTES:
                    raise BackendError(shown, "one answer is larger than 8 GiB", "Ask for a shorter time")
                reply.trace_ids |= _trace_ids_in(overlap + block)
                overlap = (overlap + block[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        return reply


def _trace_ids_in(text: bytes) -> set[str]:
    """The values of `traceId` and `traceID` in some of an answer. Their number says whether a search hit its limit.

    An answer can be gigabytes, so it is not parsed for this, and `split` is much faster than a pattern alone.
    """
    found = map(_REST_OF_TRACE_ID.match, text.split(_TRACE_ID_KEY)[1:])
    return {each[1].decode(errors="replace") for each in found if each}
