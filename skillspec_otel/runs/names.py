"""The names in and of a run directory."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import Final

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION, LEDGER, RSI, Stream

FILES: Final[dict[Stream, str]] = {DECISION: "events", LEDGER: "execution.jsonl", RSI: "rsi.jsonl"}
# Under these names the aligner stops with an error, where it might otherwise judge half a run.
PARTIAL_FILES: Final[dict[Stream, str]] = {
    DECISION: "events.partial",
    LEDGER: "execution.partial.jsonl",
    RSI: "rsi.jsonl",
}
LATE: Final = "rsi.late.jsonl"
TRACE: Final = "trace.jsonl"
SUMMARY: Final = "summary.json"
ALIGNMENT: Final = "alignment.json"
RECEIPT: Final = "otel-receipt.json"
STAGING: Final = ".skillspec-otel-staging"

SHORT_KEY: Final = 8
"""How many digits of its key set a second run with the same id apart."""

RUN_SIGNS: Final = frozenset([*FILES.values(), *PARTIAL_FILES.values(), RECEIPT])

_MAX_RUN_ID_BYTES = 1024
_MAX_FOLDER_BYTES = 200  # of 255, which leaves room for a key
_UNSAFE_ID = re.compile(r"\A\Z|\A[/\\]|(\A|[/\\])\.\.?([/\\]|\Z)|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ESCAPED = re.compile(r"\A\.|[/\\]")


def check_run_id(run_id: str, place: object) -> str:
    if _UNSAFE_ID.search(run_id) or len(run_id.encode()) > _MAX_RUN_ID_BYTES:
        raise InputError(
            place,
            f"the run id {run_id[:80]!r} cannot name a folder",
            "Give the run an id of 1 to 1,024 bytes that is no path and has no control characters",
        )
    return run_id


def folder_name(run_id: str) -> str:
    """One path component for a checked run id: the id itself, as far as a file system allows."""
    name = _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", run_id).encode()
    if len(name) > _MAX_FOLDER_BYTES:
        name = name[: _MAX_FOLDER_BYTES - 17] + b"~" + sha256(name).hexdigest()[:16].encode()
    return name.decode(errors="ignore")


def is_event_file_name(name: str) -> bool:
    return name.endswith(".json") and name != ".json"
