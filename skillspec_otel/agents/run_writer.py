"""Gives a session's drafts to the runs that its timeline names, and writes them there as items."""

from collections import defaultdict
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from skillspec_otel.agents import run_files
from skillspec_otel.agents.items import Draft
from skillspec_otel.agents.notes import digest
from skillspec_otel.agents.timeline import Timeline
from skillspec_otel.conventions.boundary import Boundary, load_boundary
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.kinds import SKILL, TURN
from skillspec_otel.model.observed import HOOK, Owner
from skillspec_otel.model.records import LEDGER, Fields
from skillspec_otel.model.times import format_time
from skillspec_otel.project import load_settings

_MOST_KEPT = 1000
_UNTIED = {"may_be_of_another_run": True}


class RunWriter(Struct):
    agent: str
    session_id: str
    timeline: Timeline = field(default_factory=Timeline)
    drafts: dict[str, Draft] = {}
    turn_number: int = 1
    runs_in_turn: set[str] = set()
    """Those that have had items since the turn last ended."""
    has_missed_a_hook: bool = False
    owners: dict[str, Owner] = {}
    """By run: the branch and the commit when the session came to it."""
    first_calls: dict[str, dict[str, str]] = {}
    """By run, and then by digest: the first item with that tool and those arguments."""
    recent_calls: list[Draft] = []
    """The last that were given to a run. Should the session go back to an earlier run, they may have served that."""
    unwritten: dict[str, list[Fields]] = {}
    """By run: items for one whose folder is away, as in `git stash`."""

    def write_drafts(self, *, is_end_of_turn: bool) -> None:
        """Until the turn ends, a draft with no run or with several may yet get just one."""
        by_run: dict[str, list[tuple[Draft, bool]]] = defaultdict(list)
        for draft in sorted(self.drafts.values(), key=lambda draft: draft.at_ms):
            runs = self.timeline.runs_at(draft.at_ms)
            if not runs and draft.kind == SKILL:
                runs = self.timeline.next_runs_in_turn(draft.at_ms)
            if len(runs) == 1 or is_end_of_turn:
                del self.drafts[draft.id]
                for run in runs:
                    by_run[run].append((draft, len(runs) == 1))
                if runs and draft.details.get("tool_class") not in (None, "bookkeeping"):
                    self.recent_calls.append(draft)
        del self.recent_calls[:-_MOST_KEPT]
        for draft in self.recent_calls if is_end_of_turn else ():
            for run in self.timeline.runs_left_at(draft.at_ms).intersection(self.runs_in_turn | by_run.keys()):
                by_run[run].append((draft, False))
        for run in self.timeline.all_runs:
            if run in by_run or run in self.unwritten or (run not in self.owners and self.timeline.is_certain(run)):
                boundary = _boundary_for(run)
                self._add(run, [self._item(run, draft, boundary, is_tied=is_tied) for draft, is_tied in by_run[run]])
                self.runs_in_turn.add(run)

    def write_end_of_turn(self, at_ms: int, flags: Fields) -> None:
        """Only the `flags` that are set are written."""
        item = {"item_id": self._turn_id, "kind": TURN, "time": format_time(at_ms * 10**6)}
        flags = {name: value for name, value in (flags | {"missed_a_hook": self.has_missed_a_hook}).items() if value}
        for run in sorted(self.runs_in_turn):
            own = self._owner_fields(run) | flags | {"ledger_rows": len(run_files.records_of(run, LEDGER))}
            self._add(run, [item | (own if self.timeline.is_certain(run) else _UNTIED)])
        self.runs_in_turn, self.has_missed_a_hook = set(), False

    def start_next_turn(self) -> None:
        self.drafts, self.turn_number = {}, self.turn_number + 1
        self.first_calls = {run: calls for run, calls in self.first_calls.items() if run in self.timeline.latest}

    def _item(self, run: str, draft: Draft, boundary: Boundary, *, is_tied: bool) -> Fields:
        item_id = self._own_id(draft.id)
        item = draft.as_item(item_id, self._turn_id, boundary)
        first = self.first_calls.setdefault(run, {}).setdefault(draft.digest, item_id) if draft.digest else item_id
        return item | ({} if first == item_id else {"same_arguments_as": first}) | ({} if is_tied else _UNTIED)

    def _add(self, run: str, items: list[Fields]) -> None:
        items = self.unwritten.pop(run, []) + items
        if not run_files.is_there(run):
            self.has_missed_a_hook |= len(items) > _MOST_KEPT
            self.unwritten[run] = items[-_MOST_KEPT:]
        elif run_files.is_agents_own(run):
            boundary = {"scope_boundary": boundary_id} if (boundary_id := _boundary_for(run).id) else {}
            header: Fields = {"schema_version": "2", **boundary, "observed_by": HOOK}
            header |= {} if run in self.timeline.begun else {"joined_late": True}
            run_files.add_items(run, header | self._owner_fields(run), items)

    def _owner_fields(self, run: str) -> Fields:
        if not self.timeline.is_certain(run):
            return {"agent": self.agent}
        if run not in self.owners:
            self.owners[run] = run_files.owner_now(self.agent, self.session_id, run)
        fields: Fields = msgspec.to_builtins(self.owners[run])
        return fields

    @property
    def _turn_id(self) -> str:
        return self._own_id(f"turn-{self.turn_number}")

    def _own_id(self, name: str) -> str:
        """Several sessions can work on one run."""
        return f"{digest(self.session_id)[:6]}-{name}"


def _boundary_for(run: str) -> Boundary:
    """A broken one must not cost what was seen. Its items then have no labels, and `doctor` says why."""
    with suppress(InputError):
        if path := load_settings(run).boundary:
            return load_boundary(path)
    return Boundary()
