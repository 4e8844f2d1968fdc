"""Runs from wherever they are, one at a time: run directories, RSI files, files of spans, or a backend."""

from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from skillspec_otel.formats.packing import as_utf8
from skillspec_otel.ingest.read import read_source
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.problems import kinds_of
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.seal import Seal
from skillspec_otel.runs.find import Input, Location, runs_at
from skillspec_otel.runs.loader import load_run
from skillspec_otel.system.files import read_start
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers


class RunLoader:
    """Iterate over it for the chosen runs. One that cannot be read stops no other."""

    def __init__(self, source: Source, workers: Workers) -> None:
        self._source = source
        self._workers = workers
        self._errors: list[InputError] = []
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        """What could not be read, was not there, or was passed over. It is known once all the runs have been taken."""
        assert self._report is not None, "the runs have not all been taken"
        return self._report

    def __iter__(self) -> Iterator[RecordedRun]:
        found_ids: set[str] = set()
        with read_source(self._source, self._workers) as reading:
            runs = chain(self._load(reading.runs_on_disk, reading.scratch), reading.all_runs())
            for run in filter(self._source.selection.chooses, _without_false_losses(runs)):
                if not found_ids or self._source.selection.run_ids:  # otherwise it matters only that there is one
                    found_ids.add(run.run_id)
                yield run
        report = reading.report
        report.errors += self._errors
        report.errors += self._source.not_found(
            found_ids,
            reading.spans_seen,
            has_errors=bool(report.errors),
            needs_boundary=bool(reading.index.unused.without_boundary),
        )
        self._report = report

    def _load(self, inputs: list[Input], scratch: Scratch) -> Iterator[RecordedRun]:
        for found in inputs:
            for location in self._locations(found, scratch):
                try:
                    yield load_run(location)
                except InputError as error:
                    self._errors.append(error)

    def _locations(self, found: Input, scratch: Scratch) -> list[Location]:
        try:
            with file_errors(found.name, "read"):
                # A UTF-8 file is read in place, even with a byte-order mark, so that errors name the user's own file.
                if found.kind == "rsi" and b"\0" in read_start(found.path, 4):
                    found = replace(found, path=as_utf8(found.path, scratch))
            return runs_at(found)
        except InputError as error:
            self._errors.append(error)
            return []


def _without_false_losses(runs: Iterable[RecordedRun]) -> Iterator[RecordedRun]:
    """A run that is lost to one input may be in another, such as an import's folder. So lost runs come last."""
    seals: dict[tuple[str, str], list[Seal]] = {}
    lost: dict[tuple[str, str], list[RecordedRun]] = {}
    for run in runs:
        if run.unmet_claims and not run.records and set(kinds_of(run.problems)) <= {"lost", "unreadable"}:
            lost.setdefault((run.run_id, run.key), []).append(run)
            continue
        # Runs on disk come first. One from spans can only make up for a loss that is on disk, and so known by now.
        if run.seal and (run.path or (run.run_id, run.key) in lost):
            seals.setdefault((run.run_id, run.key), []).append(replace(run.seal, streams={}))
        yield run
    for name, copies in lost.items():
        for run in copies:
            if not all(any(map(claim.is_met_by, seals.get(name, ()))) for claim in run.unmet_claims):
                yield run
                break
