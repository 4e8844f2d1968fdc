"""How long to keep trying a backend, and how long to wait between tries."""

import random
import time
from collections.abc import Callable

from skillspec_otel.model.errors import BackendError

PATIENCE_S = 30.0
_PATIENCE_IF_NEVER_REACHED_S = 4.0  # most likely nothing listens there, and the user should hear soon
_LONGEST_ASKED_WAIT_S = 120.0
_FIRST_WAIT_S = 0.25
_LONGEST_WAIT_S = 4.0


class TryAgainError(Exception):
    def __init__(self, error: BackendError, *, answered: bool, after_s: float | None = None) -> None:
        self.error, self.answered, self.after_s = error, answered, after_s


class Retries:
    def __init__(self, patience_s: float = PATIENCE_S) -> None:
        self._patience_s = patience_s
        self._was_reached = False

    def run[T](self, attempt: Callable[[], T], give_up_at: float) -> T:
        started, backoff_s = time.monotonic(), _FIRST_WAIT_S
        while True:
            try:
                result = attempt()
            except TryAgainError as failure:
                self._was_reached |= failure.answered
                wait_s = max(failure.after_s or 0, backoff_s * random.uniform(0.8, 1.2))
                if failure.after_s:
                    patience_s = _LONGEST_ASKED_WAIT_S
                else:
                    patience_s = (
                        self._patience_s if self._was_reached else min(self._patience_s, _PATIENCE_IF_NEVER_REACHED_S)
                    )
                if time.monotonic() - started + wait_s > patience_s or time.time() + wait_s > give_up_at:
                    raise failure.error from None
                time.sleep(wait_s)
                backoff_s = min(backoff_s * 2, _LONGEST_WAIT_S)
            else:
                self._was_reached = True
                return result
