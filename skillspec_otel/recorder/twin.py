"""A step may stand around a call that other instrumentation traces too. That is one call, and so one item."""

from skillspec_otel.conventions.facts import AMOUNTS
from skillspec_otel.model.kinds import MODEL
from skillspec_otel.model.records import Fields


class TwinFinder:
    """For one step. Just one call like it within it is its twin. If there are several, it is their parent."""

    def __init__(self, step_id: str, kind: str, subject: str) -> None:
        self._step_id, self._kind, self._subject = step_id, kind, subject
        self._held: list[Fields] = []
        self._is_settled = False

    def hold_back(self, items: list[Fields]) -> list[Fields]:
        """`items` are those of one span within the step. What this returns is to be recorded now."""
        call = items[0] if items else {}
        is_alike = self._kind == MODEL or call.get("subject", {}).get("id") == self._subject
        if self._is_settled or (call.get("kind"), call.get("parent_id")) != (self._kind, self._step_id) or not is_alike:
            return items
        if not self._held:
            self._held = items
            return []
        held, self._held, self._is_settled = self._held, [], True
        return held + items

    def settle(self) -> tuple[Fields, list[Fields]]:
        """As the step ends: what its twin adds to its item, and the twin's children, which become its own."""
        (twin, *children), self._is_settled = self._held or [{}], True
        added = {name: twin[name] for name in (*AMOUNTS, "error_type") if name in twin}
        return added, [child | {"parent_id": self._step_id} for child in children]
