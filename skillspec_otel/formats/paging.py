"""Saved answers of a search that say themselves that there was more."""

import os
import re

from skillspec_otel.model.errors import CutShortError
from skillspec_otel.model.text import counted
from skillspec_otel.system.files import read_at

_EDGE_BYTES = 1024
_PHOENIX_CURSOR = re.compile(rb'"next_cursor"\s*:\s*(?:(?P<is_last>null)|"[^"]*")\s*\}\s*\Z')
_ELASTICSEARCH_TOTAL = re.compile(rb'"hits"\s*:\s*\{\s*"total"\s*:\s*(?:\{\s*"value"\s*:\s*)?(\d{1,18})')


class SavedPages:
    """The pages of one search may be in several files, so only all files together can be found short."""

    def __init__(self) -> None:
        self._with_a_cursor: list[str] = []
        self._has_last_page = False
        self._total_hits: dict[str, int] = {}
        self._hits_read = 0

    def look_at(self, name: str, path: str) -> None:
        with open(path, "rb") as file:
            start = read_at(file, 0, _EDGE_BYTES)
            end = read_at(file, max(os.path.getsize(path) - _EDGE_BYTES, 0), _EDGE_BYTES)
        if cursor := _PHOENIX_CURSOR.search(end):
            self._has_last_page |= bool(cursor["is_last"])
            self._with_a_cursor += [] if cursor["is_last"] else [name]
        if total := _ELASTICSEARCH_TOTAL.search(start):
            self._total_hits[name] = int(total[1])

    def count_spans(self, name: str, count: int) -> None:
        self._hits_read += count if name in self._total_hits else 0

    def errors(self) -> list[CutShortError]:
        errors = []
        if self._with_a_cursor and not self._has_last_page:
            problem = "it says that more pages follow, and the last page is not here, so runs may be missing"
            errors.append(CutShortError(self._with_a_cursor[-1], problem, "Save each next_cursor too, or use --from"))
        name, total = max(self._total_hits.items(), key=lambda each: each[1], default=("", 0))
        if 0 < self._hits_read < total:
            problem = (
                f"its search had {counted(total, 'hit')}, and {self._hits_read:,} are here, so runs may be missing"
            )
            errors.append(CutShortError(name, problem, "Save the search's other pages too"))
        return errors
