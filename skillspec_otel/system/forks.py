"""What a program that forks needs to know. Windows cannot fork, so there none of this ever happens."""

import mmap
import os
import sys
from collections.abc import Callable

_FIRST_PID = os.getpid()


def _nothing() -> None:
    pass


def at_fork(
    *,
    before: Callable[[], None] = _nothing,
    in_parent: Callable[[], None] = _nothing,
    in_child: Callable[[], None] = _nothing,
) -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def is_worker_process() -> bool:
    """Such a process ends without running exit handlers."""
    multiprocessing = sys.modules.get("multiprocessing")
    return os.getpid() != _FIRST_PID or bool(multiprocessing and multiprocessing.parent_process())


class SharedFlag:
    """A flag that a process shares with those that it forks afterwards."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1)

    def set(self) -> None:
        self._memory[0] = 1

    def is_set(self) -> bool:
        return self._memory[0] == 1
