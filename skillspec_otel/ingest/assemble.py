"""Pieces to runs: puts records in order, checks them against the seals, and says what is wrong."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from hashlib import sha256
from itertools import pairwise
from operator import or_

from skillspec_otel.model.records import DECISION, RSI, STREAMS, Stream, fields_of
from skillspec_otel.model.run import WHOLE, Marks, Run, Seal
from skillspec_otel.model.text import counted
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import Piece

_NOUNS = {"decision": "decision event", "ledger": "ledger row", "rsi": "RSI line"}
_LOST_SPANS = "Whole spans are lost to sampling, full queues or size limits, or are still on their way"
_MOST_RANGES_NAMED = 8


def split_by_run(pieces: list[Piece]) -> tuple[dict[str, list[Piece]], list[Piece]]:
    """Sort one run id's pieces by key, and set apart its late scores."""
    runs: dict[str, list[Piece]] = {}
    late: list[Piece] = []
    for piece in pieces:
        (late if piece.stream == keys.LATE_STREAM else runs.setdefault(piece.key, [])).append(piece)
    # A key that only damaged spans bear may be another's, itself damaged. Then they count against every run.
    sound = {key: group for key, group in runs.items() if any(not piece.damage for piece in group)}
    if not sound:
        return runs, late
    for key in runs.keys() - sound.keys():
        for group in sound.values():
            group += [Piece(p.run_id, key, checksum=p.checksum, damage=p.damage, extent=p.extent) for p in runs[key]]
    return sound, late


def pieces_of(earlier: Run) -> list[Piece]:
    """What an earlier import proved, so that new spans can build on it."""
    known = [Piece(earlier.run_id, earlier.key, extent=earlier.extent, marks=earlier.marks, resource=earlier.resource)]
    if earlier.seal and not earlier.changed:
        known.append(Piece(earlier.run_id, earlier.key, keys.SEAL_STREAM, seal=earlier.seal))
        for stream, sealed in earlier.seal.streams.items():
            records = dict(enumerate(earlier.records.get(stream, [])[: sealed.count], 1))
            known.append(Piece(earlier.run_id, earlier.key, stream, records=records))
    return known


def assemble(run_id: str, key: str, pieces: list[Piece]) -> Run:
    intact = [piece for piece in pieces if not piece.damage]
    arrived_intact = {piece.checksum for piece in intact} - {""}
    damaged = [piece for piece in pieces if piece.damage and piece.checksum not in arrived_intact]
    if damaged and all(piece.is_replaceable for piece in damaged):
        # A later export, by a path that has been mended, may hold all that these did.
        run = _assemble(run_id, key, [*intact, *(Piece(run_id, key, extent=piece.extent) for piece in damaged)], [])
        if run.status in WHOLE:
            return run
    return _assemble(run_id, key, intact, damaged)


def _assemble(run_id: str, key: str, intact: list[Piece], damaged: list[Piece]) -> Run:
    seals = sorted((piece.seal for piece in intact if piece.seal), key=lambda seal: (seal.extent, seal.closed))
    longest = seals[-1] if seals else None

    run = Run(run_id=run_id, key=key, status="incomplete")
    run.marks = reduce(or_, {piece.marks for piece in intact if piece.marks}, Marks())
    run.extent = max(piece.extent for piece in intact + damaged)
    run.resource = max(intact or damaged, key=lambda p: (bool(p.resource), p.extent, p.end_ns, p.checksum)).resource

    unmatched: set[int] = set()
    for stream in STREAMS:
        unmatched |= _assemble_stream(run, stream, [p for p in intact + damaged if p.stream == stream], seals)
    run.seal = next((seals[index] for index in reversed(range(len(seals))) if index not in unmatched), None)

    run.problems += _damage_report(damaged)
    if longest is None:
        run.problems.append("the seal is missing, so there is no telling how much was sent")
    elif longest.closed and run.extent > longest.extent:
        run.problems.append("it grew after its last seal that arrived, and the later seal is missing")
    if run.marks.rewritten:
        run.problems.append("its files were rewritten after they were sent; the new version is a run of its own")

    if run.problems and not damaged and any("missing" in problem for problem in run.problems):
        run.notes.append(f"{_LOST_SPANS}. Import again later, or export the run again.")
    if longest and not run.problems:
        run.status = run.marks.status if longest.closed else "open"
    return run


def _assemble_stream(run: Run, stream: Stream, pieces: list[Piece], seals: list[Seal]) -> set[int]:
    """Add the stream's records and problems to the run. Returns the indexes of the seals that it does not match."""
    records, conflicts = _merge(piece for piece in pieces if not piece.damage)
    unmatched = _unmatched_seals(stream, records, seals)
    intact_count = len(records)
    if any(piece.damage for piece in pieces):  # a partial run shows what can be saved
        records = _merge(pieces)[0] | records

    sealed = seals[-1].streams.get(stream) if seals else None
    count = max((seal.streams[stream].count for seal in seals if stream in seal.streams), default=0)
    order = sorted(records)
    last = order[-1] if order else 0
    if order or sealed:
        run.records[stream] = [records[seq] for seq in order]
        run.tails[stream] = sealed.tail if sealed and last <= sealed.count else "" if stream == DECISION else "\n"

    is_open = bool(seals) and not seals[-1].closed  # past an open seal, records are still on their way
    if missing := _gaps(order, count if is_open else max(count, last)):
        run.problems.append(f"missing: {_name(stream, missing)}" + (f" of {count:,}" if last <= count else ""))
    if conflicts:
        run.problems.append(
            f"in conflict: {_name(stream, _ranges(conflicts))} arrived in two versions. "
            "The run was edited, or masked differently, between two exports"
        )
    if seals and not is_open and last > (sealed.count if sealed else 0):
        run.problems.append(f"beyond the seal: {_name(stream, [((sealed.count if sealed else 0) + 1, last)])}")
    if unmatched and not (missing or conflicts) and intact_count == len(records):
        run.problems.append(f"altered: the {_NOUNS[stream]}s do not match the seal's SHA-256")
    return unmatched


