"""Writes a run directory as the run goes, so that `export` can later send whatever telemetry lost."""

from __future__ import annotations

import os
from contextlib import suppress

from skillspec_otel.model.records import DECISION, LEDGER, Stream, event_file
from skillspec_otel.runs import names
from skillspec_otel.runs.derived import derive
from skillspec_otel.runs.receipt import Receipt


class Journal:
    """Raises OSError. Each record is one write, which a kill cannot leave in a buffer."""

    def __init__(self, parent: str, receipt: Receipt) -> None:
        os.makedirs(parent, exist_ok=True)
        self.path = os.path.join(parent, names.folder_name(receipt.run_id))
        try:
            os.mkdir(self.path)
        except FileExistsError:
            self.path += f"-{receipt.key[: names.SHORT_KEY]}"
            os.mkdir(self.path)
        self._descriptors: dict[Stream, int] = {}
        self.write_receipt(receipt)

    def write_receipt(self, receipt: Receipt) -> None:
        self._write(names.RECEIPT, receipt.to_bytes())

    def write_decision(self, records: list[bytes]) -> None:
        files = [event_file(record) for record in records]
        os.mkdir(os.path.join(self.path, names.FILES[DECISION]))
        for name, content in files:
            self._write(f"{names.FILES[DECISION]}/{name}", content)
        for name, content in zip((names.TRACE, names.SUMMARY), derive([c for _, c in files]) or (), strict=False):
            self._write(name, content)

    def append(self, stream: Stream, line: bytes) -> None:
        if stream not in self._descriptors:
            path = os.path.join(self.path, names.FILES[stream])
            self._descriptors[stream] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        if os.write(self._descriptors[stream], line + b"\n") <= len(line):
            raise OSError("the disk is full")

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def abandon(self) -> None:
        """After a failed write, leave a partial run, so that nobody takes it for the whole. Renaming needs no space."""
        self.close()
        for stream in DECISION, LEDGER:
            with suppress(OSError):
                os.rename(*(os.path.join(self.path, table[stream]) for table in (names.FILES, names.PARTIAL_FILES)))
        with suppress(OSError), open(os.path.join(self.path, names.PARTIAL_FILES[LEDGER]), "ab"):
            pass

    def _write(self, name: str, content: bytes) -> None:
        path = os.path.join(self.path, name)
        with open(f"{path}.tmp", "wb") as file:
            file.write(content)
        os.replace(f"{path}.tmp", path)
