"""One stream's records by position, as they arrive: in any order, with gaps, and any number of times."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import IO

import msgspec

from skillspec_otel.model.errors import file_errors
from skillspec_otel.model.problems import Ranges
from skillspec_otel.model.records import MOST_STREAM_BYTES_IN_MEMORY, Records
from skillspec_otel.system.files import read_at
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, nameless_file
from skillspec_otel.wire.decoder import RecordPart

_POSITIONS_A_PAGE = 2**10
_BYTES_TO_HOLD_A_RECORD = 100  # what Python needs beside its text
_unpack = msgspec.msgpack.Decoder(dict[int, bytes]).decode


class RecordTable:
    """Past a few megabytes, records wait in a temporary file. They come back from it a page of positions at a time."""

    def __init__(self) -> None:
        self.conflicts: set[int] = set()
        """The positions at which two versions arrived. It is complete once `survey` has run."""
        self._recent: dict[int, bytes] = {}
        self._recent_bytes = 0
        self._parts: dict[int, dict[int, RecordPart]] = {}
        """Of the long records that still lack some, by position and number."""
        self._file: IO[bytes] | None = None
        self._in_file: dict[int, list[tuple[int, int]]] = {}
        """By page, the offset and length of each lot of records."""
        self._count = 0

    def add(self, records: dict[int, bytes]) -> None:
        self._merge(self._recent, records)
        self._recent_bytes += sum(map(len, records.values())) + _BYTES_TO_HOLD_A_RECORD * len(records)
        if self._recent_bytes > MOST_STREAM_BYTES_IN_MEMORY:
            self._move_to_file()

    def add_part(self, part: RecordPart) -> None:
        parts = self._parts.setdefault(part.position, {})
        if parts.setdefault(part.number, part) != part:
            self.conflicts.add(part.position)
        if 0 in parts and len(parts) > parts[0].last_number:
            numbers = range(parts[0].last_number + 1)
            if all(number in parts for number in numbers):
                del self._parts[part.position]
                self.add({part.position: b"".join(parts[number].text for number in numbers)})

    def add_table(self, other: RecordTable) -> None:
        for page in other._pages():
            self.add(page)
        for parts in other._parts.values():
            for part in parts.values():
                self.add_part(part)
        self.conflicts |= other.conflicts

    def survey(self) -> Ranges:
        """Which positions are here. Call it after the last `add`, and before `records`."""
        if self._file:
            self._move_to_file()
        ranges: list[tuple[int, int]] = []
        for page in self._pages():
            # Parts that are left over belong to a further copy of a record that is whole, unless they say otherwise.
            for position in self._parts.keys() & page.keys():
                if any(part.text not in page[position] for part in self._parts[position].values()):
                    self.conflicts.add(position)
            for first, last in ranges_of(page):
                if ranges and ranges[-1][1] + 1 == first:
                    first = ranges.pop()[0]
                ranges.append((first, last))
        self._count = sum(last - first + 1 for first, last in ranges)
        return tuple(ranges)

    def records(self) -> Records:
        return self if self._file else _in_order(self._recent)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(map(_in_order, self._pages()))

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        """Each record after its position, in order. Call it after `survey`."""
        return chain.from_iterable(sorted(page.items()) for page in self._pages())

    def _pages(self) -> Iterator[dict[int, bytes]]:
        if self._file:
            for number in sorted(self._in_file):
                page: dict[int, bytes] = {}
                with file_errors(TEMPORARY_FOLDER, "read"):
                    for offset, length in self._in_file[number]:
                        self._merge(page, _unpack(read_at(self._file, offset, length)))
                yield page
        if self._recent:
            yield self._recent

    def _merge(self, known: dict[int, bytes], new: dict[int, bytes]) -> None:
        disputed = {at: min(known[at], new[at]) for at in new.keys() & known.keys() if known[at] != new[at]}
        known.update(new)
        if disputed:
            known.update(disputed)  # by a rule that does not turn on which came first
            self.conflicts.update(disputed)

    def _move_to_file(self) -> None:
        with file_errors(TEMPORARY_FOLDER, "write"):
            self._file = self._file or nameless_file(self)
            for number, positions in groupby(sorted(self._recent), lambda position: position // _POSITIONS_A_PAGE):
                packed = msgspec.msgpack.encode({position: self._recent[position] for position in positions})
                self._in_file.setdefault(number, []).append((self._file.seek(0, os.SEEK_END), len(packed)))
                self._file.write(packed)
            self._file.flush()
        self._recent, self._recent_bytes = {}, 0


def _in_order(records: dict[int, bytes]) -> list[bytes]:
    return list(map(records.__getitem__, sorted(records)))


def ranges_of(positions: Iterable[int]) -> Ranges:
    order = sorted(positions)
    if order and order[-1] - order[0] == len(order) - 1:  # the usual case: no gap
        return ((order[0], order[-1]),)
    ranges: list[tuple[int, int]] = []
    for position in order:
        first = ranges.pop()[0] if ranges and ranges[-1][1] + 1 == position else position
        ranges.append((first, position))
    return tuple(ranges)


def gaps_in(present: Ranges, count: int) -> Ranges:
    """The positions from 1 to `count` that are not present."""
    gaps, expected = [], 1
    for first, last in (*present, (count + 1, count + 1)):
        if expected <= min(first - 1, count):
            gaps.append((expected, min(first - 1, count)))
        expected = max(expected, last + 1)
    return tuple(gaps)
