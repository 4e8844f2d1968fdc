"""A backend's answer, saved to a file, and the little that must be known of it before it is read."""

import re

from msgspec import Struct

_TRACE_ID_KEY = b'"traceI'
_REST_OF_TRACE_ID = re.compile(rb'[Dd]"\s*:\s*"([^"]*)"')
_START_TIME = re.compile(rb'"(?:startTime(UnixNano)?|timestamp)"\s*:\s*"?(\d{1,19})[",}\s]')
_BYTES_FROM_ID_TO_TIME = 1024


class Reply(Struct):
    path: str
    """A scratch file that holds the answer."""
    trace_ids: set[str] = set()
    """As the backend spells them. Links count too, which errs on the safe side of a limit."""
    starts_ns: dict[str, int] = {}
    """When each trace began, as far as a glance can tell. It only guides where a search is split."""
    mentions: int = 0
    """Of a trace id, so at least as many as there are spans."""
    cut_by: str = ""
    """Why it left spans out, if the backend says that it did."""

    def note_traces_in(self, text: bytes) -> None:
        """An answer can be gigabytes, so it is not parsed for this, and `split` is much faster than a pattern alone."""
        for after_key in text.split(_TRACE_ID_KEY)[1:]:
            if not (found := _REST_OF_TRACE_ID.match(after_key)):
                continue
            trace_id = found[1].decode(errors="replace")
            self.trace_ids.add(trace_id)
            self.mentions += 1
            if time := _START_TIME.search(after_key, 0, _BYTES_FROM_ID_TO_TIME):
                start_ns = int(time[2]) * (1 if time[1] else 1000)  # Jaeger's old API and Zipkin count microseconds
                self.starts_ns[trace_id] = min(start_ns, self.starts_ns.get(trace_id, start_ns))
