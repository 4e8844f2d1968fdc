"""The rules that a producer of RSI traces must keep."""

import glob
import json
from collections.abc import Iterable, Iterator

from msgspec import Struct

from skillspec_otel.conventions.boundary import shared_kind_like
from skillspec_otel.model.kinds import GROUPINGS, NEVER_LABELED
from skillspec_otel.model.scores import BOUNDS, VERDICT_METRIC
from skillspec_otel.model.times import parse_time
from skillspec_otel.rsi.changing_versions import VersionCount
from skillspec_otel.rsi.trace import ACTIONS, METRIC_VERSION, Item, Trace, is_number

_SCHEMA_VERSION = "2"


class Finding(Struct, frozen=True, omit_defaults=True):
    source: str
    """The source id of the item, or the id of the run."""
    rule: str
    message: str
    to_paste: str | None = None
    """Of an item with no label: the line of a boundary that would give it one."""


def check(traces: Iterable[Trace]) -> list[Finding]:
    return check_with_notes(traces)[0]


def check_with_notes(traces: Iterable[Trace]) -> tuple[list[Finding], list[str]]:
    """The notes are on what breaks no rule, but keeps the loop from working."""
    findings: list[Finding] = []
    versions = VersionCount()
    for trace in traces:
        items = list(trace.items())
        findings += _check_trace(trace, items)
        versions.add_run((str(i.kind), i.subject_id or "", i.version or "") for i in items if i.scope == "in")
    return findings, versions.notes()


def _check_trace(trace: Trace, items: list[Item]) -> Iterator[Finding]:
    yield from (Finding(trace.id, *fault) for fault in _header_faults(trace))
    parents: dict[str, str] = {}
    labels_below: dict[str, set[str]] = {}
    undecided: list[Item] = []  # whether these may have a label depends on their children
    for number, item in enumerate(items, 1):
        item_id = f"#{number}" if item.item_id in (None, "") else str(item.item_id)
        parent_id = "" if item.parent_id is None else str(item.parent_id)
        faults = _item_faults(item, trace)
        if item_id in parents:
            faults.append(("repeated_id", "an earlier item has this id, so a citation is ambiguous"))
        parents.setdefault(item_id, parent_id)
        if item.scope in ("in", "out") and parent_id:
            labels_below.setdefault(parent_id, set()).add(item.scope)
        if item.kind not in NEVER_LABELED and (item.scope is None or str(item.kind) not in ACTIONS):
            undecided.append(Item(item_id, kind=item.kind, scope=item.scope, subject=item.subject))
        for fault in faults:
            yield Finding(trace.source(item_id), *fault)
    if undecided:
        _pass_upwards(labels_below, parents)
    for item in undecided:
        if label_fault := _label_fault(item, labels_below.get(item.item_id, set())):
            yield Finding(trace.source(item.item_id), *label_fault, None if item.scope else _line_for(item))
    yield from (Finding(trace.source(item_id), "cycle", "it is its own ancestor") for item_id in _cycles(parents))


def _header_faults(trace: Trace) -> Iterator[tuple[str, str]]:
    if not trace.is_whole:
        yield "not_whole", f"the run is {trace.status}, so items may be missing or altered"
    if trace.header is None:
        yield "missing_header", "the trace does not start with a header"
    elif trace.setting("schema_version") != _SCHEMA_VERSION:
        yield "bad_schema_version", f'the header does not say "schema_version": "{_SCHEMA_VERSION}"'
    if not trace.setting("scope_boundary"):
        yield "missing_boundary", "no scope_boundary says what its labels are relative to"


def _item_faults(item: Item, trace: Trace) -> list[tuple[str, str]]:
    faults = []
    if item.item_id in (None, ""):
        faults.append(("missing_id", "it has no item_id, so it cannot be cited"))
    if type(item.kind) is not str or not item.kind:
        faults.append(("missing_kind", "it has no kind"))
    if item.trace_id != trace.run_id:
        faults.append(("wrong_trace", "its trace_id is not its run's"))
    if item.time is not None and parse_time(item.time) is None:
        faults.append(("bad_time", "its time is not in ISO 8601"))
    if item.is_evaluation:
        faults += _score_faults(item)
    if item.scope is not None:
        faults += _scope_faults(item)
    return faults


def _scope_faults(item: Item) -> list[tuple[str, str]]:
    if item.is_evaluation:
        return [("label_on_evaluation", "an evaluation takes no label")]
    if item.kind in GROUPINGS:
        return [("label_on_turn", f"a {item.kind} takes no label; put it on the actions inside")]
    if item.scope == "out":
        return []
    if item.scope != "in":
        return [("bad_label", 'a label is "in" or "out"')]
    if item.subject_id is None:
        return [("missing_subject", "an `in` item must name its component in subject.id")]
    return [] if item.version else [("missing_version", "an `in` item must give its component's version")]


def _score_faults(item: Item) -> list[tuple[str, str]]:
    score = item.score
    if type(score) is not dict or type(name := score.get("name")) is not str or not name:
        return [("bad_score", "it has no harness_rsi.evaluation with a name")]
    is_unproven = name == VERDICT_METRIC and score.get("value") is None
    required = ("target",) if is_unproven else ("value", "target")
    wrong = [key for key in required if not is_number(score.get(key))]
    faults = [("bad_score", f"its {key} is not a finite number") for key in wrong]
    if "weight" in score and not (is_number(score["weight"]) and score["weight"] > 0):
        faults.append(("bad_score", "its weight is not a number above 0"))
    if score.get("bound") not in (None, *BOUNDS):
        faults.append(("bad_score", 'its bound is neither "ceiling" nor "floor"'))
    if not METRIC_VERSION.search(name):
        faults.append(("unversioned_metric", "its name has no version, such as /v1"))
    return faults


def _label_fault(item: Item, below: set[str]) -> tuple[str, str] | None:
    if item.scope is not None:
        return (
            ("label_on_mixed_parent", "it holds both `in` and `out` items, so it takes no label")
            if len(below) > 1
            else None
        )
    # An action is a mixed parent only if it holds both labels; any other kind, if it groups labeled items at all.
    fewest_labels = 2 if str(item.kind) in ACTIONS else 1
    if len(below) >= fewest_labels:
        return None
    return "missing_label", "it has no label, which is not the same as `out`; add it to the boundary"


def _line_for(item: Item) -> str:
    """It says `out`, which lets the loop propose nothing until the owner decides otherwise."""
    names = {"kind": item.kind, "subject": item.subject_id}
    fields = (f"{key}: {json.dumps(glob.escape(str(name)))}" for key, name in names.items() if name is not None)
    meant = shared_kind_like(str(item.kind))
    return f"  - {{{', '.join(fields)}, scope: out}}" + (f"  # is this kind a slip for {meant}?" if meant else "")


def _pass_upwards(labels_below: dict[str, set[str]], parents: dict[str, str]) -> None:
    waiting = list(labels_below)
    while waiting:
        child = waiting.pop()
        if (parent := parents.get(child)) and not labels_below[child] <= labels_below.setdefault(parent, set()):
            labels_below[parent] |= labels_below[child]
            waiting.append(parent)


def _cycles(parents: dict[str, str]) -> Iterator[str]:
    """One item of each."""
    walked_from: dict[str, str] = {}
    for start in dict.fromkeys(parents.values()):
        at = start
        while at in parents and at not in walked_from:
            walked_from[at] = start
            at = parents[at]
            if walked_from.get(at) == start:
                yield at
