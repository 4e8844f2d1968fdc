"""Telemetry to runs in memory: reads files or pulls from a backend, then assembles each run id's pieces."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import Struct

from skillspec_otel.backends.settings import Target
from skillspec_otel.conventions.declared import assemble_foreign
from skillspec_otel.formats.chunks import Chunk, cut
from skillspec_otel.formats.sources import chunks_of
from skillspec_otel.ingest.assemble import assemble, late_scores, split_by_run
from skillspec_otel.ingest.index import Bundle, Labeller, Spool, digest
from skillspec_otel.ingest.selection import Selection
from skillspec_otel.model.errors import InputError, NotFoundError, file_errors
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import WHOLE, Run
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import EARLIEST_NS
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import Piece
from skillspec_otel.wire.identity import trace_id_of

if TYPE_CHECKING:
    from skillspec_otel.backends.query import Backend, Reply

_SEARCH_TAGS = ((keys.FORMAT, str(keys.FORMAT_VERSION)), ("harness_rsi.scope", "in"), ("harness_rsi.scope", "out"))
_CLOCK_SKEW_NS = 300 * 10**9


class Source(Struct, frozen=True, kw_only=True):
    files: tuple[str, ...] = ()
    guesses: tuple[str, ...] = ()
    """Files that may hold spans, or anything else."""
    backend: Target | None = None
    selection: Selection = Selection()
    wait_s: float = 0
    labeller: Labeller | None = None

    @property
    def name(self) -> str:
        names = ["standard input" if path == "-" else path for path in self.files]
        return ", ".join([*names[:3], *["..."] * (len(names) > 3), *([self.backend.shown] if self.backend else [])])


class Arrival(Struct):
    """One run id's runs, each with the pieces that it was made of, and its late scores."""

    runs: list[tuple[Run, list[Piece]]]
    late: list[Piece]
    keys: set[str]
    """Of every run with this id, chosen or not."""


def arrival(bundle: Bundle, selection: Selection) -> Arrival:
    pieces = bundle.pieces()
    by_key, late = split_by_run([piece for piece in pieces if not piece.foreign])
    runs = [(assemble(bundle.run_id, key, own), own) for key, own in by_key.items()]
    by_trace: dict[str, list[Piece]] = {}
    for piece in pieces:
        if piece.foreign:
            by_trace.setdefault(piece.trace_id, []).append(piece)
    runs += [(run, own) for own in by_trace.values() for run in assemble_foreign(own)]
    # The first gets the plain folder name, so the order must not depend on the spans'.
    runs.sort(key=lambda pair: (pair[0].status not in WHOLE, min(piece.start_ns for piece in pair[1]), pair[0].key))
    chosen = [(run, own) for run, own in runs if selection.chooses(run, own + late)]
    return Arrival(chosen, late, {run.key for run, _ in runs if run.run_id == bundle.run_id})


def runs_of(bundle: Bundle, selection: Selection) -> list[Run]:
    arrived = arrival(bundle, selection)
    for run, _ in arrived.runs:
        add_late_scores(run, arrived.late, arrived.keys)
    return [run for run, _ in arrived.runs]


def add_late_scores(run: Run, late: list[Piece], run_keys: set[str]) -> None:
    own = [piece for piece in late if piece.run_id == run.run_id or piece.damage]
    run.late, notes = late_scores(run.key, own, is_only_run=len(run_keys) <= 1)
    run.notes += notes


@contextmanager
def gathered(source: Source, workers: Workers, is_done: Callable[[list[Run]], bool] | None = None) -> Iterator[Spool]:
    """Everything that the source holds. With `wait_s`, asks again until each run asked for is whole, or `is_done`."""
    deadline, pause_s = time.monotonic() + source.wait_s, 0.2
    while True:
        with Scratch() as scratch, closing(Spool(scratch)) as spool:
            _read_files(source, spool, scratch, workers)
            if source.backend:
                _pull(source, source.backend, spool, scratch, workers)
            if time.monotonic() >= deadline or "-" in source.files or _is_ready(spool, source.selection, is_done):
                yield spool
                return
        workers.progress("Waiting for the rest")
        time.sleep(min(pause_s, max(deadline - time.monotonic(), 0)))
        pause_s = min(pause_s * 1.5, 3)


