"""The names in and of a run directory."""

import re
from hashlib import sha256
from typing import Final

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION, LEDGER, RSI, Stream
from skillspec_otel.model.text import first_words
from skillspec_otel.system.names import as_file_name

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
PROOF_DIGEST: Final = "proof-digest.json"
RECEIPT: Final = "otel-receipt.json"
STAGING: Final = ".skillspec-otel-staging"

RUN_FILES: Final = frozenset([*FILES.values(), *PARTIAL_FILES.values(), RECEIPT])
"""A folder that holds any of these is a run."""

# What SkillSpec and we keep in a run's directory beside its streams. None of it is a run or a file of spans.
_OTHER_OWN_FILES = frozenset([LATE, TRACE, SUMMARY, ALIGNMENT, PROOF_DIGEST, "progress.json", "final-proof.jsonl"])
_MAX_RUN_ID_BYTES = 1024
_UNSAFE_ID = re.compile(r"\A\Z|\A[/\\]|(\A|[/\\])\.\.?([/\\]|\Z)|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def is_runs_own(name: str) -> bool:
    return name in RUN_FILES or name in _OTHER_OWN_FILES or name.startswith("guide-")


def is_usable_run_id(run_id: str) -> bool:
    return not _UNSAFE_ID.search(run_id) and len(run_id.encode()) <= _MAX_RUN_ID_BYTES


def check_run_id(run_id: str, place: object) -> str:
    if not is_usable_run_id(run_id):
        raise InputError(
            place,
            f"the run id {first_words(run_id, 200)!r} cannot name a folder",
            "Give the run an id of 1 to 1,024 bytes that is no path and has no control characters",
        )
    return run_id


def folder_names(run_id: str, key: str) -> list[str]:
    """What to call a run's directory: its id or, if another run has taken that name, the next of these that is free."""
    plain = as_file_name(run_id)
    digits = re.sub("[^0-9a-f]", "0", key[:32]).ljust(32, "0")  # a key, too, comes from telemetry
    # Where case does not count, runs with different ids and one key can want the same names.
    with_id = sha256(f"{run_id}\0{key}".encode(errors="replace")).hexdigest()[:32]
    return [plain, f"{plain}-{digits[:8]}", f"{plain}-{digits}", f"{plain}-{with_id}"]


def plain_folder_name(name: str) -> str | None:
    """The first of the `folder_names`, if this could be one of the later ones."""
    found = re.fullmatch(r"(.+)-[0-9a-f]{8}(?:[0-9a-f]{24})?", name)
    return found[1] if found else None


def is_event_file_name(name: str) -> bool:
    return name.endswith(".json") and name != ".json"
