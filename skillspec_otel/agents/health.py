"""The hook has nobody to tell when it fails, so it leaves word for `doctor`: its last firing and its last problem."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from skillspec_otel.agents.notes import digest
from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.text import printable
from skillspec_otel.model.times import format_time
from skillspec_otel.report.display import masked_text

_PROBLEM = "last-problem"


def report_problem(state: str, error: Exception) -> None:
    words = str(error) if isinstance(error, SkillSpecOtelError) else f"{type(error).__name__}: {error}"
    line = printable(masked_text(words.replace(", or raise --deadline", "")))  # the hook has no such option
    with suppress(OSError):
        os.makedirs(state, mode=0o700, exist_ok=True)
        Path(state, _PROBLEM).write_text(f"{format_time(time.time_ns() // 10**9 * 10**9)} {line}", "utf-8")
    with suppress(OSError, ValueError, AttributeError):  # standard error may be closed
        print(f"skillspec-otel hook: {line}", file=sys.stderr, flush=True)


def forget_problem(state: str) -> None:
    Path(state, _PROBLEM).unlink(missing_ok=True)


def last_problem(state: str) -> str | None:
    with suppress(OSError):
        return Path(state, _PROBLEM).read_text("utf-8")
    return None


def note_firing(state: str, agent: str, project: str) -> None:
    path = _firing_file(state, agent, project)
    path.parent.mkdir(exist_ok=True)
    path.touch()


def last_firing_ns(state: str, agent: str, project: str) -> int | None:
    with suppress(OSError):
        return _firing_file(state, agent, project).stat().st_mtime_ns
    return None


def _firing_file(state: str, agent: str, project: str) -> Path:
    return Path(state, "fired", f"{agent}-{digest(os.path.realpath(project))}")
