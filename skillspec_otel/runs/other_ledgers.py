"""Whether the aligner last judged a run by a ledger that is not the run's own, and so does not travel with it."""

import os
import re

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import LEDGER
from skillspec_otel.runs.checks import checked_json
from skillspec_otel.runs.files import Entries, read_small_file
from skillspec_otel.runs.names import ALIGNMENT, FILES


def names_another_ledger(entries: Entries) -> bool:
    text = read_small_file(entries[ALIGNMENT]) if ALIGNMENT in entries else b""
    if b'"execution_traces"' not in text:
        return False
    path = entries[ALIGNMENT].path
    report = checked_json(text, path)
    if not isinstance(report, dict) or not isinstance(ledgers := report.get("execution_traces"), list):
        raise InputError(path, "it is not the aligner's report", "Delete it, or align the run again")
    # The paths are as typed: perhaps in another directory, before the run was moved, or on another system.
    run_names = {os.path.basename(os.path.abspath(os.path.dirname(path))), _parts(report.get("decision_trace"))[-1]}

    def is_own(ledger: object) -> bool:
        *_, folder, name = _parts(ledger)
        return FILES[LEDGER] in entries and name == FILES[LEDGER] and folder in run_names

    return not all(map(is_own, ledgers))


def _parts(path: object) -> list[str]:
    """At least two, whichever separator it has."""
    return ["", ".", *(part for part in re.split(r"[/\\]", str(path)) if part not in ("", "."))]
