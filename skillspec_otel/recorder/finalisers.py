"""Keeps a finaliser from changing the context variables of the code that the garbage collector interrupted.

Python 3.11 can collect in the middle of `ContextVar.set`. If a finaliser then sets a variable too, memory is corrupted.
Later versions collect only between bytecodes.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from contextvars import copy_context
from threading import get_ident
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_collecting_thread: int | None = None


def safely_if_finalising(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    if _collecting_thread is not None and _collecting_thread == get_ident():
        return copy_context().run(function, *args, **kwargs)
    return function(*args, **kwargs)


def _note_collection(phase: str, _: object) -> None:
    global _collecting_thread
    _collecting_thread = get_ident() if phase == "start" else None


if sys.version_info < (3, 12):
    gc.callbacks.append(_note_collection)
