"""Finds the spec that a run was made under: among those given, or in their git history."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from skillspec_otel.gate.history import Repository
from skillspec_otel.model.errors import InputError, TimedOutError
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.runs.overwriting import SPEC_SUFFIXES
from skillspec_otel.runs.spec import fingerprint_of, read_skill_spec
from skillspec_otel.system.processes import find_program
from skillspec_otel.system.scratch import Scratch


class SpecFile(Struct, frozen=True):
    path: str
    name: str
    """As reports give it."""
    fingerprint: str | None = None
    commit: str | None = None
    """This and the repository are set for a version from git."""
    repository: Repository | None = None


class Specs:
    """One that is broken is an error, and stops no other."""

    def __init__(self, paths: Iterable[str], scratch: Scratch) -> None:
        self._scratch = scratch
        self._errors: list[InputError] = []
        self._notes: list[str] = []
        self._unreadable: list[InputError] = []
        self._has_unknown_skill = False
        self._invalid_versions: dict[str, str] = {}
        self._files: dict[str, list[str]] = {}
        self._current: dict[str, list[SpecFile]] = {}
        self._histories: dict[str, tuple[list[SpecFile], Iterator[SpecFile]]] = {}
        self._paths = list(paths)
        for path in self._paths:
            self._add_files_at(path)

    @property
    def skill_ids(self) -> list[str]:
        return sorted(self._files)

    @property
    def errors(self) -> list[InputError]:
        """A file in a folder that is no spec at all may be nobody's, unless some run has found none."""
        return self._errors + (self._unreadable if self._has_unknown_skill else [])

    @property
    def notes(self) -> list[str]:
        unreadable = [] if self._has_unknown_skill else self._unreadable
        notes = self._notes + [f"Passed over {error.place}: {error.problem}." for error in unreadable]
        if invalid := self._invalid_versions:
            versions = f"{counted(len(invalid), 'older version')} of specs that would not load"
            first_problem = next(iter(invalid.values()))
            notes.append(f"Passed over {versions}: {first_few(list(invalid))}. The first: {first_problem}.")
        return list(dict.fromkeys(notes))

    @property
    def has_unreadable_files(self) -> bool:
        """Any skill that seems to have no spec may have one of those."""
        return bool(self._unreadable or self._errors)

    def files_of(self, skill_id: str) -> list[str]:
        """Valid or not."""
        return self._files.get(skill_id, [])

    def current(self, skill_id: str) -> list[SpecFile]:
        """Those that `skillspec` can load."""
        if skill_id not in self._current:
            self._has_unknown_skill |= skill_id not in self._files
            self._current[skill_id] = list(self._loaded(self.files_of(skill_id)))
        return self._current[skill_id]

    def exact(self, skill_id: str, fingerprint: str, *, use_history: bool) -> SpecFile | None:
        today = next((spec for spec in self.current(skill_id) if spec.fingerprint == fingerprint), None)
        return today or (next(self.committed(skill_id, fingerprint), None) if use_history else None)

    def committed(self, skill_id: str, fingerprint: str) -> Iterator[SpecFile]:
        """The commits that have this version, the latest first. History is read only as far as they are asked for."""
        if skill_id not in self._histories:
            self._histories[skill_id] = [], (old for file in self.files_of(skill_id) for old in self._history(file))
        known, unread = self._histories[skill_id]
        yield from (old for old in known if old.fingerprint == fingerprint)
        while old := next(unread, None):
            known.append(old)
            if old.fingerprint == fingerprint:
                yield old

    def at_revision(self, revision: str) -> dict[str, SpecFile]:
        """By skill id, those that then loaded. Raises InputError if there is no such revision."""
        found: dict[str, SpecFile] = {}
        for path in self._paths:
            repository = Repository.around(path)
            if not repository or not (commit := repository.commit(revision)):
                problem = f"git knows no {revision!r} around {path}"
                raise InputError("--base", problem, "Check it, and fetch the whole history (fetch-depth: 0)")
            # A spec may have been moved there since.
            earlier_names = (name for file in spec_files_at(path) for _, name in repository.versions_of(file))
            for name in dict.fromkeys([*repository.specs_in(commit.id, path), *earlier_names]):
                if old := self._version(name, repository, commit.id, name):
                    found.setdefault(read_skill_spec(old.path).id, old)
        return found

    def _add_files_at(self, path: str) -> None:
        if not os.path.exists(path) or not (files := spec_files_at(path)):
            problem = "it holds no skill.spec.yml" if os.path.exists(path) else "there is no such file or folder"
            raise InputError(path, problem, "Give --spec a spec, or a folder of them")
        for file in files:
            try:
                known = self._files.setdefault(read_skill_spec(file).id, [])
            except InputError as error:
                (self._errors if file == path else self._unreadable).append(error)
                continue
            if not any(os.path.samefile(other, file) for other in known):
                known.append(file)

    def _loaded(self, files: list[str]) -> Iterator[SpecFile]:
        for file in files:
            try:
                yield SpecFile(os.path.abspath(file), file, fingerprint_of(file))
            except TimedOutError:
                raise
            except InputError as error:
                self._errors.append(error)

    def _history(self, file: str) -> Iterator[SpecFile]:
        if not find_program("git") or not (repository := Repository.around(file)):
            self._notes.append("A spec that is not in a git repository has no history to search.")
            return
        if repository.is_shallow:
            self._notes.append("The clone is shallow, so older specs are missing. Fetch it whole (fetch-depth: 0).")
        yield from filter(None, (self._version(file, repository, *each) for each in repository.versions_of(file)))

    def _version(self, file: str, repository: Repository, commit: str, name: str) -> SpecFile | None:
        """Not every commit holds a spec that loads. A program that hangs is another matter."""
        folder = self._scratch.new_path()
        path, shown = os.path.join(folder, name), f"{file}@{commit[:12]}"
        try:
            if repository.check_out_spec(commit, name, folder):
                return SpecFile(path, shown, fingerprint_of(path), commit, repository)
        except TimedOutError:
            raise
        except InputError as error:
            self._invalid_versions[shown] = error.problem.replace(path, shown)
        return None


def spec_files_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(str(file) for suffix in SPEC_SUFFIXES for file in Path(path).rglob(f"*{suffix}"))
