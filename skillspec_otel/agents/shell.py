"""Parses a shell script into the commands that it runs, wherever in it they stand."""

import re
import shlex
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Language, Node, Parser

from skillspec_otel.model.observed import UNKNOWN_PROGRAM

# Programs that run the rest of their words as a command, and those of their options that take a value.
_WRAPPERS = {
    **dict.fromkeys(["builtin", "command", "exec", "nohup", "time", "stdbuf", "setsid"], ()),
    "env": ("-u", "-C"),
    "nice": ("-n",),
    "timeout": ("-s", "-k"),
}
# The same, for those that count as a program themselves.
_RUNNERS = {
    **dict.fromkeys(["uvx", "bunx", "pipx run", "poetry run", "pnpm exec", "bundle exec", "rote exec"], ()),
    "npx": ("-p", "--package"),
    "sudo": ("-u", "-g", "-p", "-h", "-C", "-D", "-R", "-T", "-U", "-r", "-t", "--user", "--group", "--prompt"),
    "uv run": ("--with", "--project", "--python", "--directory", "--env-file"),
    "watch": ("-n",),
    "xargs": ("-I", "-n", "-P", "-d", "-L", "-a", "-E"),
}
_SHELLS = ("sh", "bash", "zsh", "dash")
_DEEPEST_SCRIPT = 5
_MOST_SCRIPT_BYTES = 2**20


class Command(Struct):
    words: list[str]
    """Without their quotes. A variable that the script itself has set is filled in."""
    outputs: list[str] = []
    """The files that it is redirected into."""
    is_piped_into: bool = False
    here_document: str = ""
    is_run_by_rote: bool = False

    @property
    def program(self) -> str:
        """Never more than a plain name, since a word in that place can be anything, a secret too."""
        name = re.split(r"[/\\]", self.words[0])[-1].removesuffix(".exe")
        return name if re.fullmatch(r"[\w.+\[:-]{1,40}", name) else UNKNOWN_PROGRAM

    def option(self, name: str) -> str | None:
        for word, next_word in zip(self.words, [*self.words[1:], None], strict=True):
            if word == name or word.startswith(f"{name}="):
                return next_word if word == name else word.partition("=")[2]
        return None


def commands_in(script: str, depth: int = 0) -> list[Command]:
    text = script.encode(errors="replace")
    if depth > _DEEPEST_SCRIPT or len(text) > _MOST_SCRIPT_BYTES:
        return [Command([UNKNOWN_PROGRAM])]
    commands, variables = [], dict[str, str]()
    waiting = [_parser().parse(text).root_node]
    while waiting:
        node = waiting.pop()
        waiting += reversed(node.named_children)
        if node.type == "variable_assignment":
            name, _, value = _word(node, variables).partition("=")
            variables[name] = value
        elif node.type == "for_statement" and len(values := node.children_by_field_name("value")) == 1:
            variables[_word(node.named_children[0], {})] = _word(values[0], variables)
        elif node.type == "command" and (name_node := node.child_by_field_name("name")):
            words = [_word(each, variables) for each in (name_node, *node.children_by_field_name("argument"))]
            command = Command(words, [_word(target, variables) for target in _outputs_of(node)], _is_piped_into(node))
            command.here_document = _here_document_of(node)
            commands += _unwrapped(command, depth)
    return commands


def _unwrapped(command: Command, depth: int) -> list[Command]:
    """What `timeout 5 curl` or `bash -c '...'` really runs."""
    only_looks_up = command.words[:2] in (["command", "-v"], ["command", "-V"])
    while (
        not only_looks_up
        and command.program in _WRAPPERS
        and (words := _after_options(command.words[1:], _WRAPPERS[command.program]))
    ):
        command = replace(command, words=words)
    if (script := _script_of(command)) is not None:
        return commands_in(script, depth + 1)
    if depth > _DEEPEST_SCRIPT or not (words := _run_by(command)):
        return [command]
    inner = _unwrapped(Command(words), depth + 1)
    return [command, *(replace(each, is_run_by_rote=True) if command.program == "rote" else each for each in inner)]


def _script_of(command: Command) -> str | None:
    if command.program == "eval":
        return " ".join(command.words[1:])
    if command.program not in _SHELLS:
        return None
    given = (script for option, script in pairwise(command.words) if re.fullmatch("-[a-z]*c", option))
    return next(given, command.here_document or (UNKNOWN_PROGRAM if command.is_piped_into else None))


def _run_by(command: Command) -> list[str]:
    program, words = command.program, command.words
    if program == "find":
        return next((words[index + 1 :] for index, word in enumerate(words) if word in ("-exec", "-execdir")), [])
    if program == "flock":
        return _after_options(words[1:], ("-w", "-E"))[1:]  # less the file that it locks
    if program == "rote" and "--" in words:
        return words[words.index("--") + 1 :]
    runner = next((name for name in (" ".join([program, *words[1:2]]), program) if name in _RUNNERS), "")
    return _after_options(words[len(runner.split()) :], _RUNNERS[runner]) if runner else []


def _here_document_of(command: Node) -> str:
    redirects = command.parent.children_by_field_name("redirect") if command.parent else []
    bodies = (part for redirect in redirects for part in redirect.children if part.type == "heredoc_body")
    return "".join((body.text or b"").decode(errors="replace") for body in bodies)


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _word(node: Node, variables: dict[str, str]) -> str:
    text = (node.text or b"").decode(errors="replace")
    try:
        word = " ".join(shlex.split(text)) if re.search(r"""["'\\]""", text) else text
    except ValueError:
        word = text
    return re.sub(r"\$\{?(\w+)\}?", lambda found: variables.get(found[1], found[0])[:4096], word)


def _outputs_of(command: Node) -> Iterator[Node]:
    redirects = command.children_by_field_name("redirect")
    # The parser puts the redirects of `a && b > file` on the whole list, and those of `{ a; b; } > file` on the group.
    node = command
    while (parent := node.parent) and (parent.type not in ("list", "pipeline") or not node.next_named_sibling):
        if parent.type == "command_substitution":
            break
        if parent.type == "redirected_statement" and node == parent.child_by_field_name("body"):
            redirects += parent.children_by_field_name("redirect")
        node = parent
    for redirect in redirects:
        for each in redirect, *redirect.children_by_field_name("redirect"):  # a here-document holds those after it
            target = each.child_by_field_name("destination")
            if target and target.type != "number" and any(">" in child.type for child in each.children):
                yield target


def _is_piped_into(node: Node) -> bool:
    if node.parent and node.parent.type == "redirected_statement":
        node = node.parent
    return node.prev_sibling is not None and node.prev_sibling.type in ("|", "|&")


def _after_options(words: list[str], with_a_value: tuple[str, ...]) -> list[str]:
    while words and re.match(r"-|\w+=|[\d.]+[smh]?$", words[0]):
        words = words[2 if words[0] in with_a_value else 1 :]
    return words
