"""What a run's RSI items say that its agent did, and whether anything watched it to the end."""

import re

from msgspec import Struct

from skillspec_otel.gate.verdict import Observation
from skillspec_otel.model.kinds import TOOL, TURN
from skillspec_otel.model.observed import HOOK, is_end_of_turn
from skillspec_otel.model.records import LEDGER, RSI, Fields
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.wire.keys import MASK


class SeenCall(Struct, gc=False):
    tool: str
    tool_class: str
    """Empty unless a hook saw it."""
    programs: list[str]
    """Less those that only did bookkeeping."""
    outcome: str
    is_tied: bool
    time: str

    def __str__(self) -> str:
        programs = f" ({', '.join(self.programs)})" if self.programs else ""
        return f"{self.tool}{programs} at {self.time}" if self.time else f"{self.tool}{programs}"


class Seen(Struct):
    observation: Observation
    calls: list[SeenCall] = []
    """Less those that were only bookkeeping."""
    agent: str | None = None
    """The coding agent, if a hook watched the run."""
    may_miss_searches: bool = False


def seen_in(run: RecordedRun) -> Seen:
    header, *items = [item for item in run.fields(RSI) if item.get("kind") in (None, TURN, TOOL)] or [{}]
    calls = [_call_of(item) for item in (header, *items) if item.get("kind") == TOOL]
    seen = Seen(Observation(), [call for call in calls if call.tool_class != "bookkeeping"])
    if header.get("observed_by") == HOOK:
        seen.agent, seen.observation = str(header.get("agent")), _by_hook(header, items, run.counts().get(LEDGER, 0))
        # Only its transcript tells of Codex's hosted search.
        seen.may_miss_searches = seen.agent == "codex" and any(item.get("no_transcript") for item in items)
    elif calls:  # a Recorder or a framework watched its tools
        seen.observation.status = "observed" if all(call.is_tied for call in calls) else "in_part"
    has_masked_names = any(MASK in name for call in seen.calls for name in (call.tool, *call.programs))
    if has_masked_names and seen.observation.status == "observed":
        seen.observation.status = "in_part"
    return seen


def _by_hook(header: Fields, items: list[Fields], ledger_rows: int) -> Observation:
    own = [item for item in items if not item.get("may_be_of_another_run")]
    turns = [item for item in own if item.get("kind") == TURN]
    if not own and "session" not in header:
        return Observation()
    sessions = {str(item["session"]) for item in (header, *turns) if "session" in item}
    observation = Observation(
        status="observed",
        resumed=len(sessions) > 1 or any(turn.get("resumed") for turn in turns),
        interrupted=any("error_type" in turn for turn in turns),
    )
    has_gap = header.get("joined_late") or any(turn.get("missed_a_hook") for turn in turns)
    if not turns or own[-1] is not turns[-1]:
        observation.status = "cut_off"
    elif has_gap or not is_end_of_turn(turns[-1], ledger_rows):
        observation.status = "in_part"
    return observation


def _call_of(item: Fields) -> SeenCall:
    subject = item.get("subject")
    tool = subject.get("id") if isinstance(subject, dict) else subject
    programs, bookkeeping = (_texts(item.get(name)) for name in ("programs", "bookkeeping"))
    return SeenCall(
        str(tool or item.get("name") or "an unnamed tool"),
        str(item.get("tool_class", "")),
        [program for program in programs if program not in bookkeeping],
        str(item.get("call_outcome", "done")),
        not item.get("may_be_of_another_run"),
        re.sub(r"(?<=:\d\d)\.\d+", "", str(item.get("time", ""))),  # to the second
    )


def _texts(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []
