"""Makes runs and items of spans that have been read. It is the one mapping, for live spans and stored ones alike.

A span tells its kind and subject. Its label only ever comes from the boundary.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from skillspec_otel.conventions.boundary import Boundary
from skillspec_otel.conventions.facts import AGENT, AMOUNTS, PART, PLUMBING, Facts
from skillspec_otel.conventions.reading import UNKNOWN_ERROR
from skillspec_otel.model.kinds import MODEL, PROMPT, RUN
from skillspec_otel.model.records import Fields
from skillspec_otel.model.scores import EVALUATION, SCORE
from skillspec_otel.model.times import EARLIEST_NS, LATEST_NS, format_time

_DATE_OF_A_MODEL = re.compile(r"[-@]20\d\d-?\d\d-?\d\d\Z")
_VALUES_OF_LABELS = {
    **dict.fromkeys(["pass", "passed", "true", "yes", "correct"], 1),
    **dict.fromkeys(["fail", "failed", "false", "no", "incorrect"], 0),
}
_DEEPEST = 1000  # stored spans can name each other as parents in a ring


class Node(Struct, eq=False):
    """A span, in its tree."""

    id: str
    name: str
    start_ns: int
    end_ns: int
    facts: Facts
    header: Fields = {}
    """The header's fields that it declares."""
    parent: Node | None = None
    inner: list[Facts] = []
    """What the spans within it say that are of the same call, or run."""

    def ancestors(self) -> Iterator[Node]:
        """The nearest first."""
        above = self.parent
        for _ in range(_DEEPEST):
            if above is None:
                return
            yield above
            above = above.parent

    def top(self) -> Node:
        """The span that stands for its run: the outermost agent or, if there is none, the root."""
        outermost_first = [self, *self.ancestors()][::-1]
        return next((node for node in outermost_first if node.facts.kind == AGENT), outermost_first[0])

    def same_call_above(self) -> Node | None:
        """The outermost span of its call, if that is another. Several libraries may instrument one call."""
        outer = None
        for above in (node for node in self.ancestors() if node.facts.kind not in (None, PLUMBING, PART)):
            if not is_same_call((outer or self).facts, above.facts):
                break
            outer = above
        return outer


def is_same_call(inner: Facts, outer: Facts) -> bool:
    if inner.kind == PART:
        return outer.is_call
    if not inner.is_call or inner.kind != outer.kind or inner.kind == MODEL:
        return inner.kind == outer.kind == MODEL
    if inner.call_id and outer.call_id:
        return inner.call_id == outer.call_id
    # A tool may call itself. Other arguments show that only within one convention, since each has its own spelling.
    is_another = (
        inner.convention == outer.convention and inner.arguments and outer.arguments not in (None, inner.arguments)
    )
    return inner.subject is not None and inner.subject == outer.subject and not is_another


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """As they began, which puts a parent before its children."""
    return sorted(nodes, key=lambda node: (node.start_ns, -node.end_ns, sum(1 for _ in node.ancestors()), node.id))


def fold_layers(nodes: Iterable[Node]) -> None:
    """Give each call what the spans within it say of it. Do this once for each node, before its items are made."""
    for node in nodes:
        if outer := node.same_call_above():
            outer.inner.append(node.facts)
        elif node.facts.speaks_for_its_run and not any(above.facts.is_call for above in node.ancestors()):
            node.top().inner.append(node.facts)


def header_of_run(top: Node, nodes: Iterable[Node]) -> Fields:
    """`nodes` are some or all of those in the run. What the top says comes first."""
    header: Fields = {}
    for node in (top, *top.ancestors(), *nodes):
        conversation = {"conversation_id": node.facts.conversation} if node.facts.conversation else {}
        header = conversation | node.header | header
    return header


def crash_item(top: Node) -> Fields | None:
    if not (error_type := next(filter(None, (facts.error_type for facts in (top.facts, *top.inner[-1:]))), None)):
        return None
    item_id = f"{top.id}.run" if top.facts.is_call else top.id
    return {"item_id": item_id, "kind": RUN, **_time_of(top), "error_type": error_type}


def _amounts_in(facts: Facts) -> Fields:
    return {name: amount for name in AMOUNTS if (amount := getattr(facts, name)) is not None}


