"""Arize Phoenix. It gives pages of spans, not traces, and stores spans some time after it has accepted them."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from urllib.parse import quote

from msgspec import Raw, Struct

from skillspec_otel.backends.query import Backend, Parameters, Search
from skillspec_otel.backends.replies import Reply
from skillspec_otel.model.times import LATEST_NS, format_time, parse_time
from skillspec_otel.system.time_limits import time_limit_s

_SPANS_A_PAGE = 500
_IDS_A_REQUEST = 80  # which keeps the address under the 4 KB that some proxies allow
_POLL_S = 1.0
_QUIET_POLLS_AFTER_A_BACKLOG = 3
_LONGEST_BACKLOG_S = 600.0


class _Project(Struct):
    id: str
    name: str


class _Projects(Struct):
    data: list[_Project]
    next_cursor: str | None = None


class _Context(Struct):
    trace_id: str


class _Span(Struct):
    id: str
    context: _Context
    end_time: str
    attributes: Raw = Raw(b"{}")


class _Spans(Struct):
    data: list[_Span]
    next_cursor: str | None = None


class Phoenix(Backend):
    name = "Phoenix"
    word_for_project = "project"

    def is_there(self) -> bool:
        answer = self.ask("/v1/projects", {"limit": 1})
        return isinstance(answer, dict) and "next_cursor" in answer

    def wait_for_backlog(self, progress: Callable[[str], None]) -> None:
        """It stores spans in the order in which they came. So it has caught up once it rests, or stores a new one."""
        began_ns, quiet_polls_left = time.time_ns(), 1
        give_up_at = time.monotonic() + min(time_limit_s(_LONGEST_BACKLOG_S), self.connection.target.seconds_left / 2)
        known = self._newest_spans()
        while quiet_polls_left:
            if time.monotonic() > give_up_at:
                self.notes.append("Phoenix was still storing older spans, so some runs may not have been read yet.")
                return
            time.sleep(_POLL_S)
            newest = self._newest_spans()
            ends_ns = [end_ns for span_id, end_ns in newest.items() if span_id not in known]
            if any(began_ns < end_ns < time.time_ns() for end_ns in ends_ns):
                return
            if ends_ns:
                progress("Waiting for Phoenix to store what it has been sent")
            known, quiet_polls_left = newest, _QUIET_POLLS_AFTER_A_BACKLOG if ends_ns else quiet_polls_left - 1

    def traces(self, trace_ids: Iterable[str]) -> Iterator[Reply]:
        wanted = set(trace_ids)
        for project in self.chosen_among(self._projects()):
            yield from self._spans_of(project, wanted, {})

    def search(self, search: Search) -> Iterator[Reply]:
        for project in self.chosen_among(self._projects()):
            yield from self._search_in(project, search)

    def _search_in(self, project: str, search: Search) -> Iterator[Reply]:
        """Spans that are all we need of their trace are kept as they come. Any other only leads to its trace."""
        since, until = format_time(search.since_ns), format_time(min(search.until_ns + 1000, LATEST_NS))
        read_in_window: set[str] = set()
        wanted_whole: set[str] = set()
        self_contained = f'"{search.self_contained_key}"'.encode()
        for tag in search.tags or [None]:
            query = {"start_time": since, "end_time": until} | ({"attribute": ":".join(tag)} if tag else {})
            for reply, spans in self._pages(project, query):
                if tag is None or tag[0] == search.self_contained_key:
                    read_in_window.update(span.context.trace_id for span in spans)
                    yield reply
                else:
                    wanted_whole.update(s.context.trace_id for s in spans if self_contained not in bytes(s.attributes))
        for outside_window in {"end_time": since}, {"start_time": until}:
            yield from self._spans_of(project, read_in_window - wanted_whole, outside_window)
        yield from self._spans_of(project, wanted_whole, {})

    def _spans_of(self, project: str, trace_ids: set[str], query: Parameters) -> Iterator[Reply]:
        for some in batched(sorted(trace_ids), _IDS_A_REQUEST):
            yield from (reply for reply, _ in self._pages(project, {**query, "trace_id": some}))

    def _pages(self, project: str, query: Parameters, size: int = _SPANS_A_PAGE) -> Iterator[tuple[Reply, list[_Span]]]:
        """The span that was stored last comes first."""
        path = f"/v1/projects/{quote(project, safe='')}/spans"
        for reply, page in self.pages(path, {**query, "limit": size}, _Spans, "cursor", lambda page: page.next_cursor):
            if page.data:
                yield reply, page.data

    def _projects(self) -> dict[str, str]:
        query = {"include_experiment_projects": "true"}
        pages = self.pages("/v1/projects", query, _Projects, "cursor", lambda page: page.next_cursor)
        return {project.id: project.name for _, page in pages for project in page.data}

    def _newest_spans(self) -> dict[str, int]:
        """The id and end of the span that each project stored last. All projects share one queue."""
        pages = (next(self._pages(project, {}, size=1), None) for project in self._projects())
        return {span.id: parse_time(span.end_time) or 0 for _, spans in filter(None, pages) for span in spans}
