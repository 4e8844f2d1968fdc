"""A lock on a folder, between processes. The system frees the lock of a process that is killed."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from skillspec_otel.model.errors import TimedOutError
from skillspec_otel.system.time_limits import VARIABLE

LOCK_FILE = ".skillspec-otel.lock"
_PAUSE_S = 0.02


@contextmanager
def locked(folder: str, limit_s: float, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Raises OSError, or TimedOutError if another process holds the lock for all of `limit_s`."""
    deadline = time.monotonic() + limit_s
    with _lock_of(folder) as try_to_take:
        while not try_to_take():
            if time.monotonic() >= deadline:
                problem = f"another process has kept it locked for {limit_s:g} s"
                raise TimedOutError(folder, problem, f"Let that end, use another folder, or raise {VARIABLE}")
            on_wait()
            time.sleep(_PAUSE_S)
        yield


if sys.platform == "win32":
    import filelock

    @contextmanager
    def _lock_of(folder: str) -> Iterator[Callable[[], bool]]:
        lock = filelock.FileLock(os.path.join(folder, LOCK_FILE))

        def try_to_take() -> bool:
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                return False
            return True

        try:
            yield try_to_take
        finally:
            lock.release()

else:
    import fcntl

    # Here the folder itself can be locked. filelock would leave a file in it, and add a fifth to a small import's time.
    @contextmanager
    def _lock_of(folder: str) -> Iterator[Callable[[], bool]]:
        descriptor = os.open(folder, os.O_RDONLY)

        def try_to_take() -> bool:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        try:
            yield try_to_take
        finally:
            os.close(descriptor)
