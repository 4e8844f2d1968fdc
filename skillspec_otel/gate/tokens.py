"""How many tokens a run used, as far as its records say."""

from collections.abc import Iterable
from itertools import batched

from skillspec_otel.model.kinds import MODEL
from skillspec_otel.model.records import LEDGER, RSI, Fields, Stream, fields_of
from skillspec_otel.model.run import RecordedRun

_SIGN = b'_tokens"'
_RECORDS_A_LOOK = 32


def tokens_of(run: RecordedRun) -> tuple[int | None, int | None]:
    """Those that were measured, and those that the agent estimated. None is for unknown.

    What a harness saw of model calls beats what the ledger says. Rows add up, as they do in the aligner's report.
    """
    calls = [item for item in _with_tokens(run, RSI) if item.get("kind") == MODEL]
    rows = _with_tokens(run, LEDGER)
    counts = (
        _sum(calls, "input_tokens", "output_tokens"),
        _sum(rows, "total_tokens"),
        _sum(rows, "input_tokens", "output_tokens"),
        _sum(rows, "prompt_tokens", "completion_tokens"),
    )
    return next((count for count in counts if count is not None), None), _sum(rows, "agent_visible_tokens")


def _with_tokens(run: RecordedRun, stream: Stream) -> list[Fields]:
    batches = batched(run.records.get(stream, ()), _RECORDS_A_LOOK)
    records = (record for batch in batches if _SIGN in b"".join(batch) for record in batch)
    return [fields_of(stream, record) for record in records if _SIGN in record]


def _sum(records: Iterable[Fields], *names: str) -> int | None:
    counts = [record[name] for record in records for name in names if type(record.get(name)) is int]
    return sum(counts) if counts else None