def _merge(pieces: Iterable[Piece]) -> tuple[dict[int, bytes], set[int]]:
    """Whole records by position, and the positions at which two pieces disagree."""
    by_part: dict[int, dict[int, bytes]] = {0: {}}
    part_counts: dict[int, int] = {}
    conflicts = set()
    for piece in pieces:
        known = by_part.setdefault(piece.part, {})
        disputed = {seq: known[seq] for seq, text in piece.records.items() if seq in known and known[seq] != text}
        known.update(piece.records)
        for seq, text in disputed.items():
            conflicts.add(seq)
            known[seq] = min(text, known[seq])  # whichever came first must not matter
        for seq, parts in piece.parts.items():
            part_counts[seq] = max(parts, part_counts.get(seq, 0))
    records = by_part[0]
    for seq, parts in part_counts.items():
        if all(seq in by_part.get(part, ()) for part in range(parts + 1)):
            records[seq] = b"".join(by_part[part][seq] for part in range(parts + 1))
        else:
            records.pop(seq, None)
    return records, conflicts


def _unmatched_seals(stream: Stream, records: dict[int, bytes], seals: list[Seal]) -> set[int]:
    """Checks each seal against its prefix, in one pass over the records."""
    sealed = sorted((seal.streams[stream].count, index) for index, seal in enumerate(seals) if stream in seal.streams)
    digest, hashed, unmatched = sha256(), 0, set()
    for count, index in sealed:
        while hashed < count and hashed + 1 in records:
            hashed += 1
            digest.update(records[hashed])
        with_tail = digest.copy()
        with_tail.update(seals[index].streams[stream].tail.encode(errors="replace"))
        if hashed < count or with_tail.hexdigest() != seals[index].streams[stream].sha256:
            unmatched.add(index)
    return unmatched


def _damage_report(damaged: list[Piece]) -> list[str]:
    by_cause: dict[str, list[Piece]] = {}
    for piece in damaged:
        by_cause.setdefault(piece.damage, []).append(piece)
    problems = []
    for cause, pieces in sorted(by_cause.items()):
        positions = {stream: {seq for p in pieces if p.stream == stream for seq in p.records} for stream in STREAMS}
        held = [_name(stream, _ranges(seqs)) for stream, seqs in positions.items() if seqs]
        held += ["a seal"] if any(piece.stream == keys.SEAL_STREAM for piece in pieces) else []
        spans = counted(len({piece.checksum for piece in pieces}), "span")
        problems.append(f"altered: {spans}{' holding ' if held else ''}{' and '.join(held)}. Likely cause: {cause}")
    return problems


def _gaps(order: list[int], count: int) -> list[tuple[int, int]]:
    if len(order) == count and (not order or order[-1] == count):
        return []
    edges = [0, *(seq for seq in order if seq <= count), count + 1]
    return [(before + 1, after - 1) for before, after in pairwise(edges) if after - before > 1]


def _ranges(positions: set[int]) -> list[tuple[int, int]]:
    starts = sorted(seq for seq in positions if seq - 1 not in positions)
    return list(zip(starts, sorted(seq for seq in positions if seq + 1 not in positions), strict=True))


def _name(stream: Stream, ranges: list[tuple[int, int]]) -> str:
    named = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_MOST_RANGES_NAMED]]
    plural = "s" if len(ranges) > 1 or ranges[0][0] != ranges[0][1] else ""
    return f"{_NOUNS[stream]}{plural} {', '.join(named)}{' and more' if len(ranges) > len(named) else ''}"


def late_scores(run_key: str, late: list[Piece], *, is_only_run: bool) -> tuple[list[bytes], list[str]]:
    """The late scores that belong to a run, oldest first, and notes on those that were left out."""
    intact = {piece.checksum for piece in late if not piece.damage}
    own = [p for p in late if not p.damage and (p.key == run_key or (is_only_run and not p.key))]
    scores = sorted({piece.records[1] for piece in own if 1 in piece.records}, key=_time_then_text)
    notes = []
    if altered := {piece.checksum for piece in late if piece.damage} - intact:
        notes.append(f"Left out {counted(len(altered), 'late score')}, altered on the way.")
    if not is_only_run and (unclear := {piece.checksum for piece in late if not piece.damage and not piece.key}):
        notes.append(
            f"Left out {counted(len(unclear), 'late score')}: several runs have this id. "
            "Send them again with `evaluate --key`."
        )
    return scores, notes


def _time_then_text(score: bytes) -> tuple[str, bytes]:
    return str(fields_of(RSI, score).get("time")), score
