"""Parses a shell script into the commands that it runs, wherever in it they stand."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from functools import cache

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Language, Node, Parser

UNKNOWN_PROGRAM = "?"

# Programs that run the rest of their words as a command, and those of their options that take a value.
_WRAPPERS = {
    **dict.fromkeys(["builtin", "command", "exec", "nohup", "time", "stdbuf", "setsid"], ()),
    "env": ("-u", "-C"),
    "nice": ("-n",),
    "sudo": ("-u", "-g"),
    "timeout": ("-s", "-k"),
    "xargs": ("-I", "-n", "-P", "-d", "-L"),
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
        elif node.type == "command" and (name_node := node.child_by_field_name("name")):
            words = [_word(each, variables) for each in (name_node, *node.children_by_field_name("argument"))]
            command = Command(words, [_word(target, variables) for target in _outputs_of(node)], _is_piped_into(node))
            commands += unwrapped(command, depth)
    return commands


def unwrapped(command: Command, depth: int = 0) -> list[Command]:
    """What `timeout 5 curl` or `bash -c '...'` really runs."""
    while command.program in _WRAPPERS and (words := _after_wrapper(command)):
        command = Command(words, command.outputs, command.is_piped_into)
    options = [index for index, word in enumerate(command.words[:-1]) if re.fullmatch("-[a-z]*c", word)]
    if command.program in _SHELLS and options:
        return commands_in(command.words[options[0] + 1], depth + 1)
    return commands_in(" ".join(command.words[1:]), depth + 1) if command.program == "eval" else [command]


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


def _after_wrapper(command: Command) -> list[str]:
    words = command.words[1:]
    if command.program == "command" and words[:1] in (["-v"], ["-V"]):  # that only looks a program up
        return []
    while words and re.match(r"-|\w+=|[\d.]+[smh]?$", words[0]):
        words = words[2 if words[0] in _WRAPPERS[command.program] else 1 :]
    return words
