"""An RSI trace, as the loop reads it."""

import re
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any

import msgspec
from msgspec import Struct, field

from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.kinds import CASE, MODEL, PROMPT, REQUIREMENT, SERVICE, SKILL, TOOL
from skillspec_otel.model.records import RSI, Fields, fields_of, is_rsi_header
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.scores import EVALUATION, SCOPE, SCORE, Bound
from skillspec_otel.runs import trust

CALLS = (TOOL, SERVICE)
"""What an agent chooses to do, as against what it is given."""
WORK = (*CALLS, SKILL)
ACTIONS = frozenset([MODEL, PROMPT, REQUIREMENT, CASE, *WORK])
"""The shared kinds that take a label."""

_TOO_LARGE = 10**300  # a little more would not fit a float
METRIC_VERSION = re.compile(r"[/@:]v?\d[\w.-]*\Z")

type Renames = Mapping[str, str]
"""Metric names and boundary ids that the owner declares to be the same as others."""
type Bounds = Mapping[str, Bound]
"""Metrics whose target the owner declares to be a ceiling or a floor, whatever their scores say."""


class Subject(Struct, frozen=True, gc=False):
    id: str | int | float | None = None
    version: str | int | float | None = None


class Item(Struct, gc=False):
    """Loosely typed, because `check` must be able to read what is wrong."""

    item_id: Any = None
    parent_id: Any = None
    kind: Any = None
    trace_id: Any = None
    time: Any = None
    scope: Any = field(name=SCOPE, default=None)
    subject: Subject | str | int | float | list[Any] | bool | None = None
    score: Any = field(name=SCORE, default=None)
    data: msgspec.Raw = msgspec.Raw()
    # A call that a hook saw has a class. Its arguments were seen too.
    tool_class: Any = None
    arguments_seen: Any = None
    same_arguments_as: Any = None
    error_type: Any = None
    duration_ms: Any = None
    input_tokens: Any = None
    output_tokens: Any = None
    cost_usd: Any = None
    # Only a published verdict has these: when, and on how many of the run's records.
    published: Any = None
    records: Any = None

    @property
    def subject_id(self) -> str | None:
        return _text(self.subject.id) if type(self.subject) is Subject else None

    @property
    def version(self) -> str | None:
        return _text(self.subject.version) if type(self.subject) is Subject else None

    @property
    def is_evaluation(self) -> bool:
        return bool(self.kind == EVALUATION)


def no_whole_trace() -> NotFoundError:
    return NotFoundError("the input", "it holds no whole RSI trace", "See what there is with `skillspec-otel show`")


def _text(value: object) -> str | None:
    return None if value is None or value == "" else str(value)


def is_number(value: object) -> bool:
    return (type(value) is int and abs(value) < _TOO_LARGE) or (type(value) is float and isfinite(value))


_decode_item = msgspec.json.Decoder(Item).decode


def _item(record: bytes) -> Item:
    try:
        return _decode_item(record)
    except ValueError:  # a byte-order mark, NaN, or a subject of the wrong shape
        fields = fields_of(RSI, record)
        subject = fields.get("subject")
        item = msgspec.convert({name: value for name, value in fields.items() if name not in ("subject", "data")}, Item)
        if isinstance(subject, dict):
            item.subject = Subject(_text(subject.get("id")), _text(subject.get("version")))
        return item


class Trace(Struct):
    id: str
    header: Fields | None
    records: list[bytes]
    """The items, late scores last."""
    status: str = "complete"
    run_id: str = ""
    """What its records call it, if `id` had to be made unique."""

    @classmethod
    def of(cls, run: RecordedRun) -> Trace:
        records = [*run.records.get(RSI, ()), *run.late]
        first = fields_of(RSI, records[0]) if records else None
        header, items = (first, records[1:]) if first is not None and is_rsi_header(first) else (None, records)
        return cls(run.run_id, header, items, trust.status_of(run), run.run_id)

    @property
    def is_whole(self) -> bool:
        return trust.is_whole_status(self.status)

    @property
    def size(self) -> int:
        return sum(map(len, self.records))

    def items(self) -> Iterator[Item]:
        return map(_item, self.records)

    def fields(self) -> Iterator[Fields]:
        return (fields_of(RSI, record) for record in self.records)

    def setting(self, name: str) -> str | None:
        return _text((self.header or {}).get(name))

    def source(self, item_id: object) -> str:
        return f"{self.id}/{item_id}"
