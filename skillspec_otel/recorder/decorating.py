"""`@recorder.step`. What it returns is of the same sort as the function, and behaves as the function does."""

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any

from skillspec_otel.recorder.blocks import Step, within

type Function = Callable[..., Any]
type NewStep = Callable[[bool], Step | None]
"""Given whether the call is of a generator. None if there is no run to record in."""


def decorated(function: Function, new_step: NewStep) -> Function:
    if inspect.isasyncgenfunction(function):
        return _decorated_async_generator(function, new_step)
    if inspect.isgeneratorfunction(function):
        return _decorated_generator(function, new_step)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with new_step(False) or nullcontext():
            return function(*args, **kwargs)

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with new_step(False) or nullcontext():
            return await function(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(function) else call


def _decorated_generator(function: Function, new_step: NewStep) -> Function:
    """It is timed until it is used up. Its caller runs between its yields, so it is a parent only while it runs."""

    @wraps(function)
    def generate(*args: Any, **kwargs: Any) -> Any:
        with new_step(True) or nullcontext() as step:
            generator: Generator[Any, Any, Any] = function(*args, **kwargs)
            go_on: Callable[[], Any] = generator.__next__
            while True:
                try:
                    with within(step):
                        value = go_on()
                except StopIteration as end:
                    return end.value
                try:
                    go_on = partial(generator.send, (yield value))
                except BaseException as error:  # GeneratorExit too, which is how `close` reaches it
                    go_on = partial(generator.throw, error)

    return generate


def _decorated_async_generator(function: Function, new_step: NewStep) -> Function:
    @wraps(function)
    async def generate_async(*args: Any, **kwargs: Any) -> Any:
        with new_step(True) or nullcontext() as step:
            generator: AsyncGenerator[Any, Any] = function(*args, **kwargs)
            going_on = _started_unknown_to_the_loop(generator)
            while True:
                try:
                    with within(step):
                        value = await going_on
                except StopAsyncIteration:
                    return
                try:
                    going_on = generator.asend((yield value))
                except BaseException as error:
                    going_on = generator.athrow(error)

    return generate_async


def _started_unknown_to_the_loop(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """An event loop closes each generator that it knows of. Ours closes this one, and both at once would fail."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
