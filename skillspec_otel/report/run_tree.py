"""A run as a tree for people: why its route was chosen, what was proven, and what is in scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from skillspec_otel.model.observed import Owner, owner_in
from skillspec_otel.model.problems import ProblemKind, kinds_of, words_of
from skillspec_otel.model.records import BAD_NEWS, DECISION, LEDGER, RSI, Fields, fields_of, is_rsi_header
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.scores import SCOPE, SCORE
from skillspec_otel.model.seal import by_rule, in_plain_words
from skillspec_otel.model.text import counted, printable
from skillspec_otel.model.times import format_time, time_of
from skillspec_otel.runs import trust

Tone = Literal["", "good", "bad", "dim", "in"]

_PROOFS = (
    "requirement_satisfied",
    "obligation_satisfied",
    "route_fulfilled",
    "route_check_completed",
    "after_success_completed",
    "elicitation_answered",
    "elicitation_waived",
)
_LISTS = {"forbid": "forbids", "elicit": "must ask for", "after_success": "after success", "route_order": "route order"}
_BASES = {"route_order_default": "it is first in a rule's order", "default_route_order": "no rule prefers another"}
_LONGEST_TEXT = 200
_DEEPEST = 24
_FIRST_RECORDS = 4  # of each stream, to find when the run began


class Line(Struct, gc=False):
    depth: int
    text: str
    tone: Tone = ""


class RunTree(Struct):
    run_id: str
    status: str
    path: str | None
    time: str | None
    skill_id: str | None
    route: str | None
    task: str | None
    records: dict[str, int]
    problems: list[str]
    problem_kinds: list[ProblemKind]
    sections: dict[str, list[Line]] = {}
    agent: str | None = None
    session: str | None = None
    branch: str | None = None
    commit: str | None = None

    @property
    def owner(self) -> Owner:
        return Owner(self.agent, self.session, self.branch, self.commit)


def _short(value: object) -> str:
    text = " ".join(str(value)[: 4 * _LONGEST_TEXT].split())
    return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")


def _object(value: Any) -> Fields:
    return value if isinstance(value, dict) else {}


def outline(run: RecordedRun) -> RunTree:
    """The tree without its sections."""
    events = list(run.fields(DECISION))
    data = {key: value for event in events for key, value in _object(event.get("data")).items()}
    first_records = (fields for stream in run.records for fields in islice(run.fields(stream), _FIRST_RECORDS))
    time_ns = next(filter(None, map(time_of, first_records)), None)
    shown = (events[0].get("skill_id") if events else None, data.get("route"), data.get("input"))
    skill_id, route, task = (None if value is None else _short(value) for value in shown)
    return RunTree(
        printable(run.run_id),
        trust.status_of(run),
        run.path,
        format_time(time_ns) if time_ns else None,
        skill_id,
        route,
        task,
        run.counts(),
        words_of(run.problems),
        kinds_of(run.problems),
        **asdict(owner_in(run.fields(RSI))),
    )


def tree_of(run: RecordedRun, most_lines: int) -> RunTree:
    tree = outline(run)
    sections = {
        "Not as it was": _losses(run),
        "Why this route": _reasons(run.fields(DECISION)),
        "What was done": _timeline(run),
        "RSI items": _items([*run.fields(RSI), *(fields_of(RSI, score) for score in run.late)]),
    }
    tree.sections = {title: lines for title, section in sections.items() if (lines := _capped(section, most_lines))}
    return tree


def _capped(lines: Iterator[Line], most: int) -> list[Line]:
    first, left_out = list(islice(lines, most)), 0
    bad: list[Line] = []
    for line in lines:
        if line.tone == "bad" and len(bad) < most:  # bad news is what a reader came for, wherever it stands
            bad.append(Line(0, line.text, line.tone))
        else:
            left_out += 1
    return first + bad + ([Line(0, f"and {counted(left_out, 'more line')}", "dim")] if left_out else [])


def _losses(run: RecordedRun) -> Iterator[Line]:
    yield from (Line(0, printable(problem), "bad") for problem in run.problems)
    if run.marks.masked | run.marks.withheld:
        fields = in_plain_words(run.marks.masked | run.marks.withheld)
        yield Line(0, printable(f"masked or withheld: {fields}{by_rule(run.marks.rules)}"))


def _reasons(events: Iterable[Fields]) -> Iterator[Line]:
    unmatched, depth = [], 0
    for event in events:
        kind, data = event.get("event"), _object(event.get("data"))
        if kind == "rule_evaluated" and not data.get("matched"):
            unmatched.append(str(data.get("rule_id")))
        elif kind == "rule_matched":
            reason = f": {data['reason']}" if data.get("reason") else ""
            yield Line(0, _short(f"rule {data.get('rule_id')} matched{reason}"), "good")
            depth = 1
        elif kind == "route_selected" and data.get("rule_id") and depth:
            yield Line(depth, _short(f"prefers {data.get('route')}"))
        elif kind == "outcome_recorded":
            selection = _object(data.get("route_selection"))
            why = _BASES.get(str(selection.get("basis")), f"rule {selection.get('rule_id')} was the last to prefer one")
            yield Line(
                0, _short(f"so the route is {data['route']}: {why}" if data.get("route") else "so there is no route")
            )
        for key, words in _LISTS.items():
            if isinstance(data.get(key), list):
                yield Line(depth, _short(f"{words} {', '.join(map(str, data[key]))}"))
    if unmatched:
        yield Line(0, _short(f"{counted(len(unmatched), 'rule')} did not match: {', '.join(unmatched)}"), "dim")


def _timeline(run: RecordedRun) -> Iterator[Line]:
    start_ns = None
    for phase, in_phase in groupby(run.fields(LEDGER), key=lambda row: row.get("phase")):
        if phase:
            yield Line(0, _short(f"phase {phase}"))
        for _, alike in groupby(in_phase, key=lambda row: (str(row.get("event")), _name_in(row))):
            row, repeats = _first_and_rest(alike)
            time_ns = time_of(row)
            start_ns = start_ns or time_ns
            since_start_s = (time_ns - start_ns) / 1e9 if time_ns and start_ns else None
            yield _row(1 if phase else 0, row, repeats, since_start_s)


def _first_and_rest(rows: Iterator[Fields]) -> tuple[Fields, int]:
    """The first, and how many more there are."""
    return next(rows), sum(1 for _ in rows)


def _name_in(row: Fields) -> object:
    return row.get("requirement") or row.get("id")


def _row(depth: int, row: Fields, repeats: int, since_start_s: float | None) -> Line:
    event = str(row.get("event"))
    about = _name_in(row) or row.get("command") or row.get("tool") or row.get("message")
    words = [event, about or _object(row.get("evidence")).get("ref")]
    if repeats:
        words.append(f"(and {repeats:,} more)")
    if since_start_s is not None:
        words.append(f"+{since_start_s:.2f}s")
    tone: Tone = "good" if event in _PROOFS else "dim"
    if event in BAD_NEWS or event == "phase_blocked":
        tone = "bad"
    return Line(depth, _short(" ".join(str(word) for word in words if word)), tone)


def _items(records: list[Fields]) -> Iterator[Line]:
    items = [record for record in records if not is_rsi_header(record)]
    if items and (boundary := records[0].get("scope_boundary")):
        yield Line(0, _short(f"boundary {boundary}"), "dim")
    children: dict[str, list[Fields]] = {}
    for item in items:
        children.setdefault(str(item.get("parent_id") or ""), []).append(item)
    recorded = {str(item.get("item_id")) for item in items}
    # Parents with no record first; what is then left hangs from a cycle.
    for parent in sorted(children, key=recorded.__contains__):
        is_named = bool(parent) and parent not in recorded
        if is_named:
            yield Line(0, _short(parent))
        waiting = [(int(is_named), item) for item in reversed(children.pop(parent, []))]
        while waiting:
            depth, item = waiting.pop()
            yield _item(min(depth, _DEEPEST), item)
            waiting += [(depth + 1, child) for child in reversed(children.pop(str(item.get("item_id")), []))]


def _item(depth: int, item: Fields) -> Line:
    if scored := _object(item.get(SCORE)):
        value = item.get("verdict") or f"{scored.get('value')} (target {scored.get('target')})"
        return Line(depth, _short(f"score {scored.get('name')}: {value}"))
    subject, scope = _object(item.get("subject")), item.get(SCOPE)
    version = f"@{subject['version']}" if "version" in subject else ""
    failure = f", failed with {item['error_type']}" if item.get("error_type") else ""
    text = f"[{scope or 'unlabeled'}] {item.get('kind')} {subject.get('id', '')}{version}{_details(item)}{failure}"
    return Line(depth, _short(text), "bad" if failure else "in" if scope == "in" else "dim")


def _details(item: Fields) -> str:
    """What a hook adds to an item."""
    programs = item.get("programs")
    details = [f" ({', '.join(map(str, programs))})"] if isinstance(programs, list) else []
    details += [
        f", {item[name]} {name.replace('_', ' ')}" for name in ("input_tokens", "output_tokens") if name in item
    ]
    if item.get("call_outcome") == "denied":
        details.append(", denied")
    if item.get("may_be_of_another_run"):
        details.append(", perhaps of another run")
    return "".join(details)
