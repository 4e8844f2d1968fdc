"""The one test of whether a run can be trusted. It goes by the kinds of a run's problems and by its marks.

`import` chooses a run's file names by it, `align` and `rsi` what they may judge, and `export` what it may send on.
"""

from typing import Literal

from skillspec_otel.model.problems import Problem, ProblemKind
from skillspec_otel.model.run import RecordedRun, Status
from skillspec_otel.model.seal import TASK_FIELDS, Marks, Seal

Obstacle = Literal["changed_since_import", "incomplete", "open", "masked"]

_STILL_GROWING: frozenset[ProblemKind] = frozenset(["open_seal", "half_written"])


def status_from(problems: list[Problem], marks: Marks) -> Status:
    kinds = {problem.kind for problem in problems}
    if "changed_since_import" in kinds:
        return "changed"
    if kinds - _STILL_GROWING:
        return "incomplete"
    if kinds:
        return "open"
    if marks.masked or marks.withheld:
        return "masked"
    return "unsealed" if marks.unsealed else "complete"


def status_of(run: RecordedRun) -> Status:
    return status_from(run.problems, run.marks)


def is_whole_status(status: str) -> bool:
    return status in ("complete", "masked", "unsealed")


def is_whole(run: RecordedRun) -> bool:
    """Whether all that was sent of it is here, as it was sent."""
    return is_whole_status(status_of(run))


def is_changed(run: RecordedRun) -> bool:
    """Whether its directory no longer holds what was imported into it."""
    return status_of(run) == "changed"


def is_unfinished(run: RecordedRun) -> bool:
    """Whether it was sent before it had ended. It is whole, but the start of a ledger can get another verdict."""
    return run.seal is not None and run.seal.unfinished


def obstacle_to_judging(run: RecordedRun) -> Obstacle | None:
    """Why the aligner might give this run a verdict that the original would not get."""
    status = status_of(run)
    if status == "changed":
        return "changed_since_import"
    if status in ("incomplete", "open"):
        return status
    return "masked" if run.marks.withheld else None


def is_only_task_withheld(seal: Seal | None, marks: Marks) -> bool:
    """And in a way that its sender found harmless. Then a copy can be judged, if the masked text is decided alike."""
    return seal is not None and seal.replayable and bool(marks.withheld) and marks.withheld <= TASK_FIELDS


def is_replayable(run: RecordedRun) -> bool:
    return is_whole(run) and is_only_task_withheld(run.seal, run.marks)


def could_mislead(run: RecordedRun) -> bool:
    return obstacle_to_judging(run) is not None
