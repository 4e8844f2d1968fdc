"""Spreads work over processes, in order and with little in flight. Only the command line asks for more than one."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from skillspec_otel.model.errors import InputError
from skillspec_otel.system.stopping import IfStopped, on_stop_signals, result_of

if TYPE_CHECKING:
    from concurrent.futures import Future


_BYTES_A_TASK = 2**20
_FEWEST_TASKS_WORTH_A_POOL = 4
_MOST_PROCESSES_BY_DEFAULT = 8
_MOST_PROCESSES_ON_WINDOWS = 61  # Python's own limit there


def default_processes() -> int:
    """One for each core that we may use."""
    return min(os.process_cpu_count() or 1, _MOST_PROCESSES_BY_DEFAULT)


class Workers(Struct, frozen=True):
    processes: int = 1
    progress: Callable[[str], None] = lambda text: None
    """Told how far the job is."""

    def map[A, B](self, work: Callable[[A], B], tasks: Iterable[A]) -> Iterator[B]:
        tasks, needs_pool = self.worth_a_pool(tasks)
        return _in_processes(work, tasks, self.processes) if needs_pool else map(work, tasks)

    def worth_a_pool[A](self, tasks: Iterable[A]) -> tuple[Iterator[A], bool]:
        """The same tasks, and whether there are enough of them to pay for starting processes."""
        tasks = iter(tasks)
        first = list(islice(tasks, _FEWEST_TASKS_WORTH_A_POOL if self.processes > 1 and _pools_work() else 0))
        return chain(first, tasks), len(first) == _FEWEST_TASKS_WORTH_A_POOL


class _HasSize(Protocol):
    @property
    def size(self) -> int:
        """In bytes."""


def in_tasks[A: _HasSize](items: Iterable[A]) -> Iterator[list[A]]:
    """Enough of them in each task to pay for handing it to a worker."""
    task, size = [], 0
    for item in items:
        task.append(item)
        size += item.size
        if size > _BYTES_A_TASK:
            yield task
            task, size = [], 0
    yield task


def _pools_work() -> bool:
    """Python's pools can hang under a Wine that calls itself Windows 7, as it does by default."""
    if sys.platform == "win32":
        return sys.getwindowsversion()[:2] >= (6, 2)
    return True


def _in_processes[A, B](work: Callable[[A], B], tasks: Iterator[A], processes: int) -> Iterator[B]:
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    def kill_workers() -> None:
        for worker in multiprocessing.active_children():
            worker.kill()
            worker.join(1)

    if sys.platform == "win32":
        processes = min(processes, _MOST_PROCESSES_ON_WINDOWS)
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(processes, context, initializer=_live_only_with_parent)
    running: deque[Future[B]] = deque()
    with IfStopped(kill_workers):
        try:
            for task in tasks:
                running.append(pool.submit(work, task))
                if len(running) > 2 * processes:
                    yield result_of(running.popleft())
            while running:
                yield result_of(running.popleft())
        except BrokenProcessPool:
            raise InputError("a worker process", "it was killed, perhaps for want of memory", "Try --jobs 1") from None
        finally:
            pool.shutdown(cancel_futures=True)


def _live_only_with_parent() -> None:
    """A worker that outlived a killed parent would wait for ever, holding its locks."""
    import multiprocessing
    import threading

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    on_stop_signals(lambda _: os._exit(1))
    threading.Thread(target=watch, daemon=True).start()


def as_workers(workers: Workers | int) -> Workers:
    return Workers(workers) if isinstance(workers, int) else workers
