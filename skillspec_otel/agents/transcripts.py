"""Reads what an agent's transcript has gained. No vendor promises its format, so a row may be of no use."""

import os
from typing import NamedTuple

from skillspec_otel.agents.events import Agent, Event
from skillspec_otel.model.records import parse_json
from skillspec_otel.model.times import parse_time

_MOST_BYTES_AT_ONCE = 2**25  # what can be read well within the hook's time


class Read(NamedTuple):
    events: list[Event]
    offset: int
    """Where to go on from."""
    is_all: bool = True


def read_transcript(agent: Agent, path: str, offset: int) -> Read:
    """Raises OSError."""
    events: list[Event] = []
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        raise FileNotFoundError(path)
    with open(path, "rb") as file:
        offset = offset if offset <= os.fstat(file.fileno()).st_size else 0
        file.seek(offset)
        stop_at = offset + _MOST_BYTES_AT_ONCE
        for line in file:
            if not line.endswith(b"\n"):
                break
            offset += len(line)
            if any(marker in line for marker in agent.transcript_markers):
                events += _events_in(agent, line)
            if offset >= stop_at:
                return Read(events, offset, is_all=False)
    return Read(events, offset)


def _events_in(agent: Agent, line: bytes) -> list[Event]:
    try:
        row = parse_json(line)
        time_ns = parse_time(row["timestamp"])
        return list(agent.events_in(row, time_ns // 10**6)) if time_ns else []
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return []