class ItemMaker:
    """For one run."""

    def __init__(self, boundary: Boundary, conversation: str | None) -> None:
        """`conversation` is the one in the run's header. Only the items of another name theirs."""
        self._boundary, self._conversation = boundary, conversation
        self._first_calls: dict[tuple[str | None, str], str] = {}
        self._last_calls: dict[str, tuple[int, int]] = {}

    def items_of(self, node: Node, parent_at_top: str | None = None) -> list[Fields]:
        """The span's own item, if any, and then its prompt and scores."""
        outer = node.same_call_above()
        above = next((each for each in node.ancestors() if each.facts.is_call and not each.same_call_above()), None)
        top = node.top()
        parent_id = (
            above.id if above else parent_at_top or (top.id if top is not node or not node.facts.is_call else None)
        )
        if not node.facts.is_call or outer or self._is_beside_its_twin(node):
            return self._scores(node, parent_id)
        facts = _with_context(node)
        return [self._call(node, facts, parent_id), *self._prompts(node, facts, node.id), *self._scores(node, node.id)]

    def _prompts(self, node: Node, facts: Facts, parent_id: str) -> list[Fields]:
        """Instructions with no name are known by their agent's. Their text goes nowhere."""
        if facts.kind != MODEL or not (facts.instructions or facts.prompt_name):
            return []
        subject = facts.prompt_name or (f"{facts.agent}/instructions" if facts.agent else "instructions")
        # The text may hold a user's name or the date, so a version that was stated for this very prompt beats its hash.
        rule = self._boundary.component(PROMPT, subject)
        stated = facts.prompt_version or (rule.version if rule and rule.subject == subject else None)
        described = self._boundary.describe(PROMPT, subject, stated or facts.instructions)
        return [{"item_id": f"{node.id}.prompt", "parent_id": parent_id, "kind": PROMPT, **_time_of(node), **described}]

    def _call(self, node: Node, facts: Facts, parent_id: str | None) -> Fields:
        assert facts.kind is not None
        item: Fields = {
            "item_id": node.id,
            **_under(parent_id),
            "kind": facts.kind,
            "name": node.name,
            **_time_of(node),
        }
        item |= self._described(facts.kind, facts, node.name)
        item["duration_ms"] = round(max(node.end_ns - node.start_ns, 0) / 1e6, 3)
        first = self._first_calls.setdefault((facts.subject, facts.arguments), node.id) if facts.arguments else node.id
        details = {
            "error_type": facts.error_type,
            "call_outcome": "denied" if facts.was_denied else None,
            "agent": facts.agent,
            "conversation_id": None if facts.conversation == self._conversation else facts.conversation,
            "arguments_seen": facts.arguments is not None,
            "same_arguments_as": None if first == node.id else first,
        }
        return item | {name: value for name, value in details.items() if value} | _amounts_in(facts)

    def _described(self, kind: str, facts: Facts, span_name: str) -> Fields:
        if kind != MODEL:
            return self._boundary.describe(kind, facts.subject or span_name, facts.version)
        # Some libraries give only the model that was asked for, and some only the dated one that answered.
        asked = facts.subject or facts.version or facts.model or ""
        model, answered = _DATE_OF_A_MODEL.sub("", asked), facts.version or asked
        described = self._boundary.describe(kind, model, None if answered == model else answered)
        return {name: value for name, value in described.items() if model or name != "subject"}

    def _is_beside_its_twin(self, node: Node) -> bool:
        """A library whose spans are never current puts a second layer beside the first, and not within it."""
        if not node.facts.call_id:
            return False
        start_ns, end_ns = self._last_calls.get(node.facts.call_id, (0, 0))
        self._last_calls[node.facts.call_id] = node.start_ns, node.end_ns
        return node.start_ns < end_ns and start_ns < node.end_ns

    def _scores(self, node: Node, parent_id: str | None) -> list[Fields]:
        items = []
        for number, (name, value, label) in enumerate(node.facts.scores):
            measured = {"value": _VALUES_OF_LABELS.get(str(label).lower()) if value is None else value, "label": label}
            scored = {"name": name} | {key: given for key, given in measured.items() if given is not None}
            item = {"item_id": f"{node.id}.score{number}", **_under(parent_id), "kind": EVALUATION, **_time_of(node)}
            items.append(item | {SCORE: scored | self._boundary.evaluations.get(name, {})})
        return items


def _with_context(node: Node) -> Facts:
    """Its own facts, then those of the spans within it, and then what those above it say of all their calls."""
    facts = replace(node.facts)
    # The outer layer knows whether the call failed in the end, since an inner one may have been tried again.
    failures = [inner.error_type for inner in node.inner if inner.kind == PART or facts.error_type == UNKNOWN_ERROR]
    error_type = next(filter(None, failures), facts.error_type)
    for inner in reversed(node.inner):
        facts.fill_from(inner)
    for above in node.ancestors():
        facts.fill_from(Facts(agent=above.facts.agent, model=above.facts.model, conversation=above.facts.conversation))
    facts.error_type = error_type
    return facts


def _under(parent_id: str | None) -> Fields:
    return {"parent_id": parent_id} if parent_id else {}


def _time_of(node: Node) -> Fields:
    return {"time": format_time(node.start_ns)} if EARLIEST_NS <= node.start_ns < LATEST_NS else {}
