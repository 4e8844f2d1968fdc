"""One line of a run's tree."""

from typing import Any, Literal

from msgspec import Struct

from skillspec_otel.model.records import Fields
from skillspec_otel.model.text import printable
from skillspec_otel.report.layout import shortened

Tone = Literal["", "good", "bad", "warning", "dim", "in"]

_LONGEST_TEXT = 10_000  # a record can be megabytes


class Line(Struct, gc=False):
    depth: int
    text: str
    tone: Tone = ""
    time: str = ""
    """In UTC, with the day only if that is not the run's first."""


def whole(value: object) -> str:
    return printable(shortened(str(value), _LONGEST_TEXT))


def as_object(value: Any) -> Fields:
    return value if isinstance(value, dict) else {}
