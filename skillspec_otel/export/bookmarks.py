"""What `--follow` has sent of each run. Without its bookmark a run is sent again, which is harmless."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

import msgspec
import platformdirs

from skillspec_otel.export.exporter import ExportOptions
from skillspec_otel.export.file_states import RunFiles
from skillspec_otel.export.sinks import Destination
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.seal import Seal
from skillspec_otel.system.output import is_stream

TRACE_SEPARATOR = "#"
"""A run is named by its path. One of several traces in a file is named by the path, this, and more."""
_LOCK_LIMIT_S = 30


class Bookmark(msgspec.Struct):
    run_id: str
    key: str
    root_id: str
    seal: Seal
    files: RunFiles = msgspec.field(name="signature")
    late_scores: int = 0


class Bookmarks:
    """Those of one destination, by the name of each run."""

    def __init__(self, path: str | None, to: Destination, options: ExportOptions) -> None:
        # Another destination, tenant or masking has been sent nothing yet.
        where = os.path.abspath(to) if isinstance(to, str) else (to.target.url, to.target.headers)
        self._destination = sha256(repr((where, options.policy)).encode(errors="replace")).hexdigest()[:32]
        self.path = path or os.path.join(platformdirs.user_state_dir("skillspec-otel"), "follow.sqlite")
        with self._errors():
            if isinstance(to, str) and is_stream(to):
                self.path = ":memory:"
            else:
                os.makedirs(os.path.dirname(os.path.abspath(self.path)), mode=0o700, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=_LOCK_LIMIT_S)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS sent_v1 (destination, run, sent, PRIMARY KEY (destination, run))"
            )
            if isinstance(to, str) and not os.path.exists(to):
                self._database.execute("DELETE FROM sent_v1 WHERE destination = ?", [self._destination])
            self._database.commit()

    def get(self, name: str) -> Bookmark | None:
        with self._errors():
            query = "SELECT sent FROM sent_v1 WHERE destination = ? AND run = ?"
            row = self._database.execute(query, [self._destination, os.fsencode(name)]).fetchone()
            return msgspec.json.decode(row[0], type=Bookmark) if row else None

    def put(self, bookmarks: dict[str, Bookmark | None]) -> None:
        """None forgets a run, or all the traces of a file."""
        with self._errors(), self._database:
            for name, bookmark in bookmarks.items():
                row = [self._destination, os.fsencode(name)]
                if bookmark:
                    self._database.execute(
                        "REPLACE INTO sent_v1 VALUES (?, ?, ?)", [*row, msgspec.json.encode(bookmark)]
                    )
                else:
                    query = "DELETE FROM sent_v1 WHERE destination = ? AND (run = ? OR run BETWEEN ? AND ?)"
                    first_trace = os.fsencode(f"{name}{TRACE_SEPARATOR}")
                    self._database.execute(query, [*row, first_trace, first_trace + b"\xff"])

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
