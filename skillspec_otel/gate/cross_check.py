"""Checks what a harness saw against a run's forbids. That can add findings, but never proof, nor change the verdict."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

import msgspec
from msgspec.structs import replace

from skillspec_otel.gate.seen import SeenCall, seen_in
from skillspec_otel.gate.verdict import Finding, ForbidState, Judgement, Observation
from skillspec_otel.model.faults import FORBIDS_OF_DIRECT_SHELL, faults_in
from skillspec_otel.model.observed import UNKNOWN_PROGRAM
from skillspec_otel.model.project_file import PROJECT_FILE
from skillspec_otel.model.records import DECISION, LEDGER, Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.text import counted, first_few
from skillspec_otel.project import Breakers
from skillspec_otel.runs.skillspec import decision_of
from skillspec_otel.wire.replayable import tasks_in

_DIRECT_SHELL = {"event": "process_started", "executor": "direct_shell"}
# The forbids that the aligner can find broken: the class of call that may do it, and the row for such a call.
THROUGH_THE_ALIGNER: dict[str, tuple[str, Fields]] = {
    "native_search_as_answer": ("search", {"event": "native_search"}),
    "native_codex_web_search": ("search", {"event": "codex_web_search"}),
    "direct_mcp_tool_call": ("mcp", {"event": "mcp_tool_call"}),
    **dict.fromkeys(FORBIDS_OF_DIRECT_SHELL, ("direct_shell", _DIRECT_SHELL)),
}
_MOST_CALLS_NAMED = 3
_LIKE_A_TYPING_SLIP = 0.85
_DENIED = "it was denied"


def cross_check(
    run: RecordedRun, report: Fields, spec: str, table: Mapping[str, Breakers], align: Callable[[RecordedRun], Fields]
) -> tuple[Observation, list[Finding]]:
    """`report` is the aligner's on the run's own ledger, and `align` gives its report on another. Raises InputError."""
    seen, forbids = seen_in(run), _forbids_in(report)
    suspects = {
        forbid: [call for call in seen.calls if _may_break(call, forbid, table, seen.agent)] for forbid in forbids
    }
    allowed = _allowed(run, spec) if any(suspects.values()) else []
    excuses = {forbid: [_excuse(call, forbid, table, allowed) for call in calls] for forbid, calls in suspects.items()}
    culprits = {
        forbid: [call for call, excuse in zip(suspects[forbid], excuses[forbid], strict=True) if not excuse]
        for forbid in forbids
    }
    broken = {forbid for forbid in forbids if any(_is_in_table(call, table.get(forbid)) for call in culprits[forbid])}
    if rows := [THROUGH_THE_ALIGNER[forbid][1] for forbid in forbids if culprits[forbid] and forbid not in broken]:
        ledger = [msgspec.json.encode(row) + b"\n" for row in rows]
        second = replace(run, records=run.records | {LEDGER: ledger}, tails=run.tails | {LEDGER: ""})
        broken |= {forbid for forbid in _failed_in(align(second)) if culprits.get(forbid)}

    unchecked = [forbid for forbid in forbids if not _is_checked(forbid, table, seen.agent)]

    def state_of(forbid: str) -> ForbidState:
        if forbid in broken:
            return "broken"
        is_watched = forbid not in unchecked and seen.observation.status == "observed"
        is_clear = set(excuses[forbid]) <= {_DENIED} and not (seen.may_miss_searches and "search" in forbid)
        return "kept" if is_watched and is_clear else "not_observed"

    unreported = broken - _failed_in(report) - _confessed_in(run) if broken else set()
    findings = [
        Finding(
            "unreported",
            f"{forbid}: the harness saw {_named(culprits[forbid])}, which the ledger does not report",
            forbid,
        )
        for forbid in forbids
        if forbid in unreported
    ]
    states = {forbid: state_of(forbid) for forbid in forbids}
    return replace(seen.observation, forbids=states, excused=_excused(suspects, excuses), unchecked=unchecked), findings


def notes_on_unchecked_forbids(runs: Iterable[Judgement], table: Mapping[str, Breakers]) -> list[str]:
    """A gate that says what the harness saw must also say which forbids it could not hold that against."""
    watched = [run for run in runs if run.observation.status != "not_observed"]
    unchecked = Counter(forbid for run in watched for forbid in run.observation.unchecked)
    if not unchecked:
        return []
    commonest = first_few([f"{forbid} ({counted(count, 'run')})" for forbid, count in unchecked.most_common()])
    unused = table.keys() - {forbid for run in watched for forbid in run.observation.forbids}
    return [
        f"No call was checked against {counted(len(unchecked), 'forbid')}: {commonest}. "
        f"Name the tools and programs that break each under [forbids] in {PROJECT_FILE}.",
        *(
            f"[forbids] has {name}, which no run forbids. Did you mean {meant}?"
            for name in sorted(unused)
            for meant in get_close_matches(name, unchecked, n=1, cutoff=_LIKE_A_TYPING_SLIP)
        ),
    ]


def _is_checked(forbid: str, table: Mapping[str, Breakers], agent: str | None) -> bool:
    """Only a coding agent's calls have classes."""
    return table.get(forbid, Breakers()) != Breakers() or (bool(agent) and forbid in THROUGH_THE_ALIGNER)


