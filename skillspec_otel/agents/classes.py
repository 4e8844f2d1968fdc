"""Which class a tool call is of, and which programs it ran. Bookkeeping for SkillSpec is no use of the shell."""

from __future__ import annotations

import re

from msgspec import Struct

from skillspec_otel.agents.events import Arguments
from skillspec_otel.agents.shell import Command, commands_in, unwrapped
from skillspec_otel.model.observed import ToolClass

SHELL_TOOLS = ("Bash", "PowerShell", "Monitor")
SEARCH_TOOLS = ("WebSearch", "webrun", "web_search")

_OWN_PROGRAMS = ("skillspec", "skillspec-otel")
_SKILL_FILE = re.compile(r"(?:^|[/\\])([^/\\]+)[/\\]SKILL\.md$")
_OF_THE_SKILL = re.compile(r"SKILL\.md$|\.spec\.ya?ml$|\.(?:claude|agents|codex)[/\\]skills\b")
_OF_A_RUN = re.compile(r"\.skillspec\b|run-\d{13}-\d+|(?:execution|final-proof)\.jsonl$")
_NO_FILE = re.compile(r"/dev/(?:null|stderr|stdout)$|-$")
# These do nothing by themselves, so beside other commands they do not count.
_HELPERS = ("cd", "pushd", "popd", "pwd", "echo", "printf", "true", "false", ":", "set", "test", "[", "date", "exit")
_READERS = ("cat", "head", "tail", "nl", "wc", "ls", "cut", "sort", "uniq", "tr", "tee", "mkdir", "basename", "dirname")
_READERS_WITH_A_SCRIPT = ("sed", "grep", "rg", "jq")


class Classified(Struct):
    tool_class: ToolClass
    programs: list[str] = []
    bookkeeping: list[str] = []
    """Those of the programs that ran only for bookkeeping."""
    skills_read: dict[str, str] = {}
    """The path of each `SKILL.md` that it read, by the skill's name."""


def classify(tool: str, arguments: Arguments) -> Classified:
    if tool in SEARCH_TOOLS:
        return Classified("search")
    if tool.startswith("mcp__"):
        return Classified("rote" if tool.startswith("mcp__rote__") else "mcp")
    if tool in SHELL_TOOLS:
        return _classify_script(commands_in(arguments.command))
    is_bookkeeping = tool == "Skill" or _is_own_file(arguments.file_path)
    skills = _skills_among([arguments.file_path]) if tool == "Read" else {}
    return Classified("bookkeeping" if is_bookkeeping else "other", skills_read=skills)


def _classify_script(commands: list[Command]) -> Classified:
    counted: dict[str, None] = {}
    classes: set[ToolClass] = set()
    skills: dict[str, str] = {}
    for command in commands:
        if own_class := _class_of(command):
            classes.add(own_class)
        if own_class in ("rote", "direct_shell"):
            counted |= dict.fromkeys(each.program for each in (command, *_run_by_rote(command)))
        if command.program in (*_READERS, *_READERS_WITH_A_SCRIPT) and command.program != "ls":
            skills |= _skills_among(command.words[1:])
    programs = list(dict.fromkeys(command.program for command in commands) | counted)
    if not classes:
        return Classified("direct_shell", programs)
    gravest = next(each for each in _GRAVEST_FIRST if each in classes)
    return Classified(gravest, programs, [program for program in programs if program not in counted], skills)


_GRAVEST_FIRST: tuple[ToolClass, ...] = ("direct_shell", "rote", "bookkeeping")


def _class_of(command: Command) -> ToolClass | None:
    """None if it only helps another command along."""
    if command.program in _OWN_PROGRAMS:
        return "bookkeeping"
    if command.program == "rote":
        return "rote"
    if command.program not in (*_HELPERS, *_READERS, *_READERS_WITH_A_SCRIPT):
        return "direct_shell"
    outputs = [path for path in command.outputs if not _NO_FILE.match(path)]
    if outputs:  # whatever it reads, it may put into the run
        return "bookkeeping" if all(map(_OF_A_RUN.search, outputs)) else "direct_shell"
    files = _files_of(command)
    if not all(map(_is_own_file, files)):
        return "direct_shell"
    searches_the_folder = command.program in ("ls", "rg") and not files and not command.is_piped_into
    return "direct_shell" if searches_the_folder else "bookkeeping" if files else None


def _files_of(command: Command) -> list[str]:
    if command.program in _HELPERS or command.program in ("tr", "cut"):
        return []
    words = [word for word in command.words[1:] if not re.match(r"-|[+\d]+$", word)]
    return words[1:] if command.program in _READERS_WITH_A_SCRIPT else words


def _is_own_file(path: str) -> bool:
    return bool(_OF_THE_SKILL.search(path) or _OF_A_RUN.search(path))


def _run_by_rote(command: Command) -> list[Command]:
    if command.program != "rote" or "--" not in command.words[:-1]:
        return []
    return unwrapped(Command(command.words[command.words.index("--") + 1 :]))


def _skills_among(paths: list[str]) -> dict[str, str]:
    return {found[1]: path for path in paths if (found := _SKILL_FILE.search(path))}
