"""Finds the spec that a run was made under: among those given, or in their git history."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from skillspec_otel.model.errors import InputError, TimedOutError, file_errors
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.runs.overwriting import SPEC_SUFFIXES
from skillspec_otel.runs.spec import fingerprint_of, read_skill_spec
from skillspec_otel.system.names import is_file_name
from skillspec_otel.system.processes import run_program
from skillspec_otel.system.scratch import Scratch

_MOST_COMMITS = 500


class SpecFile(Struct, frozen=True):
    path: str
    name: str
    """As reports give it."""


class Specs:
    def __init__(self, paths: Iterable[str], scratch: Scratch, *, use_history: bool) -> None:
        self._notes: list[str] = []
        self._invalid_versions: dict[str, str] = {}
        self._scratch = scratch
        self._use_history = use_history
        self._by_skill: dict[str, list[SpecFile]] = {}
        self._versions: dict[str, tuple[dict[str | None, SpecFile], Iterator[SpecFile]]] = {}
        for path in paths:
            for file in self._files_at(path):
                known = self._by_skill.setdefault(read_skill_spec(file).id, [])
                if not any(os.path.samefile(spec.path, file) for spec in known):
                    known.append(SpecFile(os.path.abspath(file), file))

    @property
    def notes(self) -> list[str]:
        invalid = self._invalid_versions
        if not invalid:
            return self._notes
        versions = f"{counted(len(invalid), 'older version')} of specs that would not load ({first_few(list(invalid))})"
        return [*self._notes, f"Passed over {versions}. The first: {next(iter(invalid.values()))}."]

    def current(self, skill_id: str) -> list[SpecFile]:
        return self._by_skill.get(skill_id, [])

    def exact(self, skill_id: str, fingerprint: str) -> SpecFile | None:
        """Versions are fingerprinted only until the one that is asked for turns up."""
        if skill_id not in self._versions:
            today = {fingerprint_of(spec.path): spec for spec in reversed(self.current(skill_id))}
            older = (old for spec in self.current(skill_id) if self._use_history for old in self._history(spec))
            self._versions[skill_id] = today, older
        known, past = self._versions[skill_id]
        while fingerprint not in known and (old := next(past, None)):
            with self._noted_if_invalid(old):
                known.setdefault(fingerprint_of(old.path), old)
        return known.get(fingerprint)

    def _files_at(self, path: str) -> Iterator[str]:
        if not os.path.isdir(path):
            yield path
            return
        if not (files := spec_files_at(path)):
            raise InputError(path, "it holds no skill.spec.yml", "Give --spec a spec, or a folder of them")
        for file in files:
            try:
                read_skill_spec(file)
            except InputError as error:  # its runs then have an unknown spec, which nothing forgives
                self._notes.append(f"Passed over {error.place}: {error.problem}.")
            else:
                yield file

    def _history(self, spec: SpecFile) -> Iterator[SpecFile]:
        top = _git(os.path.dirname(spec.path), "rev-parse", "--show-toplevel")
        if top is None:
            self._notes.append(f"{spec.name} is not in a git repository, so it has no history to search.")
            return
        root = os.fsdecode(top.rstrip(b"\n"))
        if _git(root, "rev-parse", "--is-shallow-repository") == b"true\n":
            self._notes.append(
                "The clone is shallow, so older specs are missing. Fetch the whole history (fetch-depth: 0)."
            )
        for commit, name in _versions_of(spec.path, root):
            folder = self._scratch.new_path()
            old = SpecFile(os.path.join(folder, name), f"{spec.name}@{commit[:12]}")
            with self._noted_if_invalid(old):
                if _check_out(root, commit, name, folder):
                    for other in _beside(name, read_skill_spec(old.path).files):
                        _check_out(root, commit, other, folder)
                    yield old

    @contextmanager
    def _noted_if_invalid(self, old: SpecFile) -> Iterator[None]:
        """Not every commit holds a spec that loads. A program that hangs is another matter."""
        try:
            yield
        except TimedOutError:
            raise
        except InputError as error:
            self._invalid_versions[old.name] = error.problem.replace(old.path, old.name)


def spec_files_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return sorted(str(file) for suffix in SPEC_SUFFIXES for file in Path(path).rglob(f"*{suffix}"))


def _versions_of(spec: str, root: str) -> list[tuple[str, str]]:
    """Each commit that changed the spec or a file that it imports, with the spec's path in that commit."""
    here = Path(os.path.relpath(os.path.realpath(spec), root)).as_posix()  # git's paths have / on every system
    log = ("log", "--all", f"--max-count={_MOST_COMMITS}", "--format=%H", "-z")
    commits_and_names = os.fsdecode(_git(root, *log, "--follow", "--name-only", "--", here) or b"")
    words = commits_and_names.replace("\0\n", "\0").split("\0")
    versions = list(zip(words[::2], words[1::2], strict=False))
    if imported := _beside(here, read_skill_spec(spec).files):
        commits = os.fsdecode(_git(root, *log, "--", *imported) or b"").split("\0")
        versions += [(commit, here) for commit in commits if commit]
    return list(dict.fromkeys(versions))


def _beside(spec: str, names: list[str]) -> list[str]:
    """The paths, from the repository's root, of those files that are in the repository."""
    paths = (posixpath.normpath(posixpath.join(posixpath.dirname(spec), name)) for name in names)
    return [path for path in paths if not path.startswith(("/", "../"))]


def _check_out(root: str, commit: str, name: str, folder: str) -> bool:
    # A name in old history need not be one that this system allows.
    is_usable = all(is_file_name(part) for part in name.split("/"))
    content = _git(root, "cat-file", "blob", f"{commit}:{name}") if is_usable else None
    if content is not None:
        with file_errors(folder, "write"):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
    return content is not None


def _git(folder: str, *arguments: str) -> bytes | None:
    finished = run_program(["git", "--literal-pathspecs", "-C", folder, *arguments])
    return None if finished.exit_code else finished.output
