"""One session of a coding agent: its notes and its transcripts go in, and items come out into its runs."""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from skillspec_otel.agents import run_files
from skillspec_otel.agents.classes import SHELL_TOOLS
from skillspec_otel.agents.codex import tokens_of
from skillspec_otel.agents.events import Call, Ending, Event, ModelCall, Note
from skillspec_otel.agents.items import SKILL_LOAD, Draft, drafts_of_call, model_draft, skill_draft
from skillspec_otel.agents.known import AGENTS
from skillspec_otel.agents.notes import ENDS_OF_A_TURN, digest, runs_named_in
from skillspec_otel.agents.timeline import Timeline
from skillspec_otel.agents.transcripts import read_transcript
from skillspec_otel.agents.tying import run_worked_on_by, runs_begun_by
from skillspec_otel.conventions.boundary import Boundary, load_boundary
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.observed import HOOK, TURN, Owner
from skillspec_otel.model.records import LEDGER, Fields
from skillspec_otel.model.times import format_time
from skillspec_otel.project import load_settings

_MOST_CALLS_KEPT = 1000


class Session(Struct):
    """It is stored between hooks, in the user's private state."""

    agent: str
    id: str
    timeline: Timeline = field(default_factory=Timeline)
    owners: dict[str, Owner] = {}
    """By run: the branch and the commit when the session came to it."""
    calls: dict[str, Call] = {}
    """Those that are not yet drafts, by id."""
    drafted: set[str] = set()
    """The ids of this turn's other calls, which its transcript will tell of again."""
    drafts: dict[str, Draft] = {}
    recent_calls: list[Draft] = []
    """The last that were given to a run. Should the session go back to an earlier run, they may have served that."""
    unwritten: dict[str, list[Fields]] = {}
    """By run: items for one whose folder is away, as in `git stash`."""
    first_calls: dict[str, dict[str, str]] = {}
    """By run, and then by digest: the first item with that tool and those arguments."""
    transcripts: dict[str, int] = {}
    """How far each has been read."""
    runs_in_turn: set[str] = set()
    """Those that have had items since the turn last ended."""
    turn_number: int = 1
    is_in_turn: bool = False
    is_resumed: bool = False
    has_missed_a_hook: bool = False
    has_read_transcript: bool = False
    last_note_ms: int = 0

    def take(self, note: Note) -> None:
        event, is_main_agent = note.hook_event_name, not note.agent_id
        for path in filter(None, AGENTS[self.agent].transcripts_of(note)):
            self.transcripts.setdefault(path, 0)
        is_restart = event == "SessionStart" and note.source in ("startup", "resume")
        if self.is_in_turn and (is_restart or (event == "UserPromptSubmit" and is_main_agent)):
            self._end_turn(self.last_note_ms, "interrupted")
        if is_restart:
            self.is_resumed = note.source == "resume"
        elif event == "UserPromptSubmit" and is_main_agent:
            self.is_in_turn = True
            self.timeline.start_turn(note.at_ms)
            self.timeline.name(note.runs_named)
        elif event in ENDS_OF_A_TURN and is_main_agent:
            is_clean = event == "Stop" or not self.is_in_turn
            self._end_turn(note.at_ms, "" if is_clean else "interrupted")
        elif event == "SubagentStop" and not self.is_in_turn:
            self._end_turn(note.at_ms, "")
        else:
            self._take_work(note)
        self.last_note_ms = note.at_ms

    def write_what_is_settled(self) -> None:
        """In the middle of a turn. The very last call may wait, if its transcript has yet to give its exit code."""
        if not self.timeline.latest:
            return
        self._read_transcripts()
        for call in list(self.calls.values()):
            may_wait = call.end_ms == self.last_note_ms and self.agent == "codex" and call.tool in SHELL_TOOLS
            if call.outcome != "unknown" and not (
                may_wait and drafts_of_call(call)[0].details["tool_class"] == "bookkeeping"
            ):
                self._draft(call)
        self._write(is_end_of_turn=False)

    def _take_work(self, note: Note) -> None:
        event = note.hook_event_name
        if event in ("PreToolUse", "PostToolUse", "PostToolUseFailure"):
            self._take_call(note)
        elif event == "PostToolBatch":  # a call that ran has had a hook of its own by now
            for call_id in note.batch:
                if (call := self.calls.get(call_id)) and call.outcome == "unknown":
                    call.outcome = "denied"
        elif event == "UserPromptExpansion" and note.command_name:
            draft = skill_draft(f"skill-{note.at_ms}", note.at_ms, note.command_name, note.cwd)
            self.drafts |= {draft.id: draft} if draft.version else {}  # otherwise it is some other command
        elif event == "PostModelRequest" and note.model:
            call_id, has_failed = note.response_id or f"model-{note.at_ms}", note.status != "completed"
            self._take_event(ModelCall(call_id, note.at_ms, note.model, tokens_of(note.token_usage), has_failed))

    def _take_call(self, note: Note) -> None:
        is_start = note.hook_event_name == "PreToolUse"
        call_id = note.tool_use_id or f"call-{note.at_ms}"
        # If the hook before the call was missed, the call began some time after the last one that was not.
        start_ms = note.at_ms if is_start else self.last_note_ms or note.at_ms
        call = self.calls.get(call_id) or Call(
            call_id, start_ms, note.tool_name, note.arguments, note.cwd, note.agent_id
        )
        self.calls[call_id] = call
        self.is_in_turn |= not note.agent_id
        if is_start:
            return
        call.end_ms, call.arguments = note.at_ms, note.arguments  # another hook may have changed them
        if call.outcome != "failed":
            call.outcome = "failed" if note.is_error or note.hook_event_name == "PostToolUseFailure" else "done"
        command = call.arguments.command if call.tool in SHELL_TOOLS else ""
        self.timeline.name(runs_named_in([command, call.arguments.file_path]))
        if "skillspec" in command or (command and note.runs_named):
            if run := run_worked_on_by(call, note.cwd):
                self.timeline.work_on(call.start_ms, run)
            self.timeline.begin(call.start_ms, runs_begun_by(call, note.runs_named, note.cwd))

    def _read_transcripts(self) -> bool:
        """Returns whether all that they hold has been read."""
        is_all = True
        for path, offset in self.transcripts.items():
            with suppress(OSError):
                read = read_transcript(AGENTS[self.agent], path, offset)
                self.transcripts[path], is_all = read.offset, is_all and read.is_all
                self.has_read_transcript |= bool(read.events)
                for event in read.events:
                    self._take_event(event)
        return is_all

    def _take_event(self, event: Event) -> None:
        if isinstance(event, ModelCall):
            self.drafts[event.id] = model_draft(event)
        elif isinstance(event, Call):
            if event.id not in self.drafted:
                self.calls.setdefault(event.id, event)
        elif call := self._call_ended_by(event):
            call.end_ms = call.end_ms or event.at_ms
            call.outcome = event.outcome if call.outcome != "failed" else "failed"

    def _call_ended_by(self, ending: Ending) -> Call | None:
        if ending.id:
            return self.calls.get(ending.id)
        begun = [call for call in self.calls.values() if call.start_ms <= ending.at_ms and call.tool in SHELL_TOOLS]
        last = max(begun, key=lambda call: call.start_ms, default=None)
        return last if last and last.outcome == "unknown" else None

    def _draft(self, call: Call) -> None:
        self.drafted.add(self.calls.pop(call.id).id)
        if self.timeline.periods or call.start_ms >= self.timeline.turn_start_ms:
            self.drafts |= {draft.id: draft for draft in drafts_of_call(call)}

    def _end_turn(self, at_ms: int, error_type: str) -> None:
        timeline = self.timeline
        if timeline.periods:
            is_all_read = self._read_transcripts()
            for call in list(self.calls.values()):
                self._draft(call)
            in_doubt = {run for period in timeline.periods if len(period.runs) > 1 for run in period.runs}
            timeline.rule_out({run for run in in_doubt if run_files.session_of(run) not in (None, self.id)})
            self.runs_in_turn.update(timeline.latest if self.is_in_turn else ())
            self._write(is_end_of_turn=True)
            for run in sorted(self.runs_in_turn) if is_all_read else ():
                self._add(run, [self._turn_item(run, at_ms, error_type)])
            timeline.is_latest_finished = bool(timeline.latest) and all(
                map(run_files.has_final_response, timeline.latest)
            )
            self.runs_in_turn = set() if is_all_read else self.runs_in_turn
        else:
            self._skip_transcripts()
        self.calls, self.drafts, self.drafted = {}, {}, set()
        self.first_calls = {run: calls for run, calls in self.first_calls.items() if run in timeline.latest}
        self.turn_number += 1
        self.is_in_turn = self.has_missed_a_hook = False

    def _skip_transcripts(self) -> None:
        for path in self.transcripts:
            with suppress(OSError, ValueError):
                self.transcripts[path] = os.path.getsize(path)

    def _write(self, *, is_end_of_turn: bool) -> None:
        """Until the turn ends, a draft with no run or with several may yet get just one."""
        by_run: dict[str, list[tuple[Draft, bool]]] = defaultdict(list)
        for draft in sorted(self.drafts.values(), key=lambda draft: draft.at_ms):
            runs = self.timeline.runs_at(draft.at_ms)
            if not runs and draft.kind == SKILL_LOAD:
                runs = self.timeline.next_runs_in_turn(draft.at_ms)
            if len(runs) == 1 or is_end_of_turn:
                del self.drafts[draft.id]
                for run in runs:
                    by_run[run].append((draft, len(runs) == 1))
                if runs and draft.details.get("tool_class") not in (None, "bookkeeping"):
                    self.recent_calls.append(draft)
        del self.recent_calls[:-_MOST_CALLS_KEPT]
        for draft in self.recent_calls if is_end_of_turn else ():
            for run in self.timeline.runs_left_at(draft.at_ms).intersection(self.runs_in_turn | by_run.keys()):
                by_run[run].append((draft, False))
        for run in self.timeline.all_runs:
            if run in by_run or run in self.unwritten or (run not in self.owners and self._is_certain(run)):
                boundary = _boundary_for(run)
                self._add(run, [self._item(run, draft, boundary, is_tied=is_tied) for draft, is_tied in by_run[run]])
                self.runs_in_turn.add(run)

    def _item(self, run: str, draft: Draft, boundary: Boundary, *, is_tied: bool) -> Fields:
        item_id = self._own_id(draft.id)
        item = draft.as_item(item_id, self._own_id(f"turn-{self.turn_number}"), boundary)
        if (
            draft.digest
            and (first := self.first_calls.setdefault(run, {}).setdefault(draft.digest, item_id)) != item_id
        ):
            item["same_arguments_as"] = first
        return item if is_tied else item | {"may_be_of_another_run": True}

    def _turn_item(self, run: str, at_ms: int, error_type: str) -> Fields:
        item = {"item_id": self._own_id(f"turn-{self.turn_number}"), "kind": TURN, "time": format_time(at_ms * 10**6)}
        if not self._is_certain(run):
            return item | {"may_be_of_another_run": True}
        flags = {"resumed": self.is_resumed, "error_type": error_type, "no_transcript": not self.has_read_transcript}
        flags["missed_a_hook"] = self.has_missed_a_hook
        rows = {"ledger_rows": len(run_files.records_of(run, LEDGER))}
        return item | self._owner_fields(run) | {name: value for name, value in flags.items() if value} | rows

    def _add(self, run: str, items: list[Fields]) -> None:
        items = self.unwritten.pop(run, []) + items
        if not run_files.is_there(run):
            self.has_missed_a_hook |= len(items) > _MOST_CALLS_KEPT
            self.unwritten[run] = items[-_MOST_CALLS_KEPT:]
        elif run_files.is_agents_own(run):
            boundary = {"scope_boundary": boundary_id} if (boundary_id := _boundary_for(run).id) else {}
            header: Fields = {"schema_version": "2", **boundary, "observed_by": HOOK}
            header |= {} if run in self.timeline.begun else {"joined_late": True}
            run_files.add_items(run, header | self._owner_fields(run), items)

    def _owner_fields(self, run: str) -> Fields:
        if not self._is_certain(run):
            return {"agent": self.agent}
        if run not in self.owners:
            self.owners[run] = run_files.owner_now(self.agent, self.id, run)
        fields: Fields = msgspec.to_builtins(self.owners[run])
        return fields

    def _is_certain(self, run: str) -> bool:
        return any(period.runs == [run] for period in self.timeline.periods)

    def _own_id(self, name: str) -> str:
        """Several sessions can work on one run."""
        return f"{digest(self.id)[:6]}-{name}"


def _boundary_for(run: str) -> Boundary:
    """A broken one must not cost what was seen. Its items then have no labels, and `doctor` says why."""
    with suppress(InputError):
        if path := load_settings(run).boundary:
            return load_boundary(path)
    return Boundary()
