"""A run as a tree for people: why its route was chosen, what was proven, and what is in scope."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import asdict

from skillspec_otel.model.kinds import shown_label
from skillspec_otel.model.observed import Owner, owner_in
from skillspec_otel.model.problems import ProblemKind, kinds_of, words_of
from skillspec_otel.model.records import DECISION, RSI, Fields, fields_of, is_rsi_header
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.scores import SCOPE, SCORE
from skillspec_otel.model.seal import by_rule, in_plain_words
from skillspec_otel.model.text import counted, printable
from skillspec_otel.model.times import format_time, time_of
from skillspec_otel.report.lines import Line, as_object, whole
from skillspec_otel.report.timeline import timeline
from skillspec_otel.runs import trust

_LISTS = {"forbid": "forbids", "elicit": "must ask for", "after_success": "after success", "route_order": "route order"}
_BASES = {"route_order_default": "it is first in a rule's order", "default_route_order": "no rule prefers another"}
_DEEPEST = 24
_FIRST_RECORDS = 4  # of each stream, to find when the run began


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


def outline(run: RecordedRun) -> RunTree:
    """The tree without its sections."""
    events = list(run.fields(DECISION))
    data = {key: value for event in events for key, value in as_object(event.get("data")).items()}
    first_records = (fields for stream in run.records for fields in islice(run.fields(stream), _FIRST_RECORDS))
    time_ns = next(filter(None, map(time_of, first_records)), None)
    shown = (events[0].get("skill_id") if events else None, data.get("route"))
    skill_id, route = (None if value is None else whole(value) for value in shown)
    task = None if data.get("input") is None else str(data["input"])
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
        "What was done": timeline(run),
        "RSI items": _items([*run.fields(RSI), *(fields_of(RSI, score) for score in run.late)]),
    }
    tree.sections = {title: lines for title, section in sections.items() if (lines := _capped(section, most_lines))}
    return tree


def _capped(lines: Iterator[Line], most: int) -> list[Line]:
    """Bad news is what a reader came for, so none of it is left out, wherever it stands."""
    kept, left_out = list(islice(lines, most)), 0
    for line in lines:
        if line.tone in ("bad", "warning"):
            kept += [_gap(left_out, line.depth), line] if left_out else [line]
            left_out = 0
        else:
            left_out += 1
    return [*kept, _gap(left_out, 0)] if left_out else kept


def _gap(lines: int, depth: int) -> Line:
    return Line(depth, f"({counted(lines, 'line')} left out, with nothing wrong)", "dim")


def _losses(run: RecordedRun) -> Iterator[Line]:
    yield from (Line(0, printable(problem), "bad") for problem in run.problems)
    if run.marks.masked | run.marks.withheld:
        fields = in_plain_words(run.marks.masked | run.marks.withheld)
        yield Line(0, printable(f"masked or withheld: {fields}{by_rule(run.marks.rules)}"))


def _reasons(events: Iterable[Fields]) -> Iterator[Line]:
    unmatched, depth = [], 0
    for event in events:
        kind, data = event.get("event"), as_object(event.get("data"))
        if kind == "rule_evaluated" and not data.get("matched"):
            unmatched.append(str(data.get("rule_id")))
        elif kind == "rule_matched":
            reason = f": {data['reason']}" if data.get("reason") else ""
            yield Line(0, whole(f"rule {data.get('rule_id')} matched{reason}"), "good")
            depth = 1
        elif kind == "route_selected" and data.get("rule_id") and depth:
            yield Line(depth, whole(f"prefers {data.get('route')}"))
        elif kind == "outcome_recorded":
            selection = as_object(data.get("route_selection"))
            why = _BASES.get(str(selection.get("basis")), f"rule {selection.get('rule_id')} was the last to prefer one")
            yield Line(
                0, whole(f"so the route is {data['route']}: {why}" if data.get("route") else "so there is no route")
            )
        for key, words in _LISTS.items():
            if isinstance(data.get(key), list):
                yield Line(depth, whole(f"{words} {', '.join(map(str, data[key]))}"))
    if unmatched:
        yield Line(0, whole(f"{counted(len(unmatched), 'rule')} did not match: {', '.join(unmatched)}"), "dim")


def _items(records: list[Fields]) -> Iterator[Line]:
    items = [record for record in records if not is_rsi_header(record)]
    if items and (boundary := records[0].get("scope_boundary")):
        yield Line(0, whole(f"boundary {boundary}"), "dim")
    children: dict[str, list[Fields]] = {}
    for item in items:
        children.setdefault(str(item.get("parent_id") or ""), []).append(item)
    recorded = {str(item.get("item_id")) for item in items}
    # Parents with no record first; what is then left hangs from a cycle.
    for parent in sorted(children, key=recorded.__contains__):
        is_named = bool(parent) and parent not in recorded
        if is_named:
            yield Line(0, whole(parent))
        waiting = [(int(is_named), item) for item in reversed(children.pop(parent, []))]
        while waiting:
            depth, item = waiting.pop()
            yield _item(min(depth, _DEEPEST), item)
            waiting += [(depth + 1, child) for child in reversed(children.pop(str(item.get("item_id")), []))]


def _item(depth: int, item: Fields) -> Line:
    if scored := as_object(item.get(SCORE)):
        value = item.get("verdict") or f"{scored.get('value')} (target {scored.get('target')})"
        return Line(depth, whole(f"score {scored.get('name')}: {value}"))
    kind, subject, scope = item.get("kind"), as_object(item.get("subject")), item.get(SCOPE)
    version = f"@{subject['version']}" if "version" in subject else ""
    failure = f", failed with {item['error_type']}" if item.get("error_type") else ""
    text = f"{shown_label(kind, scope)} {kind} {subject.get('id', '')}{version}{_details(item)}{failure}".lstrip()
    return Line(depth, whole(text), "bad" if failure else "in" if scope == "in" else "dim")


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
