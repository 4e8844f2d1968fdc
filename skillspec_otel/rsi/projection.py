"""The compact view of traces, for a later reader, and the way back from it to what was compacted."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from skillspec_otel.model.errors import InputError, NotFoundError
from skillspec_otel.model.kinds import CASE, shown_label
from skillspec_otel.model.records import Fields
from skillspec_otel.model.scores import EVALUATION, SCOPE, SCORE
from skillspec_otel.model.text import printable
from skillspec_otel.rsi.trace import Trace

COMPACTED = "[compacted]"
AUTHOR_BUDGET = 200_000  # how much of a projection a model is shown, unless told

_LONGEST_PAYLOADS = (200, 40, 0)  # tried in turn until the budget holds
_SKELETON = frozenset(["trace_id", "item_id", "parent_id", "kind", "time", SCOPE, "subject", SCORE])
_JUDGES = (EVALUATION, CASE)
_HARMLESS_ON_A_JUDGE = ("verdict", "duration_ms")
_KNOWN_MEMBERS = (("subject", {"id", "version"}), (SCORE, {"name", "value", "target", "weight", "bound"}))
_HEADER_FIELDS = ("scope_boundary", "task_id", "harness_version")
_encode = msgspec.json.Encoder().encode


class Projection(msgspec.Struct):
    lines: list[str]
    """One for each run, then one for each of its items: plain text, or JSON."""
    runs_left_out: int = 0

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def project(traces: Iterable[Trace], *, budget: int | None = None, as_json: bool = False) -> Projection:
    """`budget` is in bytes. Payloads give way first, then whole runs from the end; never single items."""
    if budget is None:
        return Projection(lines_of_all(traces, as_json=as_json))
    traces = list(traces)
    for longest in _LONGEST_PAYLOADS:
        lines: list[str] = []
        size = runs_that_fit = 0
        for trace in traces:
            more = list(lines_of(trace, longest, as_json=as_json))
            size += sum(len(line.encode()) + 1 for line in more)
            if size > budget:
                break
            lines += more
            runs_that_fit += 1
        if runs_that_fit == len(traces):
            break
    if traces and not lines:
        raise InputError("--budget", f"the first run needs {size:,} bytes with every payload compacted", "Raise it")
    return Projection(lines, len(traces) - runs_that_fit)


def lines_of_all(traces: Iterable[Trace], *, as_json: bool) -> list[str]:
    return [line for trace in traces for line in lines_of(trace, as_json=as_json)]


def lines_of(trace: Trace, longest_payload: int = _LONGEST_PAYLOADS[0], *, as_json: bool = False) -> Iterator[str]:
    head = {"run_id": trace.id, "status": trace.status}
    head |= {name: value for name in _HEADER_FIELDS if (value := trace.setting(name))}
    yield (
        _json(head)
        if as_json
        else printable(" ".join(["#", trace.id, *(f"{k}={v}" for k, v in list(head.items())[1:])]))
    )
    items = list(trace.fields())
    judges = _judges(items)
    for index in _parents_first(items):
        fields, record = items[index], trace.records[index]
        is_judge = str(fields.get("item_id")) in judges
        view = _view(fields, None if len(record) <= longest_payload and not is_judge else longest_payload, is_judge)
        source = trace.source(fields.get("item_id"))
        yield _json({"source": source, **view}) if as_json else _as_text(source, view)


def get(traces: Iterable[Trace], source_id: str) -> Fields:
    """The whole item that a source id, such as `run-17/42`, stands for."""
    for trace in traces:
        if source_id.startswith(f"{trace.id}/"):
            for fields in trace.fields():
                if trace.source(fields.get("item_id")) == source_id:
                    return fields
    raise NotFoundError(source_id, "no item has this source id", "Write it as `rsi project` does, like run-17/42")


def _parents_first(items: list[Fields]) -> list[int]:
    """The indexes of the items. A step is recorded when it ends, so it moves up to just before its first child."""
    index_of = {str(item.get("item_id")): index for index, item in enumerate(items)}
    parents = [index_of.get(str(item.get("parent_id", "")), -1) for item in items]
    if all(parent < index for index, parent in enumerate(parents)):
        return list(range(len(items)))
    order: list[int] = []
    listed = set()
    for index in range(len(items)):
        line_of_descent, at = [], index
        while at >= 0 and at not in listed:
            listed.add(at)
            line_of_descent.append(at)
            at = parents[at]
        order += reversed(line_of_descent)
    return order


def _judges(items: list[Fields]) -> set[str]:
    """Evaluations, test definitions and all beneath them. Their payloads may say how the scoring is done."""
    children: dict[str, list[str]] = {}
    waiting = []
    for item in items:
        children.setdefault(str(item.get("parent_id")), []).append(item_id := str(item.get("item_id")))
        if item.get("kind") in _JUDGES:
            waiting.append(item_id)
    found = set()
    while waiting:
        found.add(item_id := waiting.pop())
        waiting += children.pop(item_id, ())
    return found


def _view(fields: Fields, longest_payload: int | None, is_judge: bool) -> Fields:
    view = {name: fields[name] for name in ("parent_id", "kind", SCOPE) if name in fields}
    for name, known in _KNOWN_MEMBERS:
        if type(value := fields.get(name)) is dict:
            view[name] = value if known.issuperset(value) else value | dict.fromkeys(value.keys() - known, COMPACTED)
    for name, value in fields.items():
        if name not in _SKELETON and not is_judge and type(value) in (int, float, bool):
            view[name] = value  # it is shorter than the word that would stand for it
        elif name not in _SKELETON:
            view[name] = _compact(value, 0 if is_judge and name not in _HARMLESS_ON_A_JUDGE else longest_payload)
    return view


def _compact(value: Any, longest: int | None) -> Any:
    """With None, the value is known to be short enough."""
    if longest is None:
        return value
    if not longest:
        return COMPACTED
    if _size(value) <= longest:
        return value
    if type(value) is dict:  # its small members, such as a query beside a result, are worth keeping
        members = {key: member if _size(member) <= longest // 2 else COMPACTED for key, member in value.items()}
        if _size(members) <= 2 * longest:
            return members
    return COMPACTED


def _size(value: Any) -> int:
    return len(value) if type(value) is str else len(_json(value))


def _json(value: Any) -> str:
    try:
        text = _encode(value).decode()
    except UnicodeEncodeError:
        return json.dumps(value)
    return text if text.isprintable() else json.dumps(msgspec.json.decode(text))


def _as_text(source: str, view: Fields) -> str:
    kind = str(view.pop("kind", "?"))
    words = [source, kind]
    if label := shown_label(kind, view.pop(SCOPE, None)):
        words.append(label)
    if subject := view.pop("subject", None):
        words.append(f"{subject.get('id')}@{subject['version']}" if "version" in subject else str(subject.get("id")))
    if score := view.pop(SCORE, None):
        words.append(f"{score.pop('name', '?')}={_json(score.pop('value', None))}")
        view = score | view
    if parent := view.pop("parent_id", None):
        words.append(f"parent={parent}")
    words += [f"{name}={value if value is COMPACTED else _json(value)}" for name, value in view.items()]
    return printable(" ".join(words))
