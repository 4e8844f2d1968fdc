"""One session of a coding agent: its notes and its transcripts go in, and drafts of items come out."""

import os
from contextlib import suppress

from msgspec import Struct

from skillspec_otel.agents import run_files
from skillspec_otel.agents.classes import SHELL_TOOLS, classify
from skillspec_otel.agents.codex import tokens_of
from skillspec_otel.agents.events import Call, Ending, Event, ModelCall, Note
from skillspec_otel.agents.items import drafts_of_call, model_draft, skill_draft
from skillspec_otel.agents.known import AGENTS
from skillspec_otel.agents.notes import ENDS_OF_A_TURN, runs_named_in
from skillspec_otel.agents.run_writer import RunWriter
from skillspec_otel.agents.timeline import Timeline
from skillspec_otel.agents.transcripts import read_transcript
from skillspec_otel.agents.tying import run_worked_on_by, runs_begun_by


class Session(Struct):
    """It is stored between hooks, in the user's private state."""

    writer: RunWriter
    calls: dict[str, Call] = {}
    """Those that are not yet drafts, by id."""
    drafted: set[str] = set()
    """The ids of this turn's other calls, which its transcript will tell of again."""
    transcripts: dict[str, int] = {}
    """How far each has been read."""
    is_in_turn: bool = False
    is_resumed: bool = False
    has_read_transcript: bool = False
    last_note_ms: int = 0

    @property
    def timeline(self) -> Timeline:
        return self.writer.timeline

    def take(self, note: Note) -> None:
        event, is_main_agent = note.hook_event_name, not note.agent_id
        for path in filter(None, AGENTS[self.writer.agent].transcripts_of(note)):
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
        """In the middle of a turn."""
        if not self.timeline.latest:
            return
        self._read_transcripts()
        for call in list(self.calls.values()):
            if call.outcome != "unknown" and not self._awaits_exit_code(call):
                self._draft(call)
        self.writer.write_drafts(is_end_of_turn=False)

    def _awaits_exit_code(self, call: Call) -> bool:
        """Only Codex's transcript has it, and only after the hook. Nothing but bookkeeping can afford to wait."""
        is_last_command = call.end_ms == self.last_note_ms and call.tool in SHELL_TOOLS
        return (
            self.writer.agent == "codex"
            and is_last_command
            and classify(call.tool, call.arguments).tool_class == "bookkeeping"
        )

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
            self.writer.drafts |= {draft.id: draft} if draft.version else {}  # otherwise it is some other command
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
                read = read_transcript(AGENTS[self.writer.agent], path, offset)
                self.transcripts[path], is_all = read.offset, is_all and read.is_all
                self.has_read_transcript |= bool(read.events)
                for event in read.events:
                    self._take_event(event)
        return is_all

    def _take_event(self, event: Event) -> None:
        if isinstance(event, ModelCall):
            self.writer.drafts[event.id] = model_draft(event)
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
            self.writer.drafts |= {draft.id: draft for draft in drafts_of_call(call)}

    def _end_turn(self, at_ms: int, error_type: str) -> None:
        if self.timeline.periods:
            self._write_whole_turn(at_ms, error_type)
        else:
            self._skip_transcripts()
        self.writer.start_next_turn()
        self.calls, self.drafted, self.is_in_turn = {}, set(), False

    def _write_whole_turn(self, at_ms: int, error_type: str) -> None:
        timeline, writer = self.timeline, self.writer
        is_all_read = self._read_transcripts()
        for call in list(self.calls.values()):
            self._draft(call)
        in_doubt = {run for period in timeline.periods if len(period.runs) > 1 for run in period.runs}
        timeline.rule_out({run for run in in_doubt if run_files.session_of(run) not in (None, writer.session_id)})
        writer.runs_in_turn.update(timeline.latest if self.is_in_turn else ())
        writer.write_drafts(is_end_of_turn=True)
        if is_all_read:
            flags = {
                "resumed": self.is_resumed,
                "error_type": error_type,
                "no_transcript": not self.has_read_transcript,
            }
            writer.write_end_of_turn(at_ms, flags)
        timeline.is_latest_finished = bool(timeline.latest) and all(map(run_files.has_final_response, timeline.latest))

    def _skip_transcripts(self) -> None:
        for path in self.transcripts:
            with suppress(OSError, ValueError):
                self.transcripts[path] = os.path.getsize(path)
