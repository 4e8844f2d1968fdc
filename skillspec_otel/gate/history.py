"""Earlier versions of a spec, from git."""

import os
import posixpath
from pathlib import Path
from typing import NamedTuple

from skillspec_otel.model.errors import file_errors
from skillspec_otel.runs.overwriting import SPEC_SUFFIXES
from skillspec_otel.runs.spec import read_skill_spec
from skillspec_otel.system.names import is_file_name
from skillspec_otel.system.processes import run_program

_MOST_COMMITS = 500
_MAIN_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


class Commit(NamedTuple):
    id: str
    day: str
    subject: str


class Repository:
    def __init__(self, root: str) -> None:
        self._root = root

    @classmethod
    def around(cls, path: str) -> Repository | None:
        folder = path if os.path.isdir(path) else os.path.dirname(os.path.abspath(path))
        top = _git(folder, "rev-parse", "--show-toplevel")
        return None if top is None else cls(os.fsdecode(top.rstrip(b"\n")))

    @property
    def is_shallow(self) -> bool:
        return _git(self._root, "rev-parse", "--is-shallow-repository") == b"true\n"

    def name_of(self, file: str) -> str:
        return Path(os.path.relpath(os.path.realpath(file), self._root)).as_posix()  # git's paths have / everywhere

    def commit(self, revision: str) -> Commit | None:
        found = _git(self._root, "log", "-1", "--format=%H%x00%cs%x00%s", "--end-of-options", revision, "--")
        return Commit(*found.decode(errors="replace").rstrip("\n").split("\0")) if found else None

    def is_on_main_branch(self, commit: str) -> bool:
        main = next(filter(self.commit, _MAIN_BRANCHES), None)
        return main is not None and _git(self._root, "merge-base", "--is-ancestor", commit, main) is not None

    def specs_in(self, commit: str, path: str) -> list[str]:
        """The names of those that the commit has at or under a path."""
        listing = _git(self._root, "ls-tree", "-r", "-z", "--name-only", commit, "--", self.name_of(path))
        return [name for name in os.fsdecode(listing or b"").split("\0") if name.endswith(SPEC_SUFFIXES)]

    def versions_of(self, spec: str) -> list[tuple[str, str]]:
        """Each commit that changed the spec or a file that it needs, with the spec's name in that commit."""
        here = self.name_of(spec)
        log = ("log", "--all", f"--max-count={_MOST_COMMITS}", "--format=%H", "-z")
        commits_and_names = os.fsdecode(_git(self._root, *log, "--follow", "--name-only", "--", here) or b"")
        words = commits_and_names.replace("\0\n", "\0").split("\0")
        versions = list(zip(words[::2], words[1::2], strict=False))
        if needed := _beside(here, read_skill_spec(spec).files):
            commits = os.fsdecode(_git(self._root, *log, "--", *needed) or b"").split("\0")
            versions += [(commit, here) for commit in commits if commit]
        return list(dict.fromkeys(versions))

    def check_out_spec(self, commit: str, name: str, folder: str) -> bool:
        """With the files that it needs. Returns whether that commit has it. Raises InputError if it is no spec."""
        if not self._check_out(commit, name, folder):
            return False
        for other in _beside(name, read_skill_spec(os.path.join(folder, name)).files):
            self._check_out(commit, other, folder)
        return True

    def _check_out(self, commit: str, name: str, folder: str) -> bool:
        # A name in old history need not be one that this system allows.
        is_usable = all(is_file_name(part) for part in name.split("/"))
        content = _git(self._root, "cat-file", "blob", f"{commit}:{name}") if is_usable else None
        if content is not None:
            with file_errors(folder, "write"):
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
        return content is not None


def _beside(spec: str, names: list[str]) -> list[str]:
    """The paths, from the repository's root, of those files that are in the repository."""
    paths = (posixpath.normpath(posixpath.join(posixpath.dirname(spec), name)) for name in names)
    return [path for path in paths if not path.startswith(("/", "../"))]


def _git(folder: str, *arguments: str) -> bytes | None:
    finished = run_program(["git", "--literal-pathspecs", "-C", folder, *arguments])
    return None if finished.exit_code else finished.output
