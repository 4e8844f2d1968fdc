"""Runs to traces: each once, each with an id of its own, and plain SkillSpec runs joined in."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Self

import msgspec

from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import NotFoundError
from skillspec_otel.model.kinds import SKILL
from skillspec_otel.model.records import DECISION, RSI, Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.text import counted
from skillspec_otel.rsi.trace import Trace
from skillspec_otel.system.workers import Workers

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary

type Prepare = Callable[[RecordedRun], RecordedRun]


class TraceReader:
    """An iterator over traces."""

    def __init__(self, source: Source, workers: Workers, prepare: Prepare = lambda run: run) -> None:
        self._prepare = prepare
        self.notes: list[str] = []
        """What was passed over. It is known after the last trace."""
        self._traces = self._read(source, workers) if source.paths or source.backend else iter(())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Trace:
        return next(self._traces)

    def _read(self, source: Source, workers: Workers) -> Iterator[Trace]:
        loader, boundary = RunLoader(source, workers), source.boundary
        contents: dict[str, set[int]] = {}
        plain_runs = 0
        for run in map(self._prepare, loader):
            if RSI not in run.records and not (boundary and run.first_event()):
                plain_runs += 1
                continue
            trace = Trace.of(run)
            if boundary:
                _add_spec(trace, run.first_event(), boundary)
            # The same run from a folder and from a backend must not count twice; two runs with one id must both count.
            content = hash((*trace.records, repr(trace.header), next(iter(run.records.get(DECISION, ())), None)))
            with_this_id = contents.setdefault(trace.id, set())
            if content not in with_this_id:
                with_this_id.add(content)
                trace.id += f"~{len(with_this_id)}" if len(with_this_id) > 1 else ""
                yield trace
        self.notes += loader.report.notes
        if plain_runs and contents:
            advice = "--boundary lets plain SkillSpec runs join in"
            self.notes.append(f"Passed over {counted(plain_runs, 'run')} with no RSI items; {advice}.")
        loader.report.checked()
        if not contents:
            raise NotFoundError("the input", "it holds no RSI items", "For plain SkillSpec runs, add --boundary FILE")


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
