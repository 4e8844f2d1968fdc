"""Where runs are to be read from, and which of them are wanted."""

from typing import TYPE_CHECKING

from msgspec import Struct

from skillspec_otel.backends.settings import QuerySettings
from skillspec_otel.ingest.selection import Selection
from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.text import counted, first_few

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary


class Source(Struct, frozen=True, kw_only=True):
    paths: tuple[str, ...] = ()
    backend: QuerySettings | None = None
    selection: Selection = Selection()
    wait_s: float | None = None
    """If None, only a loss that is so fresh that it may still be on its way is waited for."""
    boundary: Boundary | None = None
    """If given, other instrumentation's spans become RSI items too."""

    @property
    def name(self) -> str:
        names = ["standard input" if path == "-" else path for path in self.paths]
        return first_few([self.backend.target.shown, *names] if self.backend else names)

    def not_found(
        self, found_ids: set[str], spans_seen: int | None, *, has_errors: bool, needs_boundary: bool
    ) -> list[NotFoundError]:
        """Each run that was asked for by id and is not there; or that there are none, unless an error says why."""
        if missing := [run_id for run_id in self.selection.run_ids or () if run_id not in found_ids]:
            advice = "Check the id and the filters; if the run was only just sent, add --wait"
            return [NotFoundError(self.name, f"run {run_id} was not found", advice) for run_id in missing]
        if found_ids or has_errors:
            return []
        advice = "Check the filters" if self.selection.has_filters else "Check that this is where they went"
        advice = "Read them with `import --boundary FILE`" if needs_boundary else advice
        among = "" if spans_seen is None else f" among {counted(spans_seen, 'span')}"
        return [NotFoundError(self.name, f"no runs found{among}", advice)]
