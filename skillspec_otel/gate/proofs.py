"""What a harness should record to supply the proof that the aligner found missing.

The aligner's digest suggests one kind of row for every obligation, but for some ids it accepts only other evidence.
The rows here are those that SkillSpec 0.2.2 does accept, and a test holds each of them to the real aligner.
"""

import json
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from skillspec_otel.gate.verdict import MissingProof
from skillspec_otel.model.faults import FORBIDS_OF_DIRECT_SHELL
from skillspec_otel.model.records import Fields

_ANY = "..."
_PROCESS: Fields = {"event": "process_started", "command": _ANY}
_IN_BACKGROUND: Fields = {"event": "background_process_started", "command": _ANY, "lease_id": _ANY}
_DISCOVERY: Fields = {"event": "adapter_discovery_finished"}
_READINESS: Fields = {"event": "cli_readiness_check_finished", "ready": True}
_FINAL_RESPONSE: Fields = {
    "event": "final_response_sent",
    **{f"included_{part}": True for part in ("result", "evidence", "alignment", "token_savings")},
}

_BY_ROTE = ("cli_invocations_use_rote_exec", "run_cli_only_through_rote_exec", *FORBIDS_OF_DIRECT_SHELL)
_IN_A_WORKSPACE = ("durable_work_requires_named_workspace", "rote_exec_outside_workspace", "anonymous_workspace")
_OF_DISCOVERY = (
    "external_service_tasks_are_adapter_first",
    "skipping_adapter_discovery",
    "discover_relevant_rote_adapters",
    "identify_required_services_and_tools",
)
_OF_READINESS = ("skipping_cli_readiness_check", "verify_adapter_or_cli_readiness", "preflight_cli_fallback")
_OF_THE_BACKGROUND = ("user_tracked_background_process", "long_noninteractive_jobs_use_background")
_OF_THE_FINAL_RESPONSE = (
    "report_workspace_evidence_and_token_math",
    "record_final_response_sent_event",
    "final_summary_without_trace_math",
    "final_summary_without_workspace",
    "summarize_evidence",
)
_ROWS_BY_OBLIGATION: dict[str, list[Fields]] = {
    "adapter_first_cli_fallback": [_DISCOVERY, _READINESS, _PROCESS],
    "compute_workspace_trace": [{"event": "workspace_trace_collected"}],
    "compute_workspace_stats": [{"event": "stats_collected"}],
    **{name: [_PROCESS] for name in ("background_process", "one_shot_process", "untracked_stdout_scrollback")},
    **{name: [_PROCESS] for name in _BY_ROTE},
    **{name: [{"event": "workspace_created", "workspace": _ANY}] for name in _IN_A_WORKSPACE},
    **{name: [_DISCOVERY] for name in _OF_DISCOVERY},
    **{name: [_READINESS] for name in _OF_READINESS},
    **{name: [_IN_BACKGROUND, {"event": "process_wait_finished", "lease_id": _ANY}] for name in _OF_THE_BACKGROUND},
    **{name: [_FINAL_RESPONSE] for name in _OF_THE_FINAL_RESPONSE},
}
# These obligations hold only if every process has these fields.
_ON_EVERY_PROCESS: dict[str, Fields] = {
    **{name: {"executor": "rote_exec"} for name in (*_BY_ROTE, "adapter_first_cli_fallback")},
    **{name: {"workspace": _ANY} for name in _IN_A_WORKSPACE},
    "untracked_stdout_scrollback": {"stdout_captured": True},
}
_EVENTS_BY_CHECK = {
    "forbids": "forbid_added",
    "elicitations": "elicitation_requested",
    "after_success": "after_success_scheduled",
    "route_selection_basis": "outcome_recorded",
}
_OCCASIONS_BY_CAUSE = {
    "route_fulfillment": "When the route's work is done",
    "route_check": "When this check of the route is made",
    "forbid_no_violation": "To show that this forbid was kept",
    "elicitation": "When the user answers this question",
    "after_success": "When this closing step is done",
    "phase_requirement": "When this requirement is met",
}


class _Group(msgspec.Struct):
    kind: str
    items: list[msgspec.Raw]


class _Digest(msgspec.Struct):
    groups: list[_Group]


_decode_digest = msgspec.json.Decoder(_Digest).decode


def missing_proof(report: Fields, proof_digest: bytes) -> list[MissingProof]:
    """A proof that takes several rows is there once for each."""
    process: Fields = {}
    for obligation in report.get("obligations", ()):
        process |= _ON_EVERY_PROCESS.get(obligation["id"], {})
    needs = msgspec.json.encode(process)
    groups = _decode_digest(proof_digest).groups
    return [proof for group in groups for item in group.items for proof in _remembered(group.kind, bytes(item), needs)]


@lru_cache(maxsize=4096)
def _remembered(cause: str, item: bytes, process: bytes) -> tuple[MissingProof, ...]:
    """Runs of one route mostly lack the same proof."""
    return tuple(_proofs(cause, msgspec.json.decode(item), msgspec.json.decode(process)))


def _proofs(cause: str, item: Fields, process: Fields) -> Iterator[MissingProof]:
    """`process` has the fields that this run's obligations, taken together, need on every process."""
    name = item["id"]
    expected, observed = item.get("expected_evidence") or item["needed"], item.get("observed_evidence") or ""

    def proof(advice: str, row: Fields | None = None, **more: str) -> MissingProof:
        text = row and json.dumps(row, ensure_ascii=False)
        return MissingProof(cause, name, text or None, advice, expected, observed, **more)

    if cause == "decision_trace":
        if event := _EVENTS_BY_CHECK.get(name):
            yield proof(f"Add {event} to the spec's trace.record. No row can supply it", trace_record=event)
        else:
            yield proof(f"Have the harness write {name} in each decision event. No row can supply it")
        return
    rows = [_from_digest(item)] if cause == "phase_requirement" else _ROWS_BY_OBLIGATION.get(name, [_from_digest(item)])
    for row in rows:
        if row is _PROCESS and _lacks_fields_on_a_process(name, observed):
            fields = _ON_EVERY_PROCESS[name]
            advice = f"Record every process_started with {_in_words(fields)}. A further row cannot supply it"
            yield proof(advice, on_every_process=json.dumps(fields))
        else:
            full = row | process if row in (_PROCESS, _IN_BACKGROUND) else row
            details = _in_words({key: value for key, value in full.items() if key not in ("event", "status")})
            occasion = _OCCASIONS_BY_CAUSE.get(cause, "When this is done")
            yield proof(f"{occasion}, record {full['event']}{details and f' with {details}'}", full)


def _lacks_fields_on_a_process(name: str, observed: str) -> bool:
    """Whether the aligner saw processes, and they were not as this obligation needs them."""
    if name == "adapter_first_cli_fallback":
        return False  # it does not say. The forbids that go with this route do
    return name in _ON_EVERY_PROCESS and not observed.startswith(("no process-start", "no execution trace"))


def _from_digest(item: Fields) -> Fields:
    row: Fields = {}
    for field in item.get("required_fields", ()):
        name, _, choices = field.partition("=")
        value = choices.partition("|")[0] or item.get(name) or _ANY
        outer, _, inner = name.partition(".")
        row[outer] = row.get(outer, {}) | {inner: value} if inner else value
    return row


def _in_words(fields: Fields) -> str:
    def shown(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    return ", ".join(
        name if value == _ANY or isinstance(value, dict) else f"{name}={shown(value)}" for name, value in fields.items()
    )
