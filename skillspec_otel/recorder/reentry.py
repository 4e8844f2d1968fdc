"""A finaliser or a signal handler can record in the middle of another record, in the same thread.

Waiting for the lock that the thread itself holds would hang it. So such a call waits its turn, and is made straight
after the one that it interrupted.
"""

import threading
from collections import deque
from collections.abc import Callable

from skillspec_otel.recorder.guard import describe, warn


class TurnTaker(threading.local):
    """Each thread has its own."""

    def __init__(self) -> None:
        self.is_at_work = False
        self._waiting: deque[Callable[[], None]] = deque()

    def in_turn(self, work: Callable[[], None]) -> None:
        if self.is_at_work:
            self._waiting.append(work)
            return
        try:
            self.is_at_work = True
            work()
        finally:
            self.is_at_work = False
            while self._waiting:
                self._do_next()

    def _do_next(self) -> None:
        try:
            self.is_at_work = True
            if self._waiting:  # another interruption may just have done it
                self._waiting.popleft()()
        except Exception as error:  # its caller has long gone on
            warn(describe(error))
        finally:
            self.is_at_work = False


record_turns = TurnTaker()
"""For all that takes a live run's lock."""
