"""How long to wait for another program, or for a lock."""

import os

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.times import parse_duration_s

VARIABLE = "SKILLSPEC_OTEL_TIMEOUT"
_DEFAULT_S = 60.0
_LONGEST_S = 7 * 86_400.0  # the system's own waits overflow not far above this


def time_limit_s(default_s: float = _DEFAULT_S) -> float:
    text = os.environ.get(VARIABLE, "").strip()
    if not text:
        return default_s
    if not (seconds := parse_duration_s(text)):
        raise InputError(VARIABLE, f"{text!r} is not a length of time", "Write it like 90s or 5m")
    return min(seconds, _LONGEST_S)
