"""Every failure that a user can mend, and the exit codes.

SkillSpecOtelError
├── InputError      2  bad usage, or a file that cannot be read or written
│   └── TimedOutError  another program, or a lock, kept us waiting too long
├── NotFoundError   3  nothing to work on
├── CutShortError   3  some of the input is not there
├── BackendError    4  a backend is unreachable or refusing
│   └── RejectedError  it works, but will not take these spans
└── ClosedPipeError 141  spans were going into a pipe, and its reader left
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from errno import EDQUOT, ENOENT, ENOSPC
from typing import Any


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNPROVEN = 3
    BACKEND = 4
    CLOSED_PIPE = 141  # as a shell reports any program that a closed pipe ends


_GRAVEST_FIRST = (Exit.CLOSED_PIPE, Exit.BACKEND, Exit.BAD_INPUT, Exit.FAILED, Exit.UNPROVEN)


def gravest(codes: Iterable[Exit]) -> Exit:
    """The code to exit with when several apply."""
    present = set(codes)
    return next((code for code in _GRAVEST_FIRST if code in present), Exit.OK)


class SkillSpecOtelError(Exception):
    """Says where, what is wrong, and what to do next. It never quotes a record or a credential."""

    exit_code = Exit.BAD_INPUT
    report: Any = None
    """The `Report` of what the job did achieve, when `export_runs` or `import_runs` raises."""

    def __init__(self, place: object, problem: str, next_step: str) -> None:
        super().__init__(str(place), problem, next_step)
        self.place, self.problem, self.next_step = str(place), problem, next_step

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}. {self.next_step}."


class InputError(SkillSpecOtelError):
    pass


class TimedOutError(InputError):
    pass


class NotFoundError(SkillSpecOtelError):
    exit_code = Exit.UNPROVEN


class CutShortError(SkillSpecOtelError):
    exit_code = Exit.UNPROVEN


class BackendError(SkillSpecOtelError):
    exit_code = Exit.BACKEND


class RejectedError(BackendError):
    """Sending the same spans again would not help."""


class ClosedPipeError(SkillSpecOtelError):
    exit_code = Exit.CLOSED_PIPE


@contextmanager
def file_errors(place: object, action: str) -> Iterator[None]:
    """Turn the system's failure to `action` (read, write) at `place` into an InputError."""
    try:
        yield
    except OSError as error:
        next_steps = {ENOSPC: "Free some space", EDQUOT: "Free some space", ENOENT: "Check the path"}
        next_step = next_steps.get(error.errno or 0, "Check the path and its permissions")
        raise InputError(place, f"cannot {action}: {error.strerror or error}", f"{next_step} and try again") from error
