"""A baseline: a file that lists, run by run, the troubles that a team knows of and accepts."""

import json
import os

import msgspec
from msgspec import Struct

from skillspec_otel.gate.verdict import Judgement
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.system.output import replacing
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy

_FORMAT = "skillspec-otel baseline 1"


class _Entry(Struct, omit_defaults=True, forbid_unknown_fields=True):
    run_id: str
    accepted: list[str]
    key: str = ""
    """Tells apart runs with one id. An original run directory has none, and so stands for any."""
    skill_id: str | None = None
    note: str = ""
    """This and the skill are for people."""


class _File(Struct):
    format: str
    runs: list[_Entry]


class Baseline:
    """Ids and names are masked as `export` masks them, so one file serves for originals and for telemetry."""

    def __init__(self, path: str, policy: Policy, *, may_be_new: bool) -> None:
        self.path = path
        self._masked = Masker(policy).text
        self._entries: dict[str, list[_Entry]] = {}
        if not os.path.exists(path) and not may_be_new:
            raise InputError(path, "there is no such baseline", "Check the path, or write it with --update-baseline")
        for entry in _read(path) if os.path.exists(path) else ():
            self._entries.setdefault(entry.run_id, []).append(entry)

    def accepts(self, run: Judgement, trouble: str) -> bool:
        return any(self._masked(trouble) in entry.accepted for entry in self._entries_of(run))

    def update(self, troubles_by_run: list[tuple[Judgement, list[str]]]) -> None:
        """Accept these, and no longer what these runs are rid of. Other runs may be of another window, so they stay."""
        updated = [self._entry_for(run, troubles) for run, troubles in troubles_by_run]
        for run, _ in troubles_by_run:
            for entry in self._entries_of(run):
                self._entries[entry.run_id].remove(entry)
        for entry in (entry for entry in updated if entry.accepted):
            self._entries.setdefault(entry.run_id, []).append(entry)
        entries = [entry for run_id in sorted(self._entries) for entry in self._entries[run_id]]
        with replacing(self.path) as file:
            file.write(msgspec.json.format(msgspec.json.encode(_File(_FORMAT, entries))) + b"\n")

    def _entry_for(self, run: Judgement, troubles: list[str]) -> _Entry:
        """A run that was not judged this time is not known to be rid of anything."""
        earlier = self._entries_of(run)
        kept = [trouble for entry in earlier for trouble in entry.accepted] if run.reason else []
        accepted = list(dict.fromkeys([*kept, *map(self._masked, troubles)]))
        note = " ".join(entry.note for entry in earlier if entry.note)
        return _Entry(self._masked(run.run_id), accepted, run.key, run.skill_id and self._masked(run.skill_id), note)

    def _entries_of(self, run: Judgement) -> list[_Entry]:
        with_its_id = self._entries.get(self._masked(run.run_id), ())
        return [entry for entry in with_its_id if entry.key == run.key or not (entry.key and run.key)]


def _read(path: str) -> list[_Entry]:
    with file_errors(path, "read"), open(path, "rb") as file:
        content = file.read()
    if not content.strip():
        return []
    try:
        baseline = msgspec.convert(json.loads(content), _File)
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"it is not a baseline ({error})", "Check the path, or mend the file") from None
    if baseline.format != _FORMAT:
        raise InputError(path, f"its format is {baseline.format!r}", "Upgrade skillspec-otel, or write a new baseline")
    return baseline.runs
