"""SIGTERM ends a Python program without its exit handlers, unless the program has a handler of its own."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress


def before_default_sigterm(last_work: Callable[[], object]) -> None:
    """Have SIGTERM do `last_work`, and then end the process as it would have. A host's own handler is left alone."""

    def handle(number: int, _: object) -> None:
        try:
            last_work()
        finally:
            if signal.getsignal(number) is handle:  # otherwise the host's handler is passing the signal on, and decides
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)

    with suppress(ValueError):  # only the main thread can set one
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, handle)
