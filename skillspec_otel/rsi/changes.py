"""Finds where a dependency changed: the model, the harness, or the version of anything else that is not `in`."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

from skillspec_otel.model.kinds import MODEL
from skillspec_otel.rsi.changing_versions import FEWEST_RUNS
from skillspec_otel.rsi.observations import Component, Observation, name_of

_BY_CHANCE = 0.01


class Change(NamedTuple):
    kind: str
    old: str
    new: str
    before: list[Observation]
    after: list[Observation]

    def alongside(self) -> dict[Component, str]:
        """The `in` components that came, or were edited, with the change, and their new versions."""
        old, new = (
            Counter(used for run in runs for used in run.versions.items()) for runs in (self.before, self.after)
        )
        return {
            component: version
            for (component, version), runs in new.items()
            if component.scope == "in" and component.kind != MODEL and runs > len(self.after) / 2
            if old[component, version] < FEWEST_RUNS
        }


def changes_among(runs: list[Observation]) -> list[Change]:
    """Where runs have no times, either of two versions may be the later, so both changes are given."""
    has_times = all(run.time_ns for run in runs if run.versions)
    users: dict[tuple[str, str], dict[str, list[Observation]]] = {}
    for run in sorted(runs, key=lambda run: run.time_ns or 0):
        for dependency, name in _dependencies(run):
            users.setdefault(dependency, {}).setdefault(name, []).append(run)
    found = {}
    for (kind, _), by_name in users.items():
        for old, new in pairwise(name for name in by_name if len(by_name[name]) >= FEWEST_RUNS):
            if not has_times:
                found[new, old] = Change(kind, new, old, by_name[new], by_name[old])
            if not has_times or came_after(by_name[old], by_name[new]):
                found[old, new] = Change(kind, old, new, by_name[old], by_name[new])
    return list(found.values())


def _dependencies(run: Observation) -> Iterator[tuple[tuple[str, str], str]]:
    """The kind and id of each, and what it was in this run."""
    for component, version in run.versions.items():
        if version and (component.scope != "in" or component.kind == MODEL):
            yield (component.kind, component.id), name_of(component.id, version)
    if run.harness_version:
        yield ("harness", ""), name_of("harness", run.harness_version)
    # A new model may have a new name. One that the agent turned to later in the run says only what the task needed.
    if first_models := [name_of(c.id, v) for c, v in run.versions.items() if c.kind == MODEL and not run.chose(c)]:
        yield (MODEL, ""), ", ".join(sorted(first_models))


def came_after(old: list[Observation], new: list[Observation]) -> bool:
    """Whether more old runs precede the first new one than would if the two had always been in use side by side.

    A gradual rollout passes. A router that gives the hard tasks to another model does not.
    """
    first_ns = min(run.time_ns or 0 for run in new)
    leading = sum((run.time_ns or 0) < first_ns for run in old)
    return prod((len(old) - drawn) / (len(old) + len(new) - drawn) for drawn in range(leading)) < _BY_CHANCE