def _forbids_in(report: Fields) -> list[str]:
    """The aligner has them from its own replay of the spec, so a forbid that the run left unrecorded is among them."""
    return [each["id"] for each in report.get("obligations", ()) if each["kind"] == "forbid"]


def _failed_in(report: Fields) -> set[str]:
    return {each["id"] for each in report.get("obligations", ()) if each["status"] == "fail"}


def _confessed_in(run: RecordedRun) -> set[str]:
    return {fault.name for fault in faults_in(run, has_ended=False)}


def _allowed(run: RecordedRun, spec: str) -> list[str]:
    """No event records what a decision allows."""
    return list(decision_of(spec, tasks_in(run.records[DECISION])[-1]).get("allow") or ())


def _may_break(call: SeenCall, forbid: str, table: Mapping[str, Breakers], agent: str | None) -> bool:
    if forbid in THROUGH_THE_ALIGNER and call.tool_class == THROUGH_THE_ALIGNER[forbid][0]:
        return agent == "codex" or forbid != "native_codex_web_search"
    breakers = table.get(forbid, Breakers())
    return _is_in_table(call, breakers) or (bool(breakers.programs) and UNKNOWN_PROGRAM in call.programs)


def _is_in_table(call: SeenCall, breakers: Breakers | None) -> bool:
    return breakers is not None and (
        _matches([call.tool], breakers.tools) or _matches(call.programs, breakers.programs)
    )


def _matches(names: Iterable[str], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _excuse(call: SeenCall, forbid: str, table: Mapping[str, Breakers], allowed: list[str]) -> str:
    """Why the call is no finding, if it is none."""
    if call.outcome == "denied":
        return _DENIED
    if not call.is_tied:
        return "it cannot be tied to this run alone"
    if call.outcome == "unknown":
        return "nothing shows whether it ran"
    if call.tool_class != THROUGH_THE_ALIGNER.get(forbid, [None])[0] and not _is_in_table(call, table.get(forbid)):
        return "its command does not say plainly which program it ran"
    events = [row["event"] for tool_class, row in THROUGH_THE_ALIGNER.values() if tool_class == call.tool_class]
    covering = (name for name in allowed if name in forbid or name in (call.tool, *call.programs, *events))
    return next((f"the spec's allow of {name} may cover it" for name in covering), "")


def _excused(suspects: dict[str, list[SeenCall]], excuses: dict[str, list[str]]) -> list[str]:
    """Forbids about the same calls share a line."""
    forbids_by_words: dict[str, list[str]] = {}
    for forbid, calls in suspects.items():
        for excuse in filter(None, dict.fromkeys(excuses[forbid])):
            some = [call for call, own in zip(calls, excuses[forbid], strict=True) if own == excuse]
            forbids_by_words.setdefault(f"the harness saw {_named(some)}, but {excuse}", []).append(forbid)
    return [f"{', '.join(forbids)}: {words}" for words, forbids in forbids_by_words.items()]


def _named(calls: list[SeenCall]) -> str:
    named = ", ".join(map(str, calls[:_MOST_CALLS_NAMED]))
    return (
        f"{named} and {counted(len(calls) - _MOST_CALLS_NAMED, 'more call')}"
        if len(calls) > _MOST_CALLS_NAMED
        else named
    )
