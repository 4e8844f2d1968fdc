"""Times as records spell them, and as nanoseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import Fields

# Zipkin drops a whole batch for one time in the far future, and a negative time cannot be encoded.
EARLIEST_NS = 946_684_800 * 10**9  # 2000
LATEST_NS = 4_102_444_800 * 10**9  # 2100

_EARLIEST_MS, _LATEST_MS = EARLIEST_NS // 10**6, LATEST_NS // 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def parse_time(text: object) -> int | None:
    """An ISO 8601 time, taken as UTC if it names no zone."""
    try:
        moment = datetime.fromisoformat(text)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return None
    since_1970 = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return ((since_1970.days * 86_400 + since_1970.seconds) * 10**6 + since_1970.microseconds) * 1000


@lru_cache(maxsize=4)
def _second(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")


def format_time(time_ns: int) -> str:
    seconds, microseconds = divmod(time_ns // 1000, 10**6)
    return f"{_second(seconds)}.{microseconds:06}Z" if microseconds else f"{_second(seconds)}Z"


def time_of(fields: Fields) -> int | None:
    """When a record of any stream was written, if it gives a believable time."""
    milliseconds = fields.get("at_unix_ms") or fields.get("timestamp_unix_ms")
    if type(milliseconds) is int:
        return milliseconds * 1_000_000 if _EARLIEST_MS <= milliseconds < _LATEST_MS else None
    text = fields.get("time") or fields.get("ts")
    time_ns = parse_time(text) if text else None
    return time_ns if time_ns and EARLIEST_NS <= time_ns < LATEST_NS else None


def has_certain_time(fields: Fields) -> bool:
    """Whether the record gives a time, and one that cannot be hours out for want of a zone."""
    if time_of(fields) is None:
        return False
    if type(fields.get("at_unix_ms") or fields.get("timestamp_unix_ms")) is int:
        return True
    return datetime.fromisoformat(str(fields.get("time") or fields.get("ts"))).tzinfo is not None


_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(ms|[smhdw])")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

type Moment = str | datetime | timedelta


def parse_duration_s(text: str) -> float | None:
    """`90s`, `2h`, `1h30m` and so on; a bare number is seconds."""
    text = text.strip().lower()
    text += "s" if re.fullmatch(r"[\d.]+", text) else ""
    if not text or _DURATION.sub("", text).strip():
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in _DURATION.findall(text))


def parse_moment(moment: Moment | None, now_ns: int, place: str) -> int | None:
    """A time, or so long before now."""
    if moment is None:
        return None
    if isinstance(moment, timedelta):
        return now_ns - moment // _MICROSECOND * 1000
    text = moment.isoformat() if isinstance(moment, datetime) else moment.strip()
    if not text[-1:].isdigit() and (seconds := parse_duration_s(text)) is not None:
        return max(now_ns - int(seconds * 1e9), EARLIEST_NS)
    if (time_ns := parse_time(text)) is None:
        raise InputError(place, f"{text!r} is not a time", "Write it like 2h, 7d, 2026-09-25 or 2026-09-25T09:00:00Z")
    return min(max(time_ns, EARLIEST_NS), LATEST_NS)
