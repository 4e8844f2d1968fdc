"""The one place that masks for display. A run on disk is unmasked, and what we print or log travels far."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from skillspec_otel.gate.verdict import Finding, Gate, Judgement
from skillspec_otel.model.batches import in_batches
from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.records import RECORDS_A_BATCH, RSI, STREAMS, Records, Stream
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.wire.masking import Masker, Policy


def masked_text(text: str) -> str:
    return Masker(Policy()).text(text)


def masked_error(error: SkillSpecOtelError) -> SkillSpecOtelError:
    """A path or an id can hold a credential too."""
    return type(error)(*map(masked_text, error.args))


def masked_items(items: list[bytes]) -> list[bytes]:
    return Masker(Policy()).records(RSI, items)


def masked_run(run: RecordedRun) -> RecordedRun:
    # One masker for all streams, the decision first: if it masks the task, it masks the task's hash everywhere.
    masker = Masker(Policy())
    records: dict[Stream, Records] = {}
    for stream in STREAMS:
        if isinstance(own := run.records.get(stream), list):
            records[stream] = masker.records(stream, own)
        elif own is not None:
            records[stream] = _MaskedAsRead(stream, own, masker)
    return replace(run, run_id=masker.text(run.run_id), records=records, late=masker.records(RSI, run.late))


def masked_gate(gate: Gate) -> Gate:
    masker = Masker(Policy())

    def masked(judgement: Judgement) -> Judgement:
        return replace(
            judgement,
            run_id=masker.text(judgement.run_id),
            detail=judgement.detail and masker.text(judgement.detail),
            problems=list(map(masker.text, judgement.problems)),
            findings=[Finding(finding.kind, masker.text(finding.message)) for finding in judgement.findings],
        )

    return replace(gate, judgements=list(map(masked, gate.judgements)), errors=list(map(masked_error, gate.errors)))


class _MaskedAsRead:
    """A stream that is too large for memory."""

    def __init__(self, stream: Stream, records: Records, masker: Masker) -> None:
        self._stream, self._records, self._masker = stream, records, masker

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[bytes]:
        for batch in in_batches(self._records, RECORDS_A_BATCH):
            yield from self._masker.records(self._stream, batch)
