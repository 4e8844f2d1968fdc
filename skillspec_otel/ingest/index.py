"""Holds decoded pieces by run id until all input is read, since any later span may change a run's status.

Past a few megabytes they go to a scratch file, so memory stays flat however many runs there are.
"""

from __future__ import annotations

import os
import pickle
import re
from array import array
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from msgspec import Struct

from skillspec_otel.conventions.declared import foreign_piece, header_of, items_of
from skillspec_otel.formats.chunks import Chunk
from skillspec_otel.formats.dialects import read_chunk
from skillspec_otel.model.errors import file_errors
from skillspec_otel.model.records import RSI, Fields
from skillspec_otel.model.results import Report
from skillspec_otel.model.spans import Span
from skillspec_otel.wire.decoder import Piece, decode, is_ours
from skillspec_otel.wire.identity import trace_id_of

if TYPE_CHECKING:
    from skillspec_otel.system.scratch import Scratch

Labeller = Callable[[Span, Fields, list[Fields]], tuple[Fields, list[Fields]]]
"""Adds, to the RSI header fields and items that another producer's span declares, what the owner's boundary says."""

_MOST_BYTES_IN_MEMORY = 2**21
_RUN_ID_IN_JSON = re.compile(rb'"skillspec\.run\.id"[^"]*(?:"(?:type|string|value|stringValue)"[^"]*)*+"([^"\\]+)"')


class Group(Struct, gc=False):
    """What the spool knows of one run id's pieces, or of one trace's foreign ones, without loading them."""

    traces: tuple[str, ...] = ()
    pointers: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    is_sound: bool = False
    has_items: bool = False

    def merge(self, other: Group) -> None:
        self.traces = tuple({*self.traces, *other.traces})
        self.pointers = tuple({*self.pointers, *other.pointers})
        self.names = tuple({*self.names, *other.names})
        self.is_sound |= other.is_sound
        self.has_items |= other.has_items


_GroupName = tuple[bool, str]  # whether foreign, then the run id or trace id


class Digest(Struct):
    """One chunk, decoded."""

    groups: dict[_GroupName, tuple[Group, bytes]]
    seen: int
    report: Report
    unfinished_run_ids: list[str]


def _may_be_ours(text: bytes) -> bool:
    return b"skillspec." in text or b"harness_rsi." in text


def digest(labeller: Labeller | None, task: tuple[Chunk, str]) -> Digest:
    """Decode a chunk. The task's text, if any, says why its runs cannot be whole."""
    chunk, damage = task
    batch = read_chunk(chunk, bool if labeller else _may_be_ours)
    pieces: dict[_GroupName, list[Piece]] = {}
    for span in batch.spans:
        if piece := decode(span) if is_ours(span) else _foreign(span, labeller):
            pieces.setdefault((piece.foreign is not None, piece.run_id), []).append(piece)
    groups = {}
    for name, some in pieces.items():
        if damage and not name[0]:
            some += [Piece(name[1], key, damage=damage) for key in {piece.key for piece in some}]
        group = Group(
            tuple({piece.trace_id for piece in some}),
            tuple({piece.pointer for piece in some} - {""}),
            tuple({piece.foreign["name"] for piece in some if piece.foreign} - {""}),
            any(not piece.damage for piece in some),
            any(piece.stream == RSI for piece in some),
        )
        groups[name] = group, pickle.dumps(some, pickle.HIGHEST_PROTOCOL)
    unfinished = [found.decode(errors="replace") for found in set(_RUN_ID_IN_JSON.findall(batch.unfinished))]
    return Digest(groups, batch.seen, Report(errors=[*batch.errors], notes=batch.notes), unfinished)


def _foreign(span: Span, labeller: Labeller | None) -> Piece | None:
    header, items = header_of(span), items_of(span)
    if labeller:
        declared = items
        header, items = labeller(span, header, items)
        if items and not declared:
            return foreign_piece(span, header, items, derived=True)
    return foreign_piece(span, header, items) if header or items else None


