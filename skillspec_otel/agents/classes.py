"""Which class a tool call is of, and which programs it ran. Bookkeeping for SkillSpec is no use of the shell."""

import posixpath
import re
from itertools import takewhile

from msgspec import Struct

from skillspec_otel.agents.events import Arguments
from skillspec_otel.agents.shell import Command, commands_in
from skillspec_otel.model.observed import ToolClass

SHELL_TOOLS = ("Bash", "PowerShell", "Monitor")
SEARCH_TOOLS = ("WebSearch", "webrun", "web_search")

_MCP_RESOURCE_TOOLS = ("ReadMcpResourceTool", "read_mcp_resource")
_OWN_PROGRAMS = ("skillspec", "skillspec-otel")
_SKILL_FILE = re.compile(r"(?:^|[/\\])([^/\\]+)[/\\]SKILL\.md$")
_OF_THE_SKILL = re.compile(
    r"SKILL\.md$|\.spec\.ya?ml$|\.(?:claude|agents|codex)[/\\]skills\b|\bskills(?:[/\\][^/\\.]+)?$"
)
_OF_A_RUN = re.compile(r"\.skillspec\b|run-\d{13}-\d+|(?:execution|final-proof)\.jsonl$")
_NO_FILE = re.compile(r"/dev/(?:null|stderr|stdout)$|-$")
# These do nothing by themselves, so beside other commands they do not count.
_HELPERS = (
    "cd",
    "pushd",
    "popd",
    "pwd",
    "echo",
    "printf",
    "true",
    "false",
    ":",
    "set",
    "test",
    "[",
    "date",
    "exit",
    "which",
    "command",
    "type",
)
_READERS = (
    "cat",
    "head",
    "tail",
    "nl",
    "wc",
    "ls",
    "cut",
    "sort",
    "uniq",
    "tr",
    "tee",
    "mkdir",
    "basename",
    "dirname",
    "find",
)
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
    if tool.startswith("mcp__") or tool in _MCP_RESOURCE_TOOLS:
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
    given_to_skillspec = {word for command in commands if command.program in _OWN_PROGRAMS for word in command.words}
    for command in commands:
        if own_class := _class_of(command, given_to_skillspec):
            classes.add(own_class)
        if own_class in ("rote", "direct_shell"):
            counted[command.program] = None
        if command.program in (*_READERS, *_READERS_WITH_A_SCRIPT) and command.program not in ("ls", "find"):
            skills |= _skills_among(command.words[1:])
    programs = list(dict.fromkeys(command.program for command in commands))
    if not classes:  # it only looks whether something is there
        is_own = any(_is_own_file(word) or word in _OWN_PROGRAMS for command in commands for word in command.words)
        return Classified("bookkeeping" if is_own else "direct_shell", programs)
    gravest = next(each for each in _GRAVEST_FIRST if each in classes)
    return Classified(gravest, programs, [program for program in programs if program not in counted], skills)


_GRAVEST_FIRST: tuple[ToolClass, ...] = ("direct_shell", "rote", "bookkeeping")


def _class_of(command: Command, given_to_skillspec: set[str]) -> ToolClass | None:
    """None if it only helps another command along."""
    if command.program in _OWN_PROGRAMS:
        return "bookkeeping"
    if command.program == "rote" or command.is_run_by_rote:
        return "rote"
    if command.is_piped_into and command.words[1:] == ["-m", "json.tool"]:
        return None
    if command.program in ("sed", "find") and any(
        re.match("-i$|-i\\.|--in-place|-delete", word) for word in command.words
    ):
        return "direct_shell"
    if command.program not in (*_HELPERS, *_READERS, *_READERS_WITH_A_SCRIPT):
        return "direct_shell"
    outputs = [path for path in command.outputs if not _NO_FILE.match(path)]
    if outputs:  # whatever it reads, it may put into the run
        return (
            "bookkeeping"
            if all(_OF_A_RUN.search(path) or path in given_to_skillspec for path in outputs)
            else "direct_shell"
        )
    files = _files_of(command)
    if not all(map(_is_own_file, files)):
        return "direct_shell"
    is_recursive = command.program == "grep" and any(re.match("-[a-z]*[rR]", word) for word in command.words)
    searches_the_folder = not files and (
        is_recursive or (command.program in ("ls", "rg", "find") and not command.is_piped_into)
    )
    return "direct_shell" if searches_the_folder else "bookkeeping" if files else None


def _files_of(command: Command) -> list[str]:
    if command.program in _HELPERS or command.program in ("tr", "cut"):
        return []
    if command.program == "find":
        return list(takewhile(lambda word: not word.startswith("-"), command.words[1:]))
    words = [word for word in command.words[1:] if not re.match(r"-|[+\d]+$", word)]
    return words[1:] if command.program in _READERS_WITH_A_SCRIPT else words


def _is_own_file(path: str) -> bool:
    path = "" if path.startswith("!") else posixpath.normpath(path)  # `rg --glob` leaves out what follows a !
    return bool(_OF_THE_SKILL.search(path) or _OF_A_RUN.search(path))


def _skills_among(paths: list[str]) -> dict[str, str]:
    return {found[1]: path for path in paths if (found := _SKILL_FILE.search(path))}
