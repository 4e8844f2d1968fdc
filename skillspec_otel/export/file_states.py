"""Enough about a run's files to tell, without reading them, whether they changed and whether they only grew."""

import os
import zlib
from typing import NamedTuple

from skillspec_otel.model.records import DECISION, LEDGER, RSI, STREAMS, Stream
from skillspec_otel.runs import names
from skillspec_otel.runs.rsi_files import ByteRanges
from skillspec_otel.system.files import read_parts


class FileState(NamedTuple):
    identity: int = 0
    """Its inode. For one trace in a file of several, a checksum of that trace's lines."""
    size: int = 0
    modified_ns: int = 0

    def only_grew_from(self, before: FileState) -> bool:
        return before in (self, _ABSENT) or (before.identity == self.identity and before.size < self.size)


_ABSENT = FileState()


class RunFiles(NamedTuple):
    """Bookmarks store these in this order."""

    events: FileState = _ABSENT
    ledger: FileState = _ABSENT
    rsi: FileState = _ABSENT
    late: FileState = _ABSENT
    alignment: FileState = _ABSENT
    summary: FileState = _ABSENT
    receipt: FileState = _ABSENT

    @property
    def last_growth_ns(self) -> int:
        return max(self.events.modified_ns, self.ledger.modified_ns, self.rsi.modified_ns)

    @property
    def has_records(self) -> bool:
        return any(map(self.has, STREAMS))

    def has(self, stream: Stream) -> bool:
        return {DECISION: self.events, LEDGER: self.ledger, RSI: self.rsi}[stream] != _ABSENT

    def has_shrunk_from(self, before: RunFiles) -> bool:
        return self.ledger.size < before.ledger.size or self.rsi.size < before.rsi.size

    def only_grew_from(self, before: RunFiles) -> bool:
        is_same_decision = before.events == self.events
        return is_same_decision and self.ledger.only_grew_from(before.ledger) and self.rsi.only_grew_from(before.rsi)


_NAMES = (*names.FILES.values(), names.LATE, names.ALIGNMENT, names.SUMMARY, names.RECEIPT)


def files_at(path: str) -> RunFiles:
    """Of a run directory, or of an RSI file."""
    if os.path.isfile(path):
        return RunFiles(rsi=_state_of(path))
    return RunFiles(*(_state_of(f"{path}/{name}") for name in _NAMES))


def files_of_trace(path: str, ranges: ByteRanges, whole: RunFiles, before: RunFiles | None) -> RunFiles:
    """Of one trace in an RSI file. Lines that are added to another trace leave it as it was `before`."""
    checksum = size = 0
    for lines in read_parts(path, ranges):
        checksum, size = zlib.crc32(lines, checksum), size + len(lines)
    if before and (before.rsi.identity, before.rsi.size) == (checksum, size):
        return before
    return RunFiles(rsi=FileState(checksum, size, whole.rsi.modified_ns))


def _state_of(path: str) -> FileState:
    try:
        status = os.lstat(path)
    except OSError:
        return _ABSENT
    return FileState(status.st_ino, status.st_size, status.st_mtime_ns)
