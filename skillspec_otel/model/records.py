"""A run's streams and records.

A record is bytes: a lead, then one JSON value. A decision event's lead is its file name and a newline. A line's lead is
whatever stands between it and the line before, and what follows the last line is the stream's tail. Line ends belong to
the *next* record so that appending to a file never changes a record that is already in it.
"""

import json
from collections.abc import Iterator
from typing import Any, Final, Literal, Protocol

import msgspec

Stream = Literal["decision", "ledger", "rsi"]
DECISION: Final = "decision"
LEDGER: Final = "ledger"
RSI: Final = "rsi"
STREAMS: Final[tuple[Stream, ...]] = (DECISION, LEDGER, RSI)

type Fields = dict[str, Any]
type Segment = dict[Stream, list[bytes]]
"""The next records of each stream."""


class Records(Protocol):
    """One stream's records in order, which can be read any number of times: a list or, for a huge run, a file."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[bytes]: ...


RECORDS_A_BATCH: Final = 1024
MOST_STREAM_BYTES_IN_MEMORY: Final = 4 * 2**20

# In SkillSpec's own order, which summary.json follows.
DECISION_KINDS: Final = (
    "input_received",
    "spec_loaded",
    "rule_evaluated",
    "rule_matched",
    "route_selected",
    "route_order_set",
    "forbid_added",
    "allow_added",
    "elicitation_requested",
    "after_success_scheduled",
    "outcome_recorded",
)

MAX_RECORD_BYTES: Final = 64 * 2**20
MAX_NESTING: Final = 512
MAX_TAIL_BYTES: Final = 1000

BOM: Final = b"\xef\xbb\xbf"
_LEAD_BYTES = b" \t\r\n,[" + BOM  # a comma and a bracket, because a ledger may be one JSON array
_decode = msgspec.json.Decoder().decode


def event_record(file_name: str, content: bytes) -> bytes:
    return b"%b\n%b" % (file_name.encode(), content)


def event_file(record: bytes) -> tuple[str, bytes]:
    """The file name and content of a decision record."""
    name, _, content = record.partition(b"\n")
    return name.decode(), content


def event_file_name(seq: int, kind: object) -> str:
    return f"{seq:06}.{kind}.json"


def body_of(stream: str, record: bytes) -> bytes:
    """The record without its lead."""
    return (record.partition(b"\n")[2] if stream == DECISION else record).lstrip(_LEAD_BYTES)


def parse_json(text: bytes) -> Any:
    """Parse JSON as harnesses write it, which includes NaN, 1e999 and lone surrogates. Raises ValueError."""
    try:
        return _decode(text)
    except msgspec.DecodeError:
        # Python refuses to make an int of more than 4,300 digits.
        return json.loads(text.decode(), parse_int=lambda digits: int(digits) if len(digits) < 4000 else float(digits))


def fields_of(stream: str, record: bytes) -> Fields:
    """The record's fields; none if it is not a JSON object, which the aligner allows of a ledger row."""
    try:
        fields = parse_json(body_of(stream, record))
    except ValueError, RecursionError:
        return {}
    return fields if type(fields) is dict else {}


def is_rsi_header(fields: Fields) -> bool:
    return "item_id" not in fields and "kind" not in fields
