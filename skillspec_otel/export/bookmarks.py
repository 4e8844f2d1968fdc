"""What `--follow` has sent of each run. Only a bookmark: without it, runs are sent again, which is harmless."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

import msgspec
import platformdirs

from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.export.exporter import ExportOptions
from skillspec_otel.export.sinks import is_stream
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.run import Seal

Signature = tuple[tuple[int, int, int], ...]
"""The inode, size and time of each file that matters, or zeros."""


class Sent(msgspec.Struct):
    run_id: str
    key: str
    root_id: str
    seal: Seal
    signature: Signature
    late_scores: int = 0


class State:
    def __init__(self, path: str | None, to: str | SendSettings, options: ExportOptions) -> None:
        # Another destination, tenant or masking has been sent nothing yet.
        where = os.path.abspath(to) if isinstance(to, str) else (to.target.url, to.target.headers)
        self._destination = sha256(repr((where, options.policy)).encode(errors="replace")).hexdigest()[:32]
        self.path = path or os.path.join(platformdirs.user_state_dir("skillspec-otel"), "follow.sqlite")
        with self._errors():
            if isinstance(to, str) and is_stream(to):
                self.path = ":memory:"
            else:
                os.makedirs(os.path.dirname(os.path.abspath(self.path)), mode=0o700, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=30)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS sent_v1 (destination, run, sent, PRIMARY KEY (destination, run))"
            )
            if isinstance(to, str) and not os.path.exists(to):
                self._database.execute("DELETE FROM sent_v1 WHERE destination = ?", [self._destination])
            self._database.commit()

    def get(self, run: str) -> Sent | None:
        with self._errors():
            query = "SELECT sent FROM sent_v1 WHERE destination = ? AND run = ?"
            row = self._database.execute(query, [self._destination, os.fsencode(run)]).fetchone()
            return msgspec.json.decode(row[0], type=Sent) if row else None

    def put(self, runs: dict[str, Sent | None]) -> None:
        """None forgets a run."""
        with self._errors(), self._database:
            for run, sent in runs.items():
                name = [self._destination, os.fsencode(run)]
                if sent:
                    self._database.execute("REPLACE INTO sent_v1 VALUES (?, ?, ?)", [*name, msgspec.json.encode(sent)])
                else:
                    self._database.execute("DELETE FROM sent_v1 WHERE destination = ? AND run = ?", name)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with file_errors(self.path, "write"):
                yield
        except (sqlite3.Error, msgspec.DecodeError) as error:
            advice = "Free some space or, if it is damaged, delete it: the runs are then sent again, which is harmless"
            raise InputError(self.path, f"the --follow state cannot be used ({error})", advice) from None