class Bundle(Struct):
    """Everything that arrived under one run id."""

    run_id: str
    packed: list[bytes]
    recorded_traces: tuple[str, ...] = ()
    """Its traces in which the Recorder has already made items of other instrumentation's spans."""

    def pieces(self) -> list[Piece]:
        """Uses the bundle up, so that a huge run is not in memory twice."""
        pieces: list[Piece] = []
        while self.packed:
            pieces += pickle.loads(self.packed.pop())  # safe: this very job wrote it, to memory or its private folder
        return [p for p in pieces if not (p.foreign and p.foreign["derived"] and p.trace_id in self.recorded_traces)]


class Spool:
    def __init__(self, scratch: Scratch) -> None:
        self.report = Report()
        self.seen = 0
        self._scratch = scratch
        self._groups: dict[_GroupName, Group] = {}
        self._places: dict[_GroupName, array[int]] = {}
        self._unfinished: set[str] = set()
        self._memory = bytearray()
        self._file: IO[bytes] | None = None
        self._bytes_on_disk = 0

    def add(self, digested: Digest) -> None:
        self.seen += digested.seen
        self.report.add(digested.report)
        self._unfinished.update(digested.unfinished_run_ids)
        for name, (group, packed) in digested.groups.items():
            self._put(name, group, packed)

    def traces(self) -> set[str]:
        return {trace_id for group in self._groups.values() for trace_id in group.traces}

    def related_traces(self, only_run_ids: tuple[str, ...] = ()) -> set[str]:
        """Where more of these runs may be: late scores in the computed trace, and whatever a pointer names."""
        related = set()
        for (is_foreign, name), group in self._groups.items():
            for run_id in group.names or [name] if is_foreign else [name]:
                if not only_run_ids or run_id in only_run_ids:
                    related |= {trace_id_of(run_id), *group.pointers}
        return {trace_id for trace_id in related if re.fullmatch("[0-9a-f]{32}", trace_id)}

    def __len__(self) -> int:
        return len(self._groups) + len(self._unfinished)

    def bundles(self) -> Iterator[Bundle]:
        for run_id in self._unfinished - {name for _, name in self._groups}:
            lost = Piece(
                run_id, "", damage="its only spans are on a last line that is cut short or still being written"
            )
            self._put((False, run_id), Group(), pickle.dumps([lost]))
        recorded = {trace_id for group in self._groups.values() if group.has_items for trace_id in group.traces}
        for run_id, names in sorted(self._by_run_id().items()):
            traces = {trace_id for name in names if name[0] for trace_id in self._groups[name].traces}
            yield Bundle(run_id, [packed for name in names for packed in self._get(name)], tuple(traces & recorded))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _by_run_id(self) -> dict[str, list[_GroupName]]:
        sound = [name for (is_foreign, name), group in self._groups.items() if group.is_sound and not is_foreign]
        owners = {trace_id_of(run_id): run_id for run_id in sound} if len(sound) < len(self._groups) else {}
        by_run_id: dict[str, list[_GroupName]] = {}
        for (is_foreign, name), group in self._groups.items():
            if is_foreign:
                run_id = min(group.names, default=name)
            elif group.is_sound:
                run_id = name
            else:  # the id itself may be what was damaged
                run_id = next((owners[trace_id] for trace_id in group.traces if trace_id in owners), name)
            by_run_id.setdefault(run_id, []).append((is_foreign, name))
        return by_run_id

    def _put(self, name: _GroupName, group: Group, packed: bytes) -> None:
        if (known := self._groups.setdefault(name, group)) is not group:
            known.merge(group)
        self._places.setdefault(name, array("q")).extend((self._bytes_on_disk + len(self._memory), len(packed)))
        self._memory += packed
        if len(self._memory) > _MOST_BYTES_IN_MEMORY:
            with file_errors(self._scratch.path, "write"):
                self._file = self._file or self._scratch.new_file()
                self._file.write(self._memory)
                self._file.flush()
            self._bytes_on_disk += len(self._memory)
            self._memory.clear()

    def _get(self, name: _GroupName) -> Iterator[bytes]:
        places = self._places[name]
        for start, length in zip(places[::2], places[1::2], strict=True):
            if self._file and start < self._bytes_on_disk:
                yield os.pread(self._file.fileno(), length, start)
            else:
                yield bytes(self._memory[start - self._bytes_on_disk : start - self._bytes_on_disk + length])
