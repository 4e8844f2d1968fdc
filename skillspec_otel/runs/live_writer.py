"""Writes a run directory as the run goes, so that `export` can later send whatever telemetry lost."""

import os
from contextlib import suppress
from io import FileIO

from skillspec_otel.model.records import DECISION, LEDGER, Stream, event_file
from skillspec_otel.model.seal import Marks
from skillspec_otel.runs import names
from skillspec_otel.runs.derived import derived_files
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.receipt import Receipt, read_receipt
from skillspec_otel.system.files import move
from skillspec_otel.system.locks import locked

_LOCK_LIMIT_S = 5.0  # the harness is waiting, and others hold the lock only to rewrite one small file


class LiveWriter:
    """Raises OSError or InputError. Each record is one write, which a kill cannot leave in a buffer."""

    def __init__(self, parent: str, receipt: Receipt) -> None:
        self.path = _new_folder(parent, receipt)
        self._receipt = receipt
        self._files: dict[Stream, FileIO] = {}
        self._write(names.RECEIPT, receipt.to_bytes())

    def note(self, marks: Marks, *, ended: bool = False, decided_by_harness: bool = False) -> None:
        """Add to what the receipt says. Forked processes do so too, so each starts from what is on disk."""
        with locked(self.path, _LOCK_LIMIT_S):
            receipt = read_receipt(list_folder(self.path)) or self._receipt
            receipt.marks |= marks
            receipt.ended |= ended
            receipt.decided_by_harness |= decided_by_harness
            self._write(names.RECEIPT, receipt.to_bytes())

    def write_decision(self, records: list[bytes]) -> None:
        files = dict(map(event_file, records))
        os.mkdir(os.path.join(self.path, names.FILES[DECISION]))
        for name, content in files.items():
            self._write(os.path.join(names.FILES[DECISION], name), content)
        for name, content in derived_files(list(files.values())).items():
            self._write(name, content)

    def append(self, stream: Stream, line: bytes) -> None:
        if stream not in self._files:
            self._files[stream] = FileIO(os.path.join(self.path, names.FILES[stream]), "a")
        if os.write(self._files[stream].fileno(), line + b"\n") <= len(line):
            raise OSError("the disk is full")

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def abandon(self) -> None:
        """After a failed write, leave a partial run, so that nobody takes it for the whole. Renaming needs no space."""
        self.close()
        whole, partial = (
            {stream: os.path.join(self.path, file_names[stream]) for stream in (DECISION, LEDGER)}
            for file_names in (names.FILES, names.PARTIAL_FILES)
        )
        for stream in DECISION, LEDGER:
            with suppress(OSError):
                move(whole[stream], partial[stream])
        with suppress(OSError), open(partial[LEDGER], "ab"):
            pass

    def _write(self, name: str, content: bytes) -> None:
        path = os.path.join(self.path, name)
        with open(f"{path}.tmp", "wb") as file:
            file.write(content)
        move(f"{path}.tmp", path)


def _new_folder(parent: str, receipt: Receipt) -> str:
    os.makedirs(parent, exist_ok=True)
    *preferred, last = (os.path.join(parent, name) for name in names.folder_names(receipt.run_id, receipt.key))
    for path in preferred:
        with suppress(FileExistsError):
            os.mkdir(path)
            return path
    os.mkdir(last)
    return last
