"""Runs to traces: each once, each with an id of its own, and plain SkillSpec runs joined in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol

import msgspec

from skillspec_otel.model.records import RSI, Fields
from skillspec_otel.model.run import Run
from skillspec_otel.model.text import counted
from skillspec_otel.rsi.trace import SKILL, Trace


class Boundary(Protocol):
    @property
    def id(self) -> str | None: ...

    def describe(self, kind: str, subject: str, version: str | None) -> Fields: ...


def traces_of(runs: Iterable[Run], boundary: Boundary | None, notes: list[str]) -> Iterator[Trace]:
    contents: dict[str, set[int]] = {}
    plain = 0
    for run in runs:
        if RSI not in run.records and not (boundary and run.first_event()):
            plain += 1
            continue
        trace = Trace.of(run)
        if boundary:
            _add_spec(trace, run.first_event(), boundary)
        # The same run from a folder and from a backend must not count twice; two runs with one id must both count.
        known = contents.setdefault(trace.id, set())
        if (content := hash((*trace.records, repr(trace.header), *run.records.get("decision", ())[:1]))) not in known:
            known.add(content)
            trace.id += f"~{len(known)}" if len(known) > 1 else ""
            yield trace
    if plain:
        notes.append(
            f"Passed over {counted(plain, 'run')} with no RSI items; --boundary lets plain SkillSpec runs join in."
        )


def _add_spec(trace: Trace, event: Fields, boundary: Boundary) -> None:
    """A run's spec is a skill that was loaded. A run recorded under another boundary is not relabeled."""
    skill_id = event.get("skill_id")
    if not isinstance(skill_id, str) or trace.setting("scope_boundary") not in (None, boundary.id):
        return
    header = {"trace_id": trace.run_id, "schema_version": "2", "scope_boundary": boundary.id}
    task_hash = str(event.get("input_sha256", ""))
    trace.header = header | ({"task_id": task_hash} if task_hash.startswith("sha256:") else {}) | (trace.header or {})
    if not any(item.kind == SKILL and item.subject_id == skill_id for item in trace.items()):
        described = boundary.describe(SKILL, skill_id, event.get("spec_fingerprint"))
        trace.records.insert(
            0, msgspec.json.encode({"trace_id": trace.run_id, "item_id": "spec", "kind": SKILL, **described})
        )
