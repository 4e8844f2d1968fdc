"""RSI files: telling one from other files, and the traces in one from each other."""

from typing import Any

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import RSI, Fields, fields_of
from skillspec_otel.runs.lines import LineReader
from skillspec_otel.system.files import read_start

_BLOCK_BYTES = 2**20
_FIRST_LOOK_BYTES = 2**12
_CLOSER_LOOK_BYTES = 2**20
_LINES_LOOKED_AT = 3
_HEADER_FIELDS = frozenset(["trace_id", "schema_version", "scope_boundary", "task_id", "harness_version"])
_BEFORE_TEXT = b"\xef\xbb\xbf\xff\xfe \t\r\n"  # byte-order marks and blank space

type ByteRanges = list[tuple[int, int]]


def is_rsi_file(path: str, *, was_named: bool) -> bool:
    """Whether the file starts as an RSI trace does, in whatever encoding.

    Of a file that the user named, a `trace_id` is enough. One that was found in a folder must show more, because
    application logs have that field too, and they must not be sent.
    """
    start = _text_at_start(path, _FIRST_LOOK_BYTES)
    if not start.startswith(b"{") or (b"\n" in start and b'"trace_id"' not in start):
        return False
    lines = _text_at_start(path, _CLOSER_LOOK_BYTES).split(b"\n", _LINES_LOOKED_AT)[:_LINES_LOOKED_AT]
    if b'"trace_id"' not in lines[0]:
        return False
    records = [fields_of(RSI, line) for line in lines]
    if not records[0]:  # broken or very long, which reading it will report
        begins_as_one = lines[0].replace(b" ", b"").startswith(b'{"trace_id":')
        return begins_as_one and (was_named or not any(records) or any(map(_has_rsi_shape, records)))
    return "trace_id" in records[0] and (was_named or any(map(_has_rsi_shape, records)))


def _text_at_start(path: str, length: int) -> bytes:
    # Without its NUL bytes, UTF-16 or UTF-32 reads as ASCII, which is all that these keys need.
    return read_start(path, length).replace(b"\0", b"").lstrip(_BEFORE_TEXT)


def _has_rsi_shape(fields: Fields) -> bool:
    is_header = "scope_boundary" in fields or fields.keys() <= _HEADER_FIELDS
    is_item = "item_id" in fields and "kind" in fields
    return "trace_id" in fields and (is_header or is_item)


class _LineHead(msgspec.Struct, gc=False):
    trace_id: Any = None
    item_id: Any = msgspec.UNSET
    kind: Any = msgspec.UNSET


_decode_head = msgspec.json.Decoder(_LineHead).decode


def _head_of(record: bytes) -> _LineHead:
    try:
        return _decode_head(record)
    except ValueError:
        return msgspec.convert(fields_of(RSI, record), _LineHead)


def split_traces(path: str) -> list[tuple[str, ByteRanges]]:
    """Each trace's id, and where its lines are. Raises InputError or OSError, since it checks the whole file.

    A line goes with the trace that it names, and a header starts a new one.
    """
    traces: list[tuple[str, ByteRanges]] = []
    latest_with_id: dict[str, ByteRanges] = {}
    reader, offset = LineReader(path, _BLOCK_BYTES), 0
    current_id, current_start = None, 0
    with open(path, "rb") as file:
        for records in reader.read(file):
            for record in records:
                head = _head_of(record)
                trace_id = head.trace_id if type(head.trace_id) is str else None
                is_header = head.item_id is head.kind is msgspec.UNSET
                if current_id is None and (trace_id is None or record.lstrip().startswith(b"[")):
                    advice = "Give a run directory, a folder of runs, or JSON Lines that start with an RSI header"
                    raise InputError(
                        f"{path}, line 1", "it is not an RSI trace: its first line has no trace_id", advice
                    )
                if trace_id is not None and (is_header or trace_id != current_id):
                    if current_id is not None:
                        line_start = offset + record.rfind(b"\n") + 1
                        latest_with_id[current_id].append((current_start, line_start))
                        current_start = line_start
                    if is_header or trace_id not in latest_with_id:
                        latest_with_id[trace_id] = []
                        traces.append((trace_id, latest_with_id[trace_id]))
                    current_id = trace_id
                offset += len(record)
    if current_id is not None:
        end = offset + len(reader.tail.encode()) + reader.half_written_bytes
        latest_with_id[current_id].append((current_start, end))
    elif reader.half_written_bytes:
        advice = "Give a run directory, a folder of runs or an RSI file"
        raise InputError(f"{path}, line 1", "it is not valid JSON", advice)
    return traces
