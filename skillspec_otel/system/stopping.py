"""Ctrl-C, SIGTERM and a closed terminal end the command at once, with no traceback and nothing left behind.

Raising KeyboardInterrupt would not do: it can land where it is swallowed, and unwinding waits for every worker and
every request in flight. So whatever must not outlive the command says here how it is removed.

The command loads this before anything else, so it imports next to nothing.
"""

import os
import signal
import time

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future


_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_SHELL_EXIT_BASE = 128  # a shell reports death by signal N as 128 + N
_WAKE_EVERY_S = 0.2

_cleanups: dict[IfStopped, Callable[[], object]] = {}
_delays: set[StopDelayed] = set()
_signals_received: list[int] = []


class IfStopped:
    """A `with` block whose `cleanup` runs if a signal ends the command inside it."""

    def __init__(self, cleanup: Callable[[], object]) -> None:
        self._cleanup = cleanup

    def __enter__(self) -> None:
        _cleanups[self] = self._cleanup

    def __exit__(self, *_: object) -> None:
        del _cleanups[self]


class StopDelayed:
    """A short `with` block that a signal does not end, for making a thing and saying how it is removed."""

    def __enter__(self) -> None:
        _delays.add(self)
        if _signals_received:  # the cleanups may have begun, so nothing more may be made
            self.__exit__()
            while True:  # another such block is still open, and its end will be the command's
                time.sleep(_WAKE_EVERY_S)

    def __exit__(self, *_: object) -> None:
        _delays.discard(self)
        _exit_if_stopped()


def result_of[T](future: Future[T]) -> T:
    """`future.result()`, which a signal can end. Python runs a handler only once the main thread wakes."""
    while not future.done():
        try:  # noqa: SIM105 (contextlib is slow to import)
            future.exception(_WAKE_EVERY_S)
        except TimeoutError:
            pass
    return future.result()


def on_stop_signals(handle: Callable[[int], object]) -> None:
    """Call `handle` with the signal's number. One that we were started to ignore, as by `nohup`, stays ignored."""
    for name in _SIGNAL_NAMES:
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: handle(received))


def exit_on_stop_signals() -> None:
    """Only the command may call this. In a host program, signals are the host's."""
    own_pid = os.getpid()

    def stop(number: int) -> None:
        if os.getpid() != own_pid:  # a forked worker inherits the cleanups, but they are its parent's to run
            os._exit(_SHELL_EXIT_BASE + number)
        _signals_received.append(number)
        _exit_if_stopped()

    on_stop_signals(stop)


def _exit_if_stopped() -> None:
    if _signals_received and not _delays:
        for cleanup in reversed(list(_cleanups.values())):
            try:  # noqa: SIM105 (contextlib is slow to import)
                cleanup()
            except Exception:
                pass
        os._exit(_SHELL_EXIT_BASE + _signals_received[0])
