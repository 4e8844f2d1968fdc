"""Reads a ledger or an RSI file as records, a block at a time, and later on from where it stopped."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import BOM, MAX_NESTING, MAX_RECORD_BYTES, MAX_TAIL_BYTES, parse_json
from skillspec_otel.runs.checks import check_encoding, check_limits, checked_json

_UNCHECKED_BLOCK_BYTES = 2**18
_SPACE = b" \t\r\n"
_RECORD = re.compile(rb"(?:\xef\xbb\xbf)?+[ \t\r\n]*+[^\n]*[^ \t\r\n]")
_skim = msgspec.json.Decoder(msgspec.Raw).decode
_skim_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


def split_unchecked(file: BinaryIO) -> Iterator[tuple[list[bytes], bytes]]:
    """Any file as blocks of records, each with what follows its last. After the last block, that is the tail."""
    block, rest = file.read(_UNCHECKED_BLOCK_BYTES), b""
    if _is_array(block):
        text = block + file.read()
        try:
            yield _split_array(text)
        except ValueError, RecursionError:
            yield [text], b""
        return
    while block:
        records, rest = _split_lines(rest + block + file.readline())
        yield records, rest
        block = file.read(_UNCHECKED_BLOCK_BYTES)


def _split_array(text: bytes) -> tuple[list[bytes], bytes]:
    """The records and the tail of a ledger that is one JSON array. Raises ValueError if it is broken."""
    records, done = [], 0
    for row in map(bytes, _skim_array(text.removeprefix(BOM))):
        end = text.index(row, done if done else text.index(b"[") + 1) + len(row)
        records.append(text[done:end])
        done = end
    return records, text[done:]


def _split_lines(text: bytes) -> tuple[list[bytes], bytes]:
    end = len(text.rstrip(_SPACE))
    if text[:end] == BOM:
        return [], text
    return _RECORD.findall(text, 0, end), text[end:]


def _is_array(text: bytes) -> bool:
    return text.removeprefix(BOM).lstrip(_SPACE)[:1] == b"["


class LineReader:
    def __init__(self, path: str, block_bytes: int, *, is_known_good: bool = False) -> None:
        self.path = path
        self.offset = 0
        """Where the last whole record ends."""
        self.line = 1
        self.tail = ""
        self.half_written_bytes = 0
        self._block_bytes = block_bytes
        self._is_array = False
        self._is_known_good = is_known_good

    def read(self, file: BinaryIO) -> Iterator[list[bytes]]:
        """The records that are new since the last call. Then `tail` and `half_written_bytes` say what follows them."""
        file.seek(self.offset)
        rest, self.half_written_bytes = b"", 0
        while not self._is_array and (block := file.read(self._block_bytes)):
            if not self.offset and not rest:
                check_encoding(block[:4], self.path)
                if _is_array(block):
                    self._is_array = True
                    break
            block += file.readline(MAX_RECORD_BYTES + 1)
            records, rest = _split_lines(rest + block)
            is_mid_line = not block.endswith(b"\n")
            if is_mid_line:
                records, rest = self._without_half_written(records, rest)
            if records:
                yield self._checked(records)
            if is_mid_line or len(rest) > MAX_RECORD_BYTES:
                break
        if self._is_array:
            records, rest = self._read_array(file)
            yield records
        if len(rest) > MAX_TAIL_BYTES:
            raise InputError(self.path, "it ends in more than 1,000 bytes of blank space", "Remove the blank lines")
        self.tail = rest.decode()

    def _without_half_written(self, records: list[bytes], rest: bytes) -> tuple[list[bytes], bytes]:
        """The records less a last line that is not yet whole, and the space after the last whole one."""
        if not records or b"\n" in rest:
            return records, rest
        lead, body = _lead_and_body(records[-1])
        line = self.line + b"".join(records).count(b"\n")
        check_limits(body, f"{self.path}, line {line}")
        if re.search(rb"\}\r\s*\{", body):
            raise InputError(f"{self.path}, line {line}", "its lines end in CR alone", "Save it with LF or CRLF")
        with suppress(ValueError):
            if isinstance(parse_json(body), dict):
                return records, rest
        self.half_written_bytes = len(body) + len(rest)
        return records[:-1], lead

    def _checked(self, records: list[bytes]) -> list[bytes]:
        text = b"".join(records)
        if self.offset and b"\n" not in _lead_and_body(records[0])[0]:
            raise InputError(f"{self.path}, line {self.line}", "two records share a line", "Put a newline between them")
        if not self._is_known_good:
            self._check_json(records, text)
            self.line += text.count(b"\n")  # which only an error needs
        self.offset += len(text)
        return records

    def _check_json(self, records: list[bytes], text: bytes) -> None:
        """All at once, and one by one only to name the place."""
        is_valid = False
        with suppress(ValueError, RecursionError):
            text.decode()
            deque(map(_skim, records), maxlen=0)
            is_valid = True
        if is_valid and max(map(len, records)) <= 2 * MAX_NESTING:
            return
        line = self.line
        for record in records:
            last_line = line + record.count(b"\n")
            check_limits(record, f"{self.path}, line {last_line}")
            if not is_valid:
                checked_json(record, self.path, line)
            line = last_line

    def _read_array(self, file: BinaryIO) -> tuple[list[bytes], bytes]:
        """A ledger that is one JSON array can only be read whole."""
        file.seek(0)
        text = file.read(MAX_RECORD_BYTES + 1)
        if len(text) > MAX_RECORD_BYTES:
            raise InputError(self.path, "it is one JSON array of more than 64 MiB", "Write one row a line")
        check_limits(text, self.path)
        checked_json(text, self.path)
        try:
            records, tail = _split_array(text)
        except ValueError:
            raise InputError(self.path, "the array holds NaN or a lone surrogate", "Write one row a line") from None
        new, end = [], 0
        for record in records:
            end += len(record)
            if end > self.offset:
                new.append(record)
        self.offset = end
        return new, tail


def _lead_and_body(record: bytes) -> tuple[bytes, bytes]:
    body = record.removeprefix(BOM).lstrip(_SPACE)
    return record[: len(record) - len(body)], body
