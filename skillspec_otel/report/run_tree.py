"""A run as a tree for people: why its route was chosen, what was proven, and what is in scope."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct

from skillspec_otel.model.records import BAD_NEWS, DECISION, LEDGER, RSI, Fields, fields_of, is_rsi_header
from skillspec_otel.model.run import Run, in_plain_words
from skillspec_otel.model.scores import SCOPE, SCORE
from skillspec_otel.model.text import counted, printable
from skillspec_otel.model.times import format_time, time_of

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


class Line(Struct, gc=False):
    depth: int
    text: str
    tone: Tone = ""


class Story(Struct):
    run_id: str
    status: str
    path: str | None
    time: str | None
    skill_id: str | None
    route: str | None
    task: str | None
    records: dict[str, int]
    sections: dict[str, list[Line]] = {}


def _short(value: object) -> str:
    text = " ".join(str(value)[: 4 * _LONGEST_TEXT].split())
    return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")


def _object(value: Any) -> Fields:
    return value if isinstance(value, dict) else {}


def outline(run: Run) -> Story:
    """The story without its sections."""
    events = run.fields(DECISION)
    data = {key: value for event in events for key, value in _object(event.get("data")).items()}
    times = (time_of(fields_of(stream, record)) for stream, records in run.records.items() for record in records[:4])
    time_ns = next(filter(None, times), None)
    shown = (events[0].get("skill_id") if events else None, data.get("route"), data.get("input"))
    skill_id, route, task = (None if value is None else _short(value) for value in shown)
    status, time = "changed" if run.changed else run.status, format_time(time_ns) if time_ns else None
    counts: dict[str, int] = {stream: len(records) for stream, records in run.records.items()}
    return Story(printable(run.run_id), status, run.path, time, skill_id, route, task, counts)


def story_of(run: Run, most_lines: int) -> Story:
    story = outline(run)
    sections = {
        "Not as it was": _losses(run),
        "Why this route": _reasons(run.fields(DECISION)),
        "What was done": _timeline(run.fields(LEDGER)),
        "RSI items": _items(run.fields(RSI) + [fields_of(RSI, score) for score in run.late]),
    }
    story.sections = {
        title: lines for title, section in sections.items() if (lines := _capped(list(section), most_lines))
    }
    return story


def _capped(lines: list[Line], most: int) -> list[Line]:
    if len(lines) <= most:
        return lines
    # Bad news is what a reader came for, wherever it stands.
    bad = [Line(0, line.text, line.tone) for line in lines[most:] if line.tone == "bad"][:most]
    return [*lines[:most], *bad, Line(0, f"and {counted(len(lines) - most - len(bad), 'more line')}", "dim")]


def _losses(run: Run) -> Iterator[Line]:
    yield from (Line(0, printable(problem), "bad") for problem in run.problems)
    if run.changed:
        yield Line(0, "its files were changed after they were imported", "bad")
    if run.marks.masked | run.marks.withheld:
        yield Line(0, printable(f"masked or withheld: {in_plain_words(run.marks.masked | run.marks.withheld)}"))


def _reasons(events: list[Fields]) -> Iterator[Line]:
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


def _timeline(rows: list[Fields]) -> Iterator[Line]:
    start_ns = next(filter(None, map(time_of, rows)), None)
    for phase, in_phase in groupby(rows, key=lambda row: row.get("phase")):
        if phase:
            yield Line(0, _short(f"phase {phase}"))
        for (event, name), group in groupby(
            in_phase, key=lambda r: (str(r.get("event")), r.get("requirement") or r.get("id"))
        ):
            row, *repeats = group
            about = (
                name
                or row.get("command")
                or row.get("tool")
                or row.get("message")
                or _object(row.get("evidence")).get("ref")
            )
            time_ns = time_of(row)
            words = [
                event,
                about,
                repeats and f"(and {len(repeats):,} more)",
                time_ns and start_ns and f"+{(time_ns - start_ns) / 1e9:.2f}s",
            ]
            tone: Tone = (
                "bad" if event in BAD_NEWS or event == "phase_blocked" else "good" if event in _PROOFS else "dim"
            )
            yield Line(int(bool(phase)), _short(" ".join(str(word) for word in words if word)), tone)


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
    text = f"[{scope or 'unlabeled'}] {item.get('kind')} {subject.get('id', '')}{version}{failure}"
    return Line(depth, _short(text), "bad" if failure else "in" if scope == "in" else "dim")
