"""Notices an `in` component whose version is new in nearly every run, and so can never be compared."""

from collections import Counter
from collections.abc import Iterable

from skillspec_otel.model.kinds import PROMPT
from skillspec_otel.model.text import printable

FEWEST_RUNS = 5
"""With one version or model, for it to be compared with another."""
_FEWEST_VERSIONS = 8  # a handful may just be a component that is being worked on


def is_ever_changing(versions: int, runs: int) -> bool:
    return versions >= _FEWEST_VERSIONS and versions * FEWEST_RUNS > runs


class VersionCount:
    def __init__(self) -> None:
        self._runs: Counter[tuple[str, str, str]] = Counter()

    def add_run(self, used: Iterable[tuple[str, str, str]]) -> None:
        """The kind, id and version of each `in` component."""
        self._runs.update(set(used))

    def notes(self) -> list[str]:
        runs_of_versions: dict[tuple[str, str], list[int]] = {}
        for (kind, name, _), runs in self._runs.items():
            runs_of_versions.setdefault((kind, name), []).append(runs)
        return [
            printable(
                f"{name} has {len(runs):,} versions in {sum(runs):,} runs, too many to compare. {_advice(kind, name)}"
            )
            for (kind, name), runs in sorted(runs_of_versions.items())
            if is_ever_changing(len(runs), sum(runs))
        ]


def _advice(kind: str, name: str) -> str:
    if kind != PROMPT:
        return "Give it a version that changes only when it is edited."
    return (
        "Its text may hold a user's name or a date. To version its template instead, put this first under "
        f'`components:` in the boundary: - {{kind: {PROMPT}, subject: "{name}", scope: in, version: 1}}'
    )
