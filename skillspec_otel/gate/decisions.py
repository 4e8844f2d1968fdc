"""The parts of a decision that bind an agent, and how two decisions differ in them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from skillspec_otel.model.records import Fields
from skillspec_otel.runs.spec import SkillSpec

type Parts = dict[str, list[str]]
"""By the name of each part. One that is not known is left out, which is not the same as an empty one."""

RULES = "rules"
NO_ROUTE = "none"
_TERMS = "the route's terms"
_NOT_BINDING = ("id", "description", "reason")
# For each part: its member in the evaluator's answer and in an event's data, and the event that records it.
_LISTED = {
    "forbids": ("forbid", "forbid_added"),
    "allows": ("allow", "allow_added"),
    "questions": ("elicit", "elicitation_requested"),
    "closures": ("after_success", "after_success_scheduled"),
}


def parts_of_answer(decision: Fields, spec: SkillSpec) -> Parts:
    """Of what `skillspec decide` printed, and of what the spec lays down for that route."""
    phases = (decision.get("execution_plan") or {}).get("phases", ())
    route = next((route for route in spec.routes if route.get("id") == decision.get("route")), {})
    terms = {name: route.get(name) for name in ("checks", "handoff", "tool_boundary")}
    terms["entry"] = {name: (spec.entry or {}).get(name) for name in ("forbid_before_decision", "tool_boundary")}
    terms |= {f"phase {phase['id']}": phase for phase in phases}
    return {
        "route": [decision.get("route") or NO_ROUTE],
        **{part: sorted(_names(decision.get(member))) for part, (member, _) in _LISTED.items()},
        "phases": [phase["id"] for phase in phases],
        _TERMS: sorted(_flattened(terms)),
        RULES: [rule["id"] for rule in decision["matched_rules"]],
    }


def _flattened(value: Any, path: str = "") -> Iterator[str]:
    """Each value after the names that lead to it, such as `phase ship forbid force_push`."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from () if name in _NOT_BINDING else _flattened(each, f"{path}{name} ")
    elif isinstance(value, list):
        for each in value:
            yield from _flattened(each, path)
    elif value is not None:
        yield f"{path}{value}"


def parts_of_events(events: Iterable[Fields], recorded_kinds: tuple[str, ...]) -> Parts:
    """`recorded_kinds` is the spec's `trace.record`. With no event of such a kind, the part was empty."""
    parts: Parts = {part: [] for part, (_, kind) in _LISTED.items() if not recorded_kinds or kind in recorded_kinds}
    for event in events:
        kind, data = event.get("event"), event.get("data")
        if not isinstance(data, dict):
            continue
        if kind in ("route_selected", "outcome_recorded"):
            parts["route"] = [str(data.get("route") or NO_ROUTE)]
        if kind == "outcome_recorded":
            parts[RULES] = _names(data.get("matched_rules"))
        for part, (member, own_kind) in _LISTED.items():
            if kind == own_kind:
                later = _names(data.get(member))
                # A later rule's allow replaces an earlier one of that name.
                replaced = {name.partition("=")[0] for name in later}
                kept = [name for name in parts.get(part, ()) if name.partition("=")[0] not in replaced]
                parts[part] = sorted({*kept, *later})
    return parts


def differences(before: Parts, after: Parts) -> list[tuple[str, str]]:
    """Each part that differs, with the words for it. What only follows from another difference is left out."""
    changed = [part for part in after if part in before and before[part] != after[part]]
    if "route" in changed:
        changed = [part for part in changed if part not in ("phases", _TERMS)]
    if changed != [RULES]:
        changed = [part for part in changed if part != RULES]
    return [(part, _in_words(part, before[part], after[part])) for part in changed]


def _in_words(part: str, before: list[str], after: list[str]) -> str:
    gained, lost = [name for name in after if name not in before], [name for name in before if name not in after]
    if part in ("route", "phases") or not (gained or lost):
        return f"{part} {', '.join(before) or 'none'} to {', '.join(after) or 'none'}"
    changes = [f"{verb} {', '.join(names)}" for verb, names in (("gain", gained), ("lose", lost)) if names]
    return f"{part} {', and '.join(changes)}"


def _names(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={json.dumps(each, sort_keys=True)}" for name, each in value.items()]
    return list(map(str, value)) if isinstance(value, list) else []
