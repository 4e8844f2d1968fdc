"""What `--new` and `--follow` have sent of each run. Without its bookmark a run is sent again, which is harmless."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256

import msgspec
import platformdirs

from skillspec_otel.export.exporter import ExportOptions
from skillspec_otel.export.file_states import RunFiles
from skillspec_otel.export.sinks import Destination, identity_of
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.run import NEVER_NS
from skillspec_otel.model.seal import Claim, Seal
from skillspec_otel.runs.overwriting import check_is_no_runs_file
from skillspec_otel.system.locks import locked
from skillspec_otel.system.output import is_stream
from skillspec_otel.system.time_limits import time_limit_s
from skillspec_otel.wire.policy import Policy

TRACE_SEPARATOR = "#"
"""A run is named by its path. One of several traces in a file is named by the path, this, and more."""
_DATABASE_LIMIT_S = 30
_TURN_LIMIT_S = 120.0
_TABLES = """
    CREATE TABLE IF NOT EXISTS sent_v1 (destination, run, sent, PRIMARY KEY (destination, run));
    CREATE TABLE IF NOT EXISTS last_sent (destination PRIMARY KEY, claims);
"""


class Bookmark(msgspec.Struct):
    run_id: str
    key: str
    root_id: str
    seal: Seal
    files: RunFiles = msgspec.field(name="signature")
    late_scores: int = 0
    seen_ns: int = NEVER_NS
    """Since when the files are known to have been as they are."""

    def covers(self, files: RunFiles) -> bool:
        """Whether nothing is left to send of a run whose files are so."""
        return self.files == files and self.seal.has_ended


def _name_of(where: object, policy: Policy) -> str:
    """Stored bookmarks are filed under this, so its spelling must stay."""
    kept = f", keep={policy.keep!r}" if policy.keep else ""
    text = f"({where!r}, Policy(content={policy.content!r}, patterns={policy.patterns!r}{kept}))"
    return sha256(text.encode(errors="replace")).hexdigest()[:32]


class Bookmarks:
    """Those of one destination, by the name of each run. Several processes may share them."""

    def __init__(self, path: str | None, to: Destination, options: ExportOptions) -> None:
        # Another destination, tenant or masking has been sent nothing yet.
        self._destination = _name_of(identity_of(to), options.policy)
        self.path = path or os.path.join(platformdirs.user_state_dir("skillspec-otel"), "follow.sqlite")
        check_is_no_runs_file(self.path, "--state")
        if isinstance(to, str) and os.path.realpath(to) == os.path.realpath(self.path):
            raise InputError(self.path, "both --to and --state would write here", "Give each a file of its own")
        self._lock_folder = os.path.join(f"{self.path}.locks", self._destination)
        with self._errors():
            os.makedirs(os.path.dirname(os.path.abspath(self.path)), mode=0o700, exist_ok=True)
            self._database = sqlite3.connect(self.path, timeout=_DATABASE_LIMIT_S)
            self._database.executescript(_TABLES)
        if isinstance(to, str) and not is_stream(to):
            with self.locked(), self._errors(), self._database:
                if not os.path.exists(to):  # a new file has been sent nothing either
                    for table in "sent_v1", "last_sent":
                        self._database.execute(f"DELETE FROM {table} WHERE destination = ?", [self._destination])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only one to send to this destination, so that nothing goes twice and no bookmark moves back."""
        with ExitStack() as stack:
            with file_errors(self._lock_folder, "write"):
                os.makedirs(self._lock_folder, exist_ok=True)
                stack.enter_context(locked(self._lock_folder, time_limit_s(_TURN_LIMIT_S)))
            yield

    def last_sent(self) -> list[Claim]:
        with self._errors():
            query = "SELECT claims FROM last_sent WHERE destination = ?"
            row = self._database.execute(query, [self._destination]).fetchone()
            return msgspec.json.decode(row[0], type=list[Claim]) if row else []

    def get(self, name: str) -> Bookmark | None:
        return self.get_several([name]).get(name)

    def get_several(self, names: list[str]) -> dict[str, Bookmark]:
        """Those that there are. SQLite locks its file for each query, which costs more than finding a row."""
        by_key = {os.fsencode(name): name for name in names}
        with self._errors():
            gaps = ",".join("?" * len(by_key))
            query = f"SELECT run, sent FROM sent_v1 WHERE destination = ? AND run IN ({gaps})"
            rows = self._database.execute(query, [self._destination, *by_key]).fetchall()
            return {by_key[key]: msgspec.json.decode(sent, type=Bookmark) for key, sent in rows}

    def put(self, bookmarks: dict[str, Bookmark | None], last_sent: list[Claim]) -> None:
        """None forgets a run, or all the traces of a file."""
        with self._errors(), self._database:
            if any(bookmarks.values()):
                claims = msgspec.json.encode(last_sent)
                self._database.execute("REPLACE INTO last_sent VALUES (?, ?)", [self._destination, claims])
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
            advice = "Free some space, or give --state a new file: the runs are then sent again, which is harmless"
            raise InputError(self.path, f"the state of --new and --follow cannot be used ({error})", advice) from None
