"""Runs the real aligner on a copy of one run."""

import os
import threading
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.model.errors import InputError, TimedOutError, file_errors
from skillspec_otel.model.records import DECISION, LEDGER, Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.runs import names, trust
from skillspec_otel.runs.files import list_folder, read_small_file
from skillspec_otel.runs.skillspec import need_skillspec, stopped
from skillspec_otel.runs.writer import write_events, write_lines
from skillspec_otel.system.files import link_to
from skillspec_otel.system.names import as_file_name
from skillspec_otel.system.processes import run_program
from skillspec_otel.system.scratch import TEMPORARY_FOLDER, Scratch, remove_folder
from skillspec_otel.wire.masking import Masker
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.replayable import with_hash_of_masked_task

_OUTPUTS = (names.ALIGNMENT, names.PROOF_DIGEST)
_MOST_TIMEOUTS_IN_A_ROW = 3  # after that it hangs on everything, and waiting for each run would take days


class Alignment(Struct):
    report: Fields
    files: dict[str, bytes]
    """The report and the proof digest, as the aligner wrote them."""


class Aligner:
    """Several threads may use it at once."""

    def __init__(self, scratch: Scratch) -> None:
        self._program = need_skillspec()
        self._scratch = scratch
        self._timeouts_in_a_row = 0

    def align(self, spec: str, run: RecordedRun) -> Alignment:
        """Raises InputError."""
        place = run.path or f"run {run.run_id}"
        if self._timeouts_in_a_row >= _MOST_TIMEOUTS_IN_A_ROW:
            raise TimedOutError(place, "not aligned, because skillspec hung on the runs before it", "See why it hangs")
        try:
            files = self._run_on_a_copy(spec, run, place)
        except TimedOutError as error:
            self._timeouts_in_a_row += 1
            raise TimedOutError(place, f"skillspec hung: {error.problem}", error.next_step) from None
        self._timeouts_in_a_row = 0
        with suppress(ValueError):
            report = msgspec.json.decode(files[names.ALIGNMENT], type=Fields)
            if report.get("schema") == "skillspec.align/v0" and report.get("status") in ("pass", "fail", "unproven"):
                return Alignment(report, files)
        raise InputError(self._program, "its report is not of a kind that this release knows", "Use skillspec 0.2.2")

    def _run_on_a_copy(self, spec: str, run: RecordedRun, place: str) -> dict[str, bytes]:
        """The aligner writes into the run that it judges."""
        # In a folder of this thread's own, so that the report can name the run by its id.
        home, name = f"{self._scratch.path}/{threading.get_ident()}", f"./{as_file_name(run.run_id)}"
        copy = f"{home}/{name}"
        command = [self._program, "trace", "align", spec, "--decision-trace", name, "--quiet"]
        command += ["--proof-digest", f"{name}/{names.PROOF_DIGEST}"]
        if LEDGER in run.records:
            command += ["--execution-trace", f"{name}/{names.FILES[LEDGER]}"]
        try:
            with file_errors(TEMPORARY_FOLDER, "write"):
                if not os.path.isdir(home):
                    os.mkdir(home)
                _copy(run, copy)
                finished = run_program(command, cwd=home, keep="errors")
                # It exits 1 on an error as on a `fail`, so only the lack of a report tells them apart.
                written = list_folder(copy)
                if finished.exit_code not in (0, 1) or not written.keys() >= set(_OUTPUTS):
                    raise stopped(finished, place)
                return {file: read_small_file(written[file]) for file in _OUTPUTS}
        finally:
            remove_folder(copy)


def with_masked_ledger(run: RecordedRun, policy: Policy) -> tuple[RecordedRun, bool]:
    """And whether anything was masked. That changes no verdict.

    The aligner quotes parts of commands, and findings quote messages, where masking would no longer know a credential.
    """
    masker = Masker(policy | Policy(run.content, run.mask), spares_decisive=True)
    records = {stream: masker.stream(stream, own) if stream == LEDGER else own for stream, own in run.records.items()}
    return replace(run, records=records), bool(masker.marks.masked)


def with_replayable_task(run: RecordedRun) -> RecordedRun:
    if not trust.is_replayable(run):
        return run
    return replace(run, records=run.records | {DECISION: with_hash_of_masked_task(run.records[DECISION])}, path=None)


def _copy(run: RecordedRun, folder: str) -> None:
    os.mkdir(folder)
    # The aligner writes this a few bytes at a time, and never reads it. On a disk, that is a third of its work.
    link_to(os.devnull, f"{folder}/{names.TRACE}")
    events = names.FILES[DECISION]
    # Events are only read, and never change, so a link will do.
    if not (run.path and link_to(f"{run.path}/{events}", f"{folder}/{events}")):
        write_events(f"{folder}/{events}", run)
    if LEDGER in run.records:
        write_lines(f"{folder}/{names.FILES[LEDGER]}", run, LEDGER)
