"""Which runs a shell call began, or went on with. Other agents may be making runs in that folder just then."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from skillspec_otel.agents.events import Call
from skillspec_otel.agents.notes import runs_named_in
from skillspec_otel.agents.run_files import is_there
from skillspec_otel.agents.shell import Command, commands_in
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION
from skillspec_otel.runs.find import DEFAULT_FOLDER, Location
from skillspec_otel.runs.loader import load_run
from skillspec_otel.wire.replayable import tasks_in

_RUN_ID = re.compile(r"run-(\d{13})-\d+")


class Tie(NamedTuple):
    runs: list[str]
    """Oldest first."""
    is_certain: bool = True
    """If not, the call began only some of them."""


def runs_begun_by(call: Call, printed: list[str], cwd_after: str) -> Tie:
    """A run's id holds the millisecond at which it was made, and that must lie within the call.

    That alone is not enough if agents work side by side, so the ids that the call printed, and its task, come first.
    """
    commands = commands_in(call.arguments.command)
    starts = [command for command in commands if command.program == "skillspec" and command.option("--input")]
    bases = _working_folders(commands, call.cwd, cwd_after)
    folders = [os.path.dirname(path) for path in printed if os.path.dirname(path)]
    folders += [folder for start in starts if (folder := start.option("--trace-dir"))]
    made = [
        run
        for run in _runs_in([*folders, DEFAULT_FOLDER], bases)
        if call.start_ms <= _made_at_ms(run) <= (call.end_ms or 0)
    ]
    printed_ids = {os.path.basename(path) for path in printed}
    named = [run for run in made if os.path.basename(run) in printed_ids]
    if not starts:  # a script of the project's may have run skillspec, but `ls` shows other agents' runs too
        with_their_folder = {os.path.basename(path) for path in printed if os.path.dirname(path)}
        announced = [run for run in named if os.path.basename(run) in with_their_folder]
        only_looks = all(command.program in ("ls", "find", "cat", "git", "tree", "rg", "grep") for command in commands)
        return Tie([] if only_looks or len(announced) > 1 else announced)
    tasks = {start.option("--input") or "" for start in starts}
    with_the_task = [run for run in named or made if _task_of(run) in tasks]
    is_task_unknown = any(re.search(r"[$`]", task) for task in tasks)
    runs = with_the_task or named or (made if is_task_unknown else [])
    return Tie(runs, is_certain=len(runs) <= len(starts))


def run_worked_on_by(call: Call, cwd_after: str) -> str | None:
    """The run that `skillspec progress` records in, or that `--resume` takes up."""
    commands = commands_in(call.arguments.command)
    bases = _working_folders(commands, call.cwd, cwd_after)
    for command in reversed(commands):
        records = command.words[1:2] == ["progress"] and command.words[2:3] != ["show"]
        if command.program == "skillspec" and (records or command.option("--resume")):
            for path in (path for word in command.words for path in runs_named_in(word)):
                if run := next(filter(is_there, (_resolved(path, base) for base in bases)), None):
                    return run
    return None


def _working_folders(commands: list[Command], before: str, after: str) -> list[str]:
    """Every folder that a relative path in the script may start from."""
    folders = [after, before or after]
    for command in commands:
        if command.program in ("cd", "pushd") and len(command.words) > 1:
            folders.append(_resolved(command.words[-1], folders[-1]))
    return list(dict.fromkeys(folders))


def _runs_in(folders: list[str], bases: list[str]) -> list[str]:
    runs = []
    for folder in {_resolved(folder, base) for folder in folders for base in bases}:
        with suppress(OSError, ValueError):
            runs += [os.path.join(folder, name) for name in os.listdir(folder) if _RUN_ID.fullmatch(name)]
    return sorted(runs, key=os.path.basename)


def _resolved(path: str, base: str) -> str:
    return os.path.realpath(os.path.join(base, os.path.expanduser(path.replace("\0", ""))))


def _made_at_ms(run: str) -> int:
    return int(os.path.basename(run).split("-")[1])


def _task_of(run: str) -> str | None:
    with suppress(InputError):
        return next(iter(tasks_in(load_run(Location(run)).records.get(DECISION, []))), None)
    return None
