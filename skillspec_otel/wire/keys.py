"""The names and limits of the wire format. Record fields are in `fields`; docs/wire-format.md explains both."""

from typing import Final

FORMAT_VERSION: Final = 2
READABLE_VERSIONS: Final = (1, 2)

MASK: Final = "[MASKED]"
"""What stands in the place of a masked value."""

# On every span.
FORMAT: Final = "skillspec.format"
RUN_ID: Final = "skillspec.run.id"
RUN_KEY: Final = "skillspec.run.key"
RUN_RECORDS: Final = "skillspec.run.records"
RUN_TRAILING: Final = "skillspec.run.trailing"
CHECKSUM: Final = "skillspec.checksum"
POLICY: Final = "skillspec.policy"  # a seal has it among its own attributes instead

# Where records are carried. Keys that end in a dot take a number.
STREAM: Final = "skillspec.stream"
SEQ: Final = "skillspec.seq"
LAYOUT: Final = "skillspec.layout"
LAYOUTS: Final = "skillspec.layouts."
EXTRA: Final = "skillspec.extra"
RAW: Final = "skillspec.raw."
PARTS: Final = "skillspec.parts"
PART: Final = "skillspec.part"

SEAL: Final = "skillspec.seal."
POINTER: Final = "skillspec.pointer"
RESOURCE: Final = "skillspec.resource"  # on a seal, for stores that drop the resource itself

# What STREAM says on spans that carry none of the three streams.
SEAL_STREAM: Final = "seal"
LATE_STREAM: Final = "late"

# Record fields that the code, too, looks at.
EVENT: Final = "skillspec.event"
SKILL_ID: Final = "skillspec.skill.id"
TASK: Final = "skillspec.input"
FINGERPRINT: Final = "skillspec.spec.fingerprint"
ROUTE: Final = "skillspec.route"
ROUTE_BASIS: Final = "skillspec.route_basis"
RULE_ID: Final = "skillspec.rule.id"
MATCHED_RULES: Final = "skillspec.matched_rules"
PHASE: Final = "skillspec.phase"
RSI_PREFIX: Final = "harness_rsi."
TASK_ID: Final = "harness_rsi.task.id"
ITEM_ID: Final = "harness_rsi.item.id"
PARENT_ID: Final = "harness_rsi.item.parent_id"
KIND: Final = "harness_rsi.kind"
SUBJECT_ID: Final = "harness_rsi.subject.id"
DURATION_MS: Final = "harness_rsi.item.duration_ms"
EVALUATION_NAME: Final = "harness_rsi.evaluation.name"
EVALUATION_VALUE: Final = "harness_rsi.evaluation.value"

FAULT: Final = "skillspec.fault"  # on a row that shows what went wrong in its run, and on that row's span

# On a published verdict, for searching.
VERDICT: Final = "skillspec.verdict"
VERDICT_REASON: Final = "skillspec.verdict_reason"
FINDINGS: Final = "skillspec.findings"

# The GenAI conventions' names, given for dashboards and never read back from our own spans.
GEN_AI_EVALUATION_NAME: Final = "gen_ai.evaluation.name"
GEN_AI_EVALUATION_VALUE: Final = "gen_ai.evaluation.score.value"
GEN_AI_EVALUATION_LABEL: Final = "gen_ai.evaluation.score.label"
GEN_AI_USAGE: Final = {
    "gen_ai.usage.input_tokens": ("skillspec.input_tokens", "skillspec.prompt_tokens"),
    "gen_ai.usage.output_tokens": ("skillspec.output_tokens", "skillspec.completion_tokens"),
    "gen_ai.usage.total_tokens": ("skillspec.total_tokens",),
}

# OpenInference's names, by which Phoenix and MLflow show a span. They are never read back either.
SPAN_KIND: Final = "openinference.span.kind"
INPUT: Final = "input.value"
OUTPUT: Final = "output.value"

STORED_BY_MLFLOW: Final = "mlflow.traceRequestId"
"""MLflow puts this on every span that it stores."""

RUN_SPAN: Final = "skillspec.run"
DECISION_SPAN: Final = "skillspec.decision"
EXECUTION_SPAN: Final = "skillspec.execution"
PHASE_SPAN: Final = "skillspec.phase"
RSI_HEADER_SPAN: Final = "skillspec.rsi"
EVALUATION_SPAN: Final = "gen_ai.evaluation.result"
PART_SPAN: Final = "skillspec.part"
SEAL_SPAN: Final = "skillspec.seal"
POINTER_SPAN: Final = "skillspec.pointer"

MAX_EVENTS: Final = 128
MAX_STRING_BYTES: Final = 2048
MAX_VALUE_BYTES: Final = MAX_STRING_BYTES - 1
"""Which leaves room for the character that `escaping` may put first."""
MAX_NAME_BYTES: Final = 256
MAX_SPAN_BYTES: Final = 256 * 2**10
