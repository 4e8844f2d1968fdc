"""Recording never raises into the harness. Its failures are logged, at most once a minute each."""

import logging
import time

from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.text import printable
from skillspec_otel.report.display import masked_text

_logger = logging.getLogger("skillspec_otel")
_QUIET_S = 60
_MOST_REMEMBERED = 1000
_last_said: dict[str, float] = {}


def warn(problem: str, run_id: str = "") -> None:
    now = time.monotonic()
    if now - _last_said.get(problem, -_QUIET_S) >= _QUIET_S:
        if len(_last_said) > _MOST_REMEMBERED:
            _last_said.clear()
        _last_said[problem] = now
        about = f"run {run_id}: " if run_id else ""
        _logger.warning("%s", printable(masked_text(f"skillspec-otel: {about}{problem}")))


def describe(error: Exception) -> str:
    """Of another library's error only the type, since its message may quote what was being recorded."""
    if isinstance(error, SkillSpecOtelError):
        return str(error)
    reason = f": {error.strerror}" if isinstance(error, OSError) else ""
    return f"recording failed with {type(error).__name__}{reason}"
