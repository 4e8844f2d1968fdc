"""What an export or an import did."""

from typing import Literal

from msgspec import Struct

from skillspec_otel.model.errors import Exit, SkillSpecOtelError, gravest
from skillspec_otel.model.problems import Problem, ProblemKind, kinds_of, words_of
from skillspec_otel.model.run import Status
from skillspec_otel.model.seal import Marks


class RunResult(Struct, kw_only=True):
    run_id: str
    status: Status | Literal["failed"]
    """On export, the status that the run will import with."""
    path: str | None
    """Where it was read from or written to; None if it was not written."""
    key: str = ""
    trace_id: str = ""
    records: dict[str, int] = {}
    unfinished: bool = False
    """It is whole as it was sent, but had not ended then, so a gate will not pass it."""
    masked: list[str] = []
    masked_by: list[str] = []
    """The names of the rules that fired."""
    withheld: list[str] = []
    replayable: bool = False
    """Only its task is withheld, and in such a way that `align` can still judge it."""
    problems: list[str] = []
    problem_kinds: list[ProblemKind] = []
    """The kind of each problem, for programs to go by."""
    notes: list[str] = []

    def add_marks(self, marks: Marks) -> None:
        self.masked, self.masked_by, self.withheld = sorted(marks.masked), sorted(marks.rules), sorted(marks.withheld)

    def add_problems(self, problems: list[Problem]) -> None:
        self.problems += words_of(problems)
        self.problem_kinds += kinds_of(problems)

    def fail(self, error: SkillSpecOtelError) -> None:
        self.status = "failed"
        self.add_problems([Problem("failed", detail=error.problem)])


def failed_run(run_id: str, error: SkillSpecOtelError, *, path: str | None = None, key: str = "") -> RunResult:
    result = RunResult(run_id=run_id, status="failed", path=path, key=key)
    result.fail(error)
    return result


class Report(Struct, kw_only=True):
    runs: list[RunResult] = []
    errors: list[SkillSpecOtelError] = []
    notes: list[str] = []
    has_losses: bool = False
    """Some run that should have been whole was not."""

    @property
    def exit_code(self) -> Exit:
        return gravest([*(error.exit_code for error in self.errors), Exit.UNPROVEN if self.has_losses else Exit.OK])

    @property
    def ok(self) -> bool:
        return self.exit_code == Exit.OK

    def checked(self) -> Report:
        """Itself, if it has no errors. Otherwise this raises the gravest, with the report attached."""
        worst = gravest(error.exit_code for error in self.errors)
        for error in self.errors:
            if error.exit_code == worst:
                error.report = self
                raise error
        return self

    def add(self, other: Report) -> None:
        self.runs += other.runs
        self.errors += other.errors
        self.notes += other.notes
        self.has_losses |= other.has_losses
