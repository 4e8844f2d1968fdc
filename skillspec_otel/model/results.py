"""What an export or an import did."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from skillspec_otel.model.errors import Exit, SkillSpecOtelError, gravest
from skillspec_otel.model.run import Status


class RunResult(Struct, kw_only=True):
    run_id: str
    status: Status | Literal["failed"]
    """On export, the status that the run will import with."""
    path: str | None
    """Where it was read from or written to; None if it was not written."""
    key: str = ""
    trace_id: str = ""
    records: dict[str, int] = {}
    masked: list[str] = []
    withheld: list[str] = []
    problems: list[str] = []
    notes: list[str] = []


class Report(Struct, kw_only=True):
    runs: list[RunResult] = []
    errors: list[SkillSpecOtelError] = []
    notes: list[str] = []
    lacking: bool = False
    """Some run came back open or incomplete."""

    @property
    def exit_code(self) -> Exit:
        return gravest([*(error.exit_code for error in self.errors), Exit.UNPROVEN if self.lacking else Exit.OK])

    @property
    def ok(self) -> bool:
        return self.exit_code == Exit.OK

    def add(self, other: Report) -> None:
        self.runs += other.runs
        self.errors += other.errors
        self.notes += other.notes
        self.lacking |= other.lacking
