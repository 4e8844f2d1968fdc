"""A decision: what the evaluator returns to the harness, and the events that record it."""

import time
from hashlib import sha256
from typing import Any

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION_KINDS, Fields, event_file_name, event_record
from skillspec_otel.recorder.json_text import to_json
from skillspec_otel.runs.skillspec import find_skillspec
from skillspec_otel.runs.spec import fingerprint_of, read_skill_spec


class Phase(msgspec.Struct, frozen=True):
    id: str
    description: str | None = None
    requires: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """What the spec says to do for one task."""

    run_id: str
    """The run that holds it, which for a further decision is a linked one."""
    route: str | None
    basis: str | None = None
    rule_id: str | None = None
    reason: str | None = None
    matched_rules: tuple[str, ...] = ()
    route_order: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    allow: dict[str, Any] = {}
    elicit: tuple[str, ...] = ()
    after_success: tuple[str, ...] = ()
    phases: tuple[Phase, ...] = ()
    raw: dict[str, Any] = {}
    """All that `skillspec decide` printed."""


def decision_from(answer: Fields, run_id: str) -> Decision:
    derived = {
        "run_id": run_id,
        "matched_rules": [rule["id"] for rule in answer.get("matched_rules", ())],
        "phases": (answer.get("execution_plan") or {}).get("phases", ()),
        "raw": answer,
    }
    return msgspec.convert(answer | (answer.get("route_selection") or {}) | derived, Decision)


def event_records(events: list[Fields], run_id: str) -> list[bytes]:
    """The events' files, as SkillSpec would write them for this run."""
    records = []
    for seq, event in enumerate(events, 1):
        text = msgspec.json.format(to_json(event | {"run_id": run_id, "seq": seq}))
        records.append(event_record(event_file_name(seq, event["event_name"]), text))
    return records


def with_fields(own: Fields, given: Fields) -> Fields:
    """What we state of a record, and then the harness's fields. One that says otherwise is kept under another name."""
    record = own | given
    for name in own.keys() & given.keys():
        record[name] = own[name]
        if not (isinstance(given[name], str) and given[name] == own[name]):
            other_name = f"given_{name}"
            while other_name in record:
                other_name = f"given_{other_name}"
            record[other_name] = given[name]
    return record


def own_event(kind: str, data: Fields) -> Fields:
    if kind not in DECISION_KINDS:
        advice = f"Use one of {', '.join(DECISION_KINDS)}"
        raise InputError("run.decision", f"the aligner stops on an event of kind {kind!r}", advice)
    # A copy, since the harness may go on changing what it passed.
    data = msgspec.json.decode(to_json(with_fields({"event": kind}, data)))
    return {"timestamp_unix_ms": time.time_ns() // 10**6, "kind": kind, "data": dict(sorted(data.items()))}


def envelopes(own_events: list[Fields], spec_path: str | None) -> list[Fields]:
    """Events that the harness made itself, each with the facts of the whole decision, less those not to be recorded."""
    data = {event["kind"]: event["data"] for event in own_events}
    loaded, task = data.get("spec_loaded", {}), data.get("input_received", {}).get("input")
    spec = read_skill_spec(spec_path) if spec_path else None
    facts = {
        "skill_id": spec.id if spec else str(loaded.get("skill_id", "unknown")),
        "spec_schema": spec.schema if spec else str(loaded.get("schema", "skillspec/v0")),
        "spec_fingerprint": fingerprint_of(spec_path) if spec_path and find_skillspec() else None,
        "input_sha256": f"sha256:{sha256(task.encode()).hexdigest()}" if isinstance(task, str) else None,
    }
    recorded = spec.trace.record if spec and spec.trace and spec.trace.record else DECISION_KINDS
    return [
        {
            "schema": "skillspec.trace/v0",
            "run_id": None,
            "seq": None,
            "timestamp_unix_ms": event["timestamp_unix_ms"],
            **{name: value for name, value in facts.items() if value is not None},
            "event": event["kind"],
            "event_name": event["kind"],
            "data": event["data"],
        }
        for event in own_events
        if event["kind"] in recorded
    ]
