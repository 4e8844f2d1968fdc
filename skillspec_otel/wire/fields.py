"""The one table of record fields. It drives the mapping in both directions, and masking."""

from typing import Final

from msgspec import Struct

from skillspec_otel.model.records import DECISION, LEDGER, RSI
from skillspec_otel.wire import keys


class Field(Struct, frozen=True):
    attribute: str
    type: type = str
    """str, int, bool, list (of strings) or float (any number). A value of another type travels as unknown."""
    shared: bool = False
    """Stated once on the span, not on each of its events."""
    decisive: bool = False
    """The aligner's verdict or findings turn on its text."""
    content: bool = False
    """Withheld by `--content none`, as are all unknown fields."""


type Table = dict[str, Field | Table]


def _plain(kind: type, *names: str) -> Table:
    return {name: Field(f"skillspec.{name}", kind) for name in names}


def _decisive(kind: type, *names: str) -> Table:
    return {name: Field(f"skillspec.{name}", kind, decisive=True) for name in names}


_SCHEMA = Field("skillspec.schema", shared=True)
_RUN_ID = Field(keys.RUN_ID, shared=True)
_EVENT = Field(keys.EVENT, decisive=True)
_SKILL_ID = Field(keys.SKILL_ID, shared=True, decisive=True)
_SPEC_SCHEMA = Field("skillspec.spec.schema", shared=True, decisive=True)
_ROUTE_SELECTION: Table = {
    "route": Field(keys.ROUTE, decisive=True),
    "basis": Field(keys.ROUTE_BASIS, decisive=True),
    "rule_id": Field(keys.RULE_ID, decisive=True),
    "reason": Field("skillspec.reason", decisive=True),
}
TASK_TEXT: Final = Field(keys.TASK, decisive=True, content=True)
TASK_HASH: Final = Field("skillspec.input_sha256", shared=True, decisive=True)
COMMAND: Final = Field("skillspec.command", content=True)

_DECISION: Table = {
    "schema": _SCHEMA,
    "run_id": _RUN_ID,
    "seq": Field(keys.SEQ, int),
    "timestamp_unix_ms": Field("skillspec.timestamp_unix_ms", int, shared=True),
    "skill_id": _SKILL_ID,
    "spec_schema": _SPEC_SCHEMA,
    "spec_fingerprint": Field(keys.FINGERPRINT, shared=True, decisive=True),
    "input_sha256": TASK_HASH,
    "event": _EVENT,
    "event_name": _EVENT,
    "data": {
        "event": _EVENT,
        "input": TASK_TEXT,
        "skill_id": _SKILL_ID,
        "schema": _SPEC_SCHEMA,
        "matched": Field("skillspec.rule.matched", bool),
        **_ROUTE_SELECTION,
        "route_selection": _ROUTE_SELECTION,
        "matched_rules": Field(keys.MATCHED_RULES, list, decisive=True),
        **_decisive(list, "forbid", "elicit", "after_success"),
        **_plain(list, "route_order"),
    },
}

_LEDGER: Table = {
    "schema": _SCHEMA,
    "run_id": _RUN_ID,
    "event": _EVENT,
    "phase": Field(keys.PHASE, decisive=True),
    **_decisive(str, "requirement", "id", "obligation_id", "executor", "status"),
    "evidence": {"kind": Field("skillspec.evidence.kind"), "ref": Field("skillspec.evidence.ref", content=True)},
    "source": {"skill": Field("skillspec.source.skill")},
    "message": Field("skillspec.message", content=True),
    "command": COMMAND,
    **_plain(str, "ts", "workspace", "tool", "operation_kind", "execution_mode", "response_id", "lease_id"),
    **_plain(str, "metrics_source"),
    **_plain(bool, "through_rote", "timed_out", "stdout_captured", "stderr_captured", "ready", "anonymous"),
    **_plain(bool, "included_result", "included_alignment", "included_evidence", "included_token_savings"),
    **_plain(bool, "fallback_needed"),
    **_plain(int, "at_unix_ms", "exit_code", "total_tokens", "input_tokens", "output_tokens", "prompt_tokens"),
    **_plain(int, "completion_tokens", "context_tokens", "query_result_tokens", "cached_tokens", "saved_tokens"),
    **_plain(int, "response_tokens_cached", "agent_visible_tokens", "artifact_tokens_preserved", "avoided_tokens"),
    **_plain(float, "reduction_percent"),
}

RSI_HEADER: Final[Table] = {
    "schema_version": Field("harness_rsi.schema_version"),
    "scope_boundary": Field("harness_rsi.scope_boundary"),
    "task_id": Field(keys.TASK_ID),
    "harness_version": Field("harness_rsi.harness.version"),
}
RSI_ITEM: Final[Table] = {
    "item_id": Field(keys.ITEM_ID),
    "parent_id": Field(keys.PARENT_ID),
    "kind": Field(keys.KIND),
    "name": Field("harness_rsi.item.name"),
    "time": Field("harness_rsi.item.time"),
    "harness_rsi.scope": Field("harness_rsi.scope"),
    "subject": {"id": Field(keys.SUBJECT_ID), "version": Field("harness_rsi.subject.version")},
    "harness_rsi.evaluation": {
        "name": Field(keys.EVALUATION_NAME),
        "value": Field(keys.EVALUATION_VALUE, float),
        "target": Field("harness_rsi.evaluation.target", float),
        "weight": Field("harness_rsi.evaluation.weight", float),
        "bound": Field("harness_rsi.evaluation.bound"),
    },
    "duration_ms": Field(keys.DURATION_MS, float),
    "error_type": Field("harness_rsi.item.error_type"),
    "tool_class": Field("harness_rsi.tool.class", decisive=True),
    "call_outcome": Field("harness_rsi.tool.outcome", decisive=True),
}
_RSI: Table = {"trace_id": _RUN_ID, **RSI_HEADER, **RSI_ITEM}

TABLES: Final[dict[str, Table]] = {DECISION: _DECISION, LEDGER: _LEDGER, RSI: _RSI, keys.LATE_STREAM: _RSI}