def not_found(source: Source, spans_seen: int | None, found_ids: set[str], report: Report) -> list[NotFoundError]:
    """What was asked for and is not there."""
    if missing := [run_id for run_id in source.selection.run_ids if run_id not in found_ids]:
        advice = "Check the id and the filters; if the run was only just sent, add --wait"
        return [NotFoundError(source.name, f"run {run_id} was not found", advice) for run_id in missing]
    if found_ids or report.errors:
        return []
    advice = "Check the filters" if source.selection != Selection() else "Check that this is where they went"
    among = "" if spans_seen is None else f" among {counted(spans_seen, 'span')}"
    return [NotFoundError(source.name, f"no runs found{among}", advice)]


def _is_ready(spool: Spool, selection: Selection, is_done: Callable[[list[Run]], bool] | None) -> bool:
    runs = [
        Run(run_id=run.run_id, key=run.key, status=run.status, seal=run.seal, marks=run.marks)
        for bundle in spool.bundles()
        for run, _ in arrival(bundle, selection).runs
    ]
    if is_done:
        return is_done(runs)
    return bool(runs) and all(r.status in WHOLE for r in runs) and {r.run_id for r in runs} >= set(selection.run_ids)


def _digest_all(tasks: Iterable[tuple[Chunk, str]], source: Source, spool: Spool, workers: Workers) -> None:
    for digested in workers.map(partial(digest, source.labeller), tasks):
        spool.add(digested)
        workers.progress(f"Read {counted(spool.seen, 'span')}")


def _read_files(source: Source, spool: Spool, scratch: Scratch, workers: Workers) -> None:
    def tasks() -> Iterator[tuple[Chunk, str]]:
        guessed = chunks_of(source.guesses, scratch.new_file, is_guess=True)
        for found in chain(chunks_of(source.files, scratch.new_file), guessed):
            if isinstance(found, Chunk):
                yield found, ""
            elif isinstance(found, InputError):
                spool.report.errors.append(found)
            else:
                spool.report.notes.append(found)

    _digest_all(tasks(), source, spool, workers)


def _pull(source: Source, target: Target, spool: Spool, scratch: Scratch, workers: Workers) -> None:
    from skillspec_otel.backends.detect import connect
    from skillspec_otel.backends.query import Search

    def tasks(backend: Backend, replies: Iterable[Reply]) -> Iterator[tuple[Chunk, str]]:
        for reply in replies:
            damage = f"{backend.name} cut the trace at its size limit (max_bytes_per_trace)" if reply.is_cut else ""
            yield from ((chunk, damage) for chunk in cut(f"{backend.name}'s answer", reply.path))

    selection = source.selection
    if not (selection.run_ids or selection.trace_ids or selection.since_ns or selection.until_ns):
        raise InputError(target.shown, "nothing says which runs to pull", "Add --run ID, --trace ID or --since 2h")
    backend = connect(target, scratch.new_file)
    with closing(backend.connection), file_errors(scratch.path, "write"):
        # An unsealed run is named after its trace.
        wanted = {*selection.trace_ids, *map(trace_id_of, selection.run_ids)}
        wanted |= {run_id for run_id in selection.run_ids if re.fullmatch("[0-9a-f]{32}", run_id)}
        fetched: set[str] = set()
        if not wanted:
            until_ns = selection.until_ns or time.time_ns() + _CLOCK_SKEW_NS
            tags = () if source.labeller else _SEARCH_TAGS
            search = Search(max(selection.since_ns or 0, EARLIEST_NS), until_ns, selection.service, tags)
            _digest_all(tasks(backend, backend.search(search)), source, spool, workers)
            fetched = spool.traces()
        only = () if selection.trace_ids else selection.run_ids
        while wanted := (wanted | spool.related_traces(only)) - fetched:
            _digest_all(tasks(backend, backend.traces(sorted(wanted))), source, spool, workers)
            fetched |= wanted
    spool.report.notes += backend.notes
    spool.report.errors += backend.errors
