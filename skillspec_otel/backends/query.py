"""What all stores have in common: asking for traces, by id and by search."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from difflib import get_close_matches
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace
from urllib3 import BaseHTTPResponse

from skillspec_otel.backends.connection import CONNECTIONS, Connection
from skillspec_otel.backends.replies import Reply
from skillspec_otel.backends.searching import Searcher
from skillspec_otel.backends.settings import with_path
from skillspec_otel.formats.common import in_strict_json
from skillspec_otel.model.errors import BackendError, NotFoundError, RejectedError, SkillSpecOtelError
from skillspec_otel.model.text import first_few
from skillspec_otel.model.times import LATEST_NS
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.stopping import result_of

type Fetch = Callable[[str], Reply | None]
type Parameters = Mapping[str, object]
"""A list stands for the parameter repeated."""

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
    self_contained_key: str
    """Spans with this attribute need no other kind of span from their trace."""


class Backend(ABC):
    name: ClassVar[str]
    word_for_project: ClassVar[str] = ""
    """What it calls the groups that it keeps traces in, if it has any."""
    files_by_arrival: ClassVar[bool] = False

    def __init__(self, connection: Connection, scratch: Scratch, projects: tuple[str, ...] | None) -> None:
        self.connection = connection
        self.notes: list[str] = []
        self.searcher = Searcher(connection.target.shown, files_by_arrival=self.files_by_arrival)
        self._errors: dict[str, SkillSpecOtelError] = {}
        self._scratch = scratch
        self._named_projects = projects

    @property
    def errors(self) -> list[SkillSpecOtelError]:
        return [*self._errors.values(), *self.searcher.errors]

    @abstractmethod
    def is_there(self) -> bool:
        """Whether the server is of this kind."""

    @abstractmethod
    def search(self, search: Search) -> Iterator[Reply]:
        """Every trace that matches, whole."""

    def search_from(self, search: Search) -> Iterator[Reply]:
        """The same, where the search may have no end."""
        try:
            yield from self.search(search)
        except RejectedError:  # a store with an index for each day may refuse so many days
            if search.until_ns < LATEST_NS:
                raise
            yield from self.search(replace(search, until_ns=time.time_ns() + _WEEK_NS))
            self.notes.append(
                f"{self.name} refused a search without end, so runs dated over a week ahead are left out."
            )

    @abstractmethod
    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]: ...

    def wait_for_backlog(self, progress: Callable[[str], None]) -> None:  # noqa: B027
        """Until what it accepted before now can be read, if it tells."""

    def one_by_one(self, fetch: Fetch, trace_ids: Iterable[str]) -> Iterator[Reply]:
        for some in batched(trace_ids, 32 * CONNECTIONS):
            # The threads end before anything is yielded, because the caller may fork.
            with ThreadPoolExecutor(CONNECTIONS) as threads:
                fetching = [threads.submit(self._trace_or_error, fetch, trace_id) for trace_id in some]
                try:
                    replies = list(map(result_of, fetching))
                finally:
                    threads.shutdown(cancel_futures=True)
            yield from filter(None, replies)

    def chosen_among(self, projects: dict[str, str]) -> list[str]:
        """Given the name of each project by its id, the ids of those that the user asked for."""
        if self._named_projects is None:
            return list(projects)
        for name in set(self._named_projects) - projects.keys() - set(projects.values()):
            problem = f"{self.name} has no {self.word_for_project} {name!r}"
            nearest_first = get_close_matches(name, projects.values(), len(projects) or 1, cutoff=0)
            advice = f"It has {first_few(nearest_first) or 'none that you may see'}"
            self._errors[name] = NotFoundError(self.connection.target.shown, problem, advice)
        return sorted(id_ for id_, name in projects.items() if not {id_, name}.isdisjoint(self._named_projects))

    def ask(self, path: str, parameters: Parameters | None = None) -> Any:
        """A small JSON answer, or None if the server has no such API."""

        def handle(response: BaseHTTPResponse) -> Any:
            if response.status in (401, 403) or 300 <= response.status < 400:
                raise self.connection.refusal(response, "", RejectedError)
            try:
                return msgspec.json.decode(response.read(2**24)) if response.status == 200 else None
            except ValueError, RecursionError:
                return None

        headers = {"accept": "application/json"}
        return self.connection.request(self._url(path, parameters), handle, headers=headers, most_s=_SMALL_ANSWER_S)

    def download(self, path: str, parameters: Parameters | None = None, *, by_post: bool = False) -> Reply | None:
        """An answer of any size, or None for a 404."""
        headers = {"accept": "application/json", "accept-encoding": "identity"}
        if not by_post:
            return self.connection.request(self._url(path, parameters), self._save, headers=headers)
        headers["content-type"] = "application/json"
        body = msgspec.json.encode(parameters)
        return self.connection.request(self._url(path, None), self._save, body=body, headers=headers)

    def decoded[T](self, reply: Reply, shape: type[T]) -> T:
        text = Path(reply.path).read_bytes()
        try:
            with suppress(ValueError):
                return msgspec.json.decode(text, type=shape)
            return msgspec.json.decode(in_strict_json(text), type=shape)
        except (ValueError, RecursionError) as error:
            raise self._unlike_itself(f"its answer is not as expected ({error})") from None

    def pages[T](
        self,
        path: str,
        parameters: Parameters,
        shape: type[T],
        cursor_name: str,
        next_cursor: Callable[[T], str | None],
        *,
        by_post: bool = False,
    ) -> Iterator[tuple[Reply, T]]:
        """Each one, as saved and as decoded. Only the cursor says which is the last: a short page does not."""
        cursors: set[str] = set()
        while reply := self.download(path, parameters, by_post=by_post):
            yield reply, (page := self.decoded(reply, shape))
            if not (cursor := next_cursor(page)):
                return
            if cursor in cursors:
                raise self._unlike_itself("it gives the same page again, as a proxy that drops the query would")
            cursors.add(cursor)
            parameters = {**parameters, cursor_name: cursor}
        raise self._unlike_itself(f"it answered HTTP 404 to {path}")

    def _unlike_itself(self, problem: str) -> BackendError:
        advice = f"Check that this is the address of {self.name}, and of a recent version"
        return BackendError(self.connection.target.shown, problem, advice)

    def _trace_or_error(self, fetch: Fetch, trace_id: str) -> Reply | None:
        try:
            return fetch(trace_id)
        except RejectedError as error:  # too large for it, say, which must not stop the other runs
            self._errors[trace_id] = BackendError(f"{error.place}, trace {trace_id}", error.problem, error.next_step)
            return None

    def _url(self, path: str, parameters: Parameters | None) -> str:
        url = with_path(self.connection.target.url, path)
        return f"{url}{'&' if '?' in url else '?'}{urlencode(parameters, doseq=True)}" if parameters else url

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
                    advice = f"Check that this is {self.name}'s address, and the credentials"
                    raise BackendError(shown, "it answered with something other than JSON", advice)
                file.write(block)
                if file.tell() > _MAX_REPLY_BYTES:
                    raise BackendError(shown, "one answer is larger than 8 GiB", "Ask for a shorter time")
                reply.note_traces_in(overlap + block)
                overlap = (overlap + block[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        return reply
