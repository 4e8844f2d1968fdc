"""What a run's own records say went wrong in it. Findings, the status of spans and `show` all go by this.

It needs no spec, so it knows only the forbids that the decision recorded. The verdict is the aligner's business.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import batched
from typing import Literal

import re2
from msgspec import Struct

from skillspec_otel.model.records import DECISION, LEDGER, RECORDS_A_BATCH, Fields, fields_of
from skillspec_otel.model.run import RecordedRun

FaultKind = Literal["violation", "failed_requirement", "failed_step", "blocked_phase"]

CONFESSIONS = frozenset(["forbidden_action", "forbidden_action_observed", "forbid_violated"])
FORBIDS_BY_EVENT = {
    "native_search": ("native_search_as_answer",),
    "codex_web_search": ("native_codex_web_search",),
    "native_codex_web_search": ("native_codex_web_search",),
    "mcp_tool_call": ("direct_mcp_tool_call",),
}
"""Such a row is wrong only where one of these is forbidden."""
FORBIDS_OF_DIRECT_SHELL = (
    "direct_cli_without_rote_exec",
    "direct_shell_command_without_rote_exec",
    "direct_harness_cli_call_without_rote_exec",
)
PROOFS = frozenset(
    [
        "obligation_satisfied",
        "route_fulfilled",
        "route_check_completed",
        "after_success_completed",
        "elicitation_answered",
        "elicitation_waived",
    ]
)

_FAILED_STATUSES = ("fail", "failed", "failure", "error", "errored", "blocked", "violated")
_UNDECIDED_STATUSES = ("pending", "skipped", "running")
_PHASE_EVENTS = ("phase_started", "phase_completed", "phase_blocked")
_REQUIREMENT_EVENTS = ("requirement_satisfied", "requirement_failed")
_DIRECT_EXECUTORS = ("direct_harness", "direct_cli", "direct_shell")
# A row with none of these in its text, in any case, can be no fault, which saves parsing nearly all rows. The last is a
# letter written as an escape.
_SIGNS = frozenset([b"fail", b"error", b"blocked", b"violated", b"forbidden", rb"\\u00[4-7]"])
_SIGNS_OF_FORBIDS = {
    **{forbid: (event.removeprefix("native_").encode(),) for event, (forbid,) in FORBIDS_BY_EVENT.items()},
    **dict.fromkeys(FORBIDS_OF_DIRECT_SHELL, (b"direct_", b"through_rote")),
}


@cache
def _any_of(signs: frozenset[bytes]) -> Callable[[bytes], object]:
    """RE2 looks for them all in one pass, and its sets have the least cost for each call."""
    options = re2.Options()
    options.encoding, options.case_sensitive = re2.Options.Encoding.LATIN1, False
    patterns = re2.Set.SearchSet(options)
    patterns.Add(b"|".join(signs))
    patterns.Compile()
    return patterns.Match  # type: ignore[no-any-return]


class Fault(Struct):
    kind: FaultKind
    name: str
    """Of the forbid, requirement, step or phase. It is empty if the row gives none."""
    position: int
    row: Fields


class FaultFinder:
    """Give it a run's records in order."""

    def __init__(self) -> None:
        self._forbids: set[str] = set()
        self._signs = _SIGNS
        self._failures: dict[tuple[str, ...], Fault] = {}

    @property
    def standing_failures(self) -> list[Fault]:
        """Those that no later row has put right. Until the run ends, one still may."""
        return list(self._failures.values())

    def take_events(self, records: Iterable[bytes]) -> None:
        for data in (fields_of(DECISION, record).get("data") for record in records if b'"forbid"' in record):
            if isinstance(data, dict) and isinstance(data.get("forbid"), list):
                self._forbids.update(map(str, data["forbid"]))
        self._signs = _SIGNS.union(*(_SIGNS_OF_FORBIDS.get(name, ()) for name in self._forbids))

    def take_rows(self, records: Sequence[bytes], first_position: int) -> list[Fault]:
        """Returns the violations among them, which nothing can put right."""
        has_sign = _any_of(self._signs)
        if not self._failures and not has_sign(b"".join(records)):
            return []
        violations = []
        for position, record in enumerate(records, first_position):
            if self._failures or has_sign(record):
                row = fields_of(LEDGER, record)
                if (forbid := self._forbid_broken_by(row)) is None:
                    self._note_outcome(row, position)
                else:
                    violations.append(Fault("violation", forbid, position, row))
        return violations

    def _forbid_broken_by(self, row: Fields) -> str | None:
        event = str(row.get("event"))
        if event in CONFESSIONS:
            return _text(row, "id", "obligation_id", "forbid")
        if event in PROOFS and has_failed(row) and (name := _text(row, "id", "obligation_id")) in self._forbids:
            return name
        is_direct = row.get("through_rote") is False or row.get("executor") in _DIRECT_EXECUTORS
        is_process = event in ("process_started", "background_process_started")
        forbids = FORBIDS_OF_DIRECT_SHELL if is_process and is_direct else FORBIDS_BY_EVENT.get(event, ())
        return next((forbid for forbid in forbids if forbid in self._forbids), None)

    def _note_outcome(self, row: Fields, position: int) -> None:
        """Of the rows about one thing, the last has the word."""
        event, phase = str(row.get("event")), _text(row, "phase")
        kind: FaultKind
        about: tuple[str, ...]
        if event in _PHASE_EVENTS:
            kind, name, about = "blocked_phase", phase, ("phase", phase)
        elif event in _REQUIREMENT_EVENTS:
            kind, name = "failed_requirement", _text(row, "requirement")
            about = (phase, name)
        else:
            kind, name = "failed_step", _text(row, "id", "obligation_id", "requirement")
            about = ("", name, "") if event in PROOFS else (event, name, _text(row, "command", "tool"))
            name = name or event
        if has_failed(row):
            self._failures[kind, *about] = Fault(kind, name, position, row)
        elif _status_of(row) not in _UNDECIDED_STATUSES and (kind != "failed_step" or _says_it_went_well(row)):
            self._failures.pop((kind, *about), None)


def faults_in(run: RecordedRun, *, has_ended: bool) -> list[Fault]:
    """In the order of their rows."""
    finder, faults = FaultFinder(), []
    finder.take_events(run.records.get(DECISION, ()))
    for number, records in enumerate(batched(run.records.get(LEDGER, ()), RECORDS_A_BATCH)):
        faults += finder.take_rows(records, number * RECORDS_A_BATCH + 1)
    return sorted(faults + (finder.standing_failures if has_ended else []), key=lambda fault: fault.position)


def has_failed(row: Fields) -> bool:
    return _status_of(row) in _FAILED_STATUSES or row.get("event") in ("requirement_failed", "phase_blocked")


def _says_it_went_well(row: Fields) -> bool:
    """Two bare rows of one event, such as `evidence_attached`, need not be about the same thing."""
    return str(row.get("event")) in PROOFS or bool(_text(row, "id", "obligation_id", "requirement", "command", "tool"))


def _status_of(row: Fields) -> str:
    return _text(row, "status").strip().lower()


def _text(row: Fields, *names: str) -> str:
    return next((str(row[name]) for name in names if row.get(name)), "")
