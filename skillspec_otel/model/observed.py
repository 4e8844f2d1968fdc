"""What a coding agent's harness saw, as it stands in a run's RSI items. The hook writes them for the gate."""

from collections.abc import Iterable
from typing import Final, Literal

from msgspec import Struct

from skillspec_otel.model.kinds import TURN
from skillspec_otel.model.records import Fields

HOOK: Final = "skillspec-otel hook"
"""The `observed_by` of a header that the hook wrote."""

UNKNOWN_PROGRAM: Final = "?"
"""Among a call's `programs`: one that the command does not name plainly."""

ToolClass = Literal["search", "mcp", "direct_shell", "rote", "bookkeeping", "other"]
Outcome = Literal["done", "failed", "denied", "unknown"]

RESOURCE_KEYS: Final = {
    "agent": "gen_ai.agent.name",
    "session": "session.id",
    "branch": "vcs.ref.head.name",
    "commit": "vcs.ref.head.revision",
}
"""OpenTelemetry's names for the fields of `Owner`."""


class Owner(Struct, frozen=True, omit_defaults=True):
    """Whose run it was."""

    agent: str | None = None
    session: str | None = None
    branch: str | None = None
    commit: str | None = None

    def __str__(self) -> str:
        commit = self.commit and self.commit[:12]
        parts = {"": self.agent, "session ": self.session, "branch ": self.branch, "commit ": commit}
        return ", ".join(label + value for label, value in parts.items() if value)

    def as_resource(self) -> dict[str, str]:
        return {key: value for name, key in RESOURCE_KEYS.items() if (value := getattr(self, name))}


def owner_in(records: Iterable[Fields]) -> Owner:
    """By the header that the hook wrote. If it could not then tell whose the run was, by the first turn that could."""
    records = iter(records)
    header = next(records, {})
    if header.get("observed_by") != HOOK:
        return Owner()
    named = header if "session" in header else next((item for item in records if "session" in item), {})
    return Owner(**{name: str(named[name]) for name in RESOURCE_KEYS if named.get(name)})


def is_end_of_turn(item: Fields, ledger_rows: int) -> bool:
    """Whether this, a run's last item, says that its agent stopped when the ledger was as long as it is now."""
    return item.get("kind") == TURN and item.get("ledger_rows") == ledger_rows
