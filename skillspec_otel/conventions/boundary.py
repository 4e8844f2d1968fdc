"""`boundary.yaml`: the owner's word on which parts of a harness the improvement loop may propose to change."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import yaml
from msgspec import Struct

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.kinds import CASE, MODEL, NEVER_LABELED, PROMPT, REQUIREMENT, SERVICE, SKILL, TOOL
from skillspec_otel.model.records import Fields
from skillspec_otel.model.scores import BOUNDS, score

_MAX_BYTES = 2**20
_SHARED_KINDS = (MODEL, TOOL, SKILL, PROMPT, SERVICE, CASE, REQUIREMENT)


class ComponentRule(Struct, frozen=True):
    kind: str
    subject: str
    scope: str
    version: str | None


class Boundary(Struct, frozen=True, eq=False):
    id: str | None = None
    components: tuple[ComponentRule, ...] = ()
    kinds: dict[str, str] = {}
    """Patterns of other instrumentation's span names, and the kind of item that each stands for."""
    evaluations: dict[str, Fields] = {}
    """Target, weight and bound by metric name, for scores that come without."""
    slips: tuple[str, ...] = ()
    """Words on each kind that is nearly a shared one. A harness may have kinds of its own, so these are no errors."""

    def component(self, kind: str, subject: str) -> ComponentRule | None:
        return _first_match(self, kind, subject)

    def kind_of(self, span_name: str) -> str | None:
        return next((kind for pattern, kind in self.kinds.items() if fnmatchcase(span_name, pattern)), None)

    def describe(self, kind: str, subject: str, version: str | None) -> Fields:
        """An item's label, if it has one, and its subject."""
        component = _first_match(self, kind, subject)
        version = component.version if version is None and component else version
        described = {"subject": {"id": subject} if version is None else {"id": subject, "version": version}}
        return {"harness_rsi.scope": component.scope, **described} if component else described


@lru_cache(maxsize=4096)
def _first_match(boundary: Boundary, kind: str, subject: str) -> ComponentRule | None:
    matches = (c for c in boundary.components if fnmatchcase(kind, c.kind) and fnmatchcase(subject, c.subject))
    return None if kind in NEVER_LABELED else next(matches, None)


def shared_kind_like(kind: str) -> str | None:
    """The shared kind that it nearly is, if it is none itself and no pattern for one."""
    if kind in NEVER_LABELED or any(fnmatchcase(shared, kind) for shared in _SHARED_KINDS):
        return None
    return next(iter(get_close_matches(kind.lower(), _SHARED_KINDS, 1, 0.8)), None)


def content_version(content: bytes) -> str:
    return f"sha256:{sha256(content).hexdigest()[:12]}"


def load_boundary(path: str | os.PathLike[str]) -> Boundary:
    with file_errors(path, "read"), open(path, "rb") as file:
        text = file.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise InputError(path, "it is larger than 1 MiB", "Use patterns such as `repository-*` to shorten it")
    try:
        # Nodes, not values: they know their lines, and `1.10` stays text.
        top = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces, and quote a pattern that starts with *"
        raise InputError(f"{path}, line {line}", f"it is not valid YAML ({error.problem})", advice) from None
    except yaml.YAMLError, RecursionError:
        raise InputError(path, "it is not YAML text", "Save it as UTF-8, without deep nesting") from None
    if top is None:
        raise InputError(f"{path}, line 1", "it is empty", "Give it an id and components")
    return _Parser(Path(path)).boundary(top)


class _Parser:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._slips: list[str] = []

    def boundary(self, node: yaml.Node) -> Boundary:
        fields = self._fields(node, required=("id", "components"), optional=("kinds", "evaluations"))
        if not isinstance(components := fields["components"], yaml.SequenceNode):
            raise self._error(components, "components is not a list", "Write `- {kind: tool.call, scope: in}` for each")
        return Boundary(
            self._text(fields["id"]),
            tuple(map(self._component, components.value)),
            {name: self._kind(kind) for name, kind, _ in self._members(fields.get("kinds"))},
            {name: self._goal(name, goal) for name, goal, _ in self._members(fields.get("evaluations"))},
            tuple(self._slips),
        )

    def _component(self, node: yaml.Node) -> ComponentRule:
        fields = self._fields(node, required=("kind", "scope"), optional=("subject", "version"))
        kind, scope = self._kind(fields["kind"]), self._text(fields["scope"])
        if scope not in ("in", "out"):
            raise self._error(fields["scope"], f"scope is {scope!r}", "Write `in` or `out`")
        if kind in NEVER_LABELED:
            raise self._error(fields["kind"], f"an item of kind {kind} takes no label", "Remove this component")
        subject = self._text(fields["subject"]) if "subject" in fields else "*"
        return ComponentRule(kind, subject, scope, self._version(fields["version"]) if "version" in fields else None)

    def _kind(self, node: yaml.Node) -> str:
        kind = self._text(node)
        if meant := shared_kind_like(kind):
            self._slips.append(f"{self._path}, line {node.start_mark.line + 1}: is {kind} a slip for {meant}?")
        return kind

    def _version(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.MappingNode):
            return self._text(node)
        name = self._text(self._fields(node, required=("file",))["file"])
        try:
            return content_version((self._path.parent / name).read_bytes())
        except OSError, ValueError:
            raise self._error(node, f"cannot read {name}", "Give its path from the boundary's own folder") from None

    def _goal(self, name: str, node: yaml.Node) -> Fields:
        fields = self._fields(node, required=("target",), optional=("weight", "bound"))
        texts = {key: self._text(value) for key, value in fields.items()}
        if (bound := texts.pop("bound", None)) not in (None, *BOUNDS):
            raise self._error(fields["bound"], f"bound is {bound!r}", "Write `ceiling` or `floor`")
        try:
            goal = score(name, 0, **{key: float(text) for key, text in texts.items()}, bound=bound)
        except ValueError, InputError:
            raise self._error(node, "target and weight are numbers, and a weight is above 0", "Mend it") from None
        return {key: goal[key] for key in fields}

    def _fields(
        self, node: yaml.Node, required: tuple[str, ...], optional: tuple[str, ...] = ()
    ) -> dict[str, yaml.Node]:
        fields = {}
        for name, value, key in self._members(node):
            if name not in required + optional:
                raise self._error(key, f"{name!r} is not a key here", f"Use {', '.join(required + optional)}")
            fields[name] = value
        for name in required:
            if name not in fields:
                raise self._error(node, f"{name} is missing", "Add it")
        return fields

    def _members(self, node: yaml.Node | None) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
        if node is not None and not isinstance(node, yaml.MappingNode):
            raise self._error(node, "keys and values belong here", "Write them as `key: value`")
        seen = set()
        for key, value in node.value if node else ():
            if (name := self._text(key)) in seen:
                raise self._error(key, f"{name} is given twice", "Keep one")
            seen.add(name)
            yield name, value, key

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
            raise self._error(node, "one word or pattern belongs here", "Write it, in quotes if it has [ or {")
        return str(node.value).strip()

    def _error(self, node: yaml.Node, problem: str, next_step: str) -> InputError:
        return InputError(f"{self._path}, line {node.start_mark.line + 1}", problem, next_step)
