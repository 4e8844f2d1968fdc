"""A gate holds every run's judgement until its end, and most of what they say is alike. Equal values are held once."""

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import astuple

from skillspec_otel.gate.verdict import Judgement, Observation

_MOST_REMEMBERED = 2**12
_OF_ONE_RUN = ("run_id", "path", "key", "time")


class Sharing:
    """Lists that come from here must not be changed, since other runs hold them too."""

    def __init__(self) -> None:
        remembered = lru_cache(maxsize=_MOST_REMEMBERED)
        self._value = remembered(lambda value: value)
        self._list = remembered(lambda values: list(map(self._value, values)))
        self._observations: dict[str, Observation] = {}

    def list_of[T: Hashable](self, values: Iterable[T]) -> list[T]:
        return self._list(tuple(values))

    def apply_to(self, run: Judgement) -> None:
        value: Any
        for name, value in zip(Judgement.__struct_fields__, astuple(run), strict=True):
            if type(value) is list:
                setattr(run, name, self.list_of(value))
            elif type(value) is str and name not in _OF_ONE_RUN:
                setattr(run, name, self._value(value))
        if not run.observation.excused:  # those name calls and their times
            run.observation = self._observations.setdefault(repr(run.observation), run.observation)
