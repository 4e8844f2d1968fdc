"""`otel-receipt.json`: what is known of a run beyond its records."""

from __future__ import annotations

from typing import Literal

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import BOM, Stream, parse_json
from skillspec_otel.model.run import Extent, Marks, Run, Seal, Status, StreamSeal
from skillspec_otel.model.spans import Attributes
from skillspec_otel.runs.files import Entries, read_small_file
from skillspec_otel.runs.names import RECEIPT


class Receipt(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: Literal[1]
    written_by: Literal["import", "recorder"]
    run_id: str
    key: str
    status: Status
    problems: list[str] = []
    marks: Marks = Marks()
    seal: Seal | None = None
    extent: Extent = (0, 0)
    files: dict[Stream, StreamSeal] = {}
    """What `import` wrote, so that a later change shows."""
    resource: Attributes = {}
    content: Literal["full", "none"] = "full"
    mask: tuple[str, ...] = ()
    """With `content`, how the Recorder masked what it sent. Its files are unmasked, so `export` must do the same."""

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self, order="deterministic")) + b"\n"


def digests(run: Run) -> dict[Stream, StreamSeal]:
    return {stream: StreamSeal.of(records, run.tails[stream]) for stream, records in run.records.items()}


def receipt_for(run: Run) -> Receipt:
    return Receipt(
        format=1,
        written_by="import",
        run_id=run.run_id,
        key=run.key,
        status=run.status,
        problems=run.problems,
        marks=run.marks,
        seal=run.seal,
        extent=run.extent,
        files=run.seal.streams if run.seal and not run.could_mislead else digests(run),
        resource=run.resource,
    )


def read_receipt(entries: Entries) -> Receipt | None:
    if RECEIPT not in entries:
        return None
    try:
        return msgspec.convert(parse_json(read_small_file(entries[RECEIPT]).removeprefix(BOM)), Receipt)
    except (ValueError, RecursionError):
        raise InputError(
            entries[RECEIPT].path,
            "the receipt is damaged, or from a newer release",
            "Upgrade skillspec-otel, or remove the run and import it again",
        ) from None
