"""Times as records spell them, and as nanoseconds since 1970."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from skillspec_otel.model.records import Fields

# Zipkin drops a whole batch for one time in the far future, and a negative time cannot be encoded.
EARLIEST_NS = 946_684_800 * 10**9  # 2000
LATEST_NS = 4_102_444_800 * 10**9  # 2100

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse_time(text: object) -> int | None:
    """An ISO 8601 time, taken as UTC if it names no zone."""
    try:
        moment = datetime.fromisoformat(text)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND * 1000


def format_time(time_ns: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).isoformat().replace("+00:00", "Z")


def time_of(fields: Fields) -> int | None:
    """When a record of any stream was written, if it gives a believable time."""
    milliseconds = fields.get("at_unix_ms") or fields.get("timestamp_unix_ms")
    if type(milliseconds) is int:
        time_ns: int | None = milliseconds * 10**6
    else:
        text = fields.get("time") or fields.get("ts")
        time_ns = parse_time(text) if text else None
    return time_ns if time_ns and EARLIEST_NS <= time_ns < LATEST_NS else None
