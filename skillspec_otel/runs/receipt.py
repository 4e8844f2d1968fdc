"""`otel-receipt.json`: what is known of a run beyond its records."""

from hashlib import sha256
from typing import Literal

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.problems import Problem, words_of
from skillspec_otel.model.records import BOM, Stream, parse_json
from skillspec_otel.model.run import RecordedRun, Status
from skillspec_otel.model.seal import Claim, Extent, Marks, Seal, StreamSeal
from skillspec_otel.model.spans import Attributes
from skillspec_otel.runs import trust
from skillspec_otel.runs.files import Entries, read_small_file
from skillspec_otel.runs.names import RECEIPT
from skillspec_otel.wire.keys import FORMAT_VERSION


class Receipt(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: Literal[1, 2]
    written_by: Literal["import", "recorder"]
    run_id: str
    key: str
    status: Status
    problems: list[str] = []
    """For people. Code goes by `typed_problems`."""
    typed_problems: list[Problem] = []
    marks: Marks = Marks()
    seal: Seal | None = None
    extent: Extent = Extent()
    unmet_claims: list[Claim] = []
    files: dict[Stream, StreamSeal] = {}
    """What `import` wrote, so that a later change shows."""
    late_sha256: str = ""
    """The same for its late scores. A receipt of format 1 has none."""
    resource: Attributes = {}
    content: Literal["full", "none"] = "full"
    mask: tuple[str, ...] = ()
    """With `content`, how the Recorder masked what it sent. Its files are unmasked, so `export` must do the same."""
    ended: bool = False
    """The Recorder's block has ended."""
    decided_by_harness: bool = False
    """Its decision is the harness's own, and not the real evaluator's."""

    @property
    def is_of_import(self) -> bool:
        return self.written_by == "import"

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self, order="deterministic")) + b"\n"


def receipt_for(run: RecordedRun) -> Receipt:
    """The receipt of an import."""
    return Receipt(
        format=FORMAT_VERSION,
        written_by="import",
        run_id=run.run_id,
        key=run.key,
        status=trust.status_of(run),
        problems=words_of(run.problems),
        typed_problems=run.problems,
        marks=run.marks,
        seal=run.seal,
        extent=run.extent,
        unmet_claims=run.unmet_claims,
        # A whole run's seal has just been checked, so hashing its records again would give the same.
        files=run.seal.streams if run.seal and trust.is_whole(run) else run.stream_seals(),
        late_sha256=hash_of_late_scores(run.late),
        resource=run.resource,
    )


def hash_of_late_scores(scores: list[bytes]) -> str:
    return sha256(b"\n".join(scores)).hexdigest()


def read_receipt(entries: Entries) -> Receipt | None:
    if RECEIPT not in entries:
        return None
    try:
        receipt = msgspec.convert(parse_json(read_small_file(entries[RECEIPT]).removeprefix(BOM)), Receipt)
    except ValueError, RecursionError:
        raise InputError(
            entries[RECEIPT].path,
            "the receipt is damaged, or from a newer release",
            "Upgrade skillspec-otel, or remove the run and import it again",
        ) from None
    receipt.typed_problems = receipt.typed_problems or _problems_of_first_release(receipt)
    return receipt


def _problems_of_first_release(receipt: Receipt) -> list[Problem]:
    """It stored a status, and problems only in words."""
    if trust.is_whole_status(receipt.status):
        return []
    if receipt.status == "open":
        return [Problem("open_seal")]
    return [Problem("unspecified", detail=words) for words in receipt.problems or ["it did not come back whole"]]
