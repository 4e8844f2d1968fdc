"""What `align` concludes of a run, and of them all."""

from typing import Literal

from msgspec import Struct, field

from skillspec_otel.model.errors import Exit, SkillSpecOtelError, gravest
from skillspec_otel.model.faults import FaultKind
from skillspec_otel.model.observed import Owner
from skillspec_otel.model.problems import ProblemKind
from skillspec_otel.model.run import Status

Verdict = Literal["pass", "fail", "unproven"]
Reason = Literal[
    "incomplete",
    "open",
    "unfinished",
    "changed_since_import",
    "masked",
    "no_decision",
    "unknown_spec",
    "spec_changed",
    "invalid_spec",
    "aligner_error",
]
Outcome = Literal["failed", "incomplete", "not_judged", "unproven", "decision_only", "passed"]
"""Each run has exactly one, so their counts add up. They stand here with the worst first."""

# A trouble is one of these, a reason, or the kind and name of a finding.
FAIL, UNPROVEN, NOT_OBSERVED = "fail", "unproven", "not_observed"


class Finding(Struct, frozen=True):
    kind: Literal[FaultKind, "phase_order", "failed_check", "unreported"]
    message: str
    name: str = ""
    """Of the forbid, requirement, phase or check, if it has one."""


ForbidState = Literal["kept", "broken", "not_observed"]


class Observation(Struct, kw_only=True):
    """What the harness saw of a run."""

    status: Literal["observed", "cut_off", "in_part", "not_observed"] = "not_observed"
    """It is `cut_off` if its last turn never ended, and seen `in_part` if some of its work went unwatched."""
    resumed: bool = False
    interrupted: bool = False
    forbids: dict[str, ForbidState] = {}
    excused: list[str] = []
    """Calls that might have broken a forbid, and why they are no finding."""
    unchecked: list[str] = []
    """The forbids for which nothing says which calls would break them."""


class MissingProof(Struct, frozen=True):
    cause: str
    id: str
    row: str | None
    """The form of the row that the harness should record, as JSON; None if no further row can supply it."""
    advice: str
    expected_evidence: str
    observed_evidence: str
    """These two are in the aligner's words."""
    trace_record: str | None = None
    """The kind of event that the spec's `trace.record` lacks."""
    on_every_process: str | None = None
    """The fields that each row of a process needs, as JSON."""


class Forgiven(Struct, frozen=True):
    trouble: str
    by: str
    """The option."""


class Judgement(Struct, kw_only=True):
    run_id: str
    status: Status
    path: str | None
    verdict: Verdict | None
    """None if the aligner stopped with an error."""
    reason: Reason | None = None
    """Why the verdict is not the aligner's own."""
    detail: str = ""
    problems: list[str] = []
    """Why the run is not whole, if it is not."""
    problem_kinds: list[ProblemKind] = []
    how_to_mend: list[str] = []
    findings: list[Finding] = []
    missing_proof: list[MissingProof] = []
    requirements_without_rows: list[str] = []
    """Of phases. The aligner lists these, and they do not enter its verdict."""
    key: str = ""
    skill_id: str | None = None
    route: str | None = None
    time: str | None = None
    task: str | None = None
    matched_rules: list[str] | None = None
    spec_fingerprint: str | None = None
    tokens: int | None = None
    estimated_tokens: int | None = None
    decision_only: bool = False
    spec: str | None = None
    decides_differently: bool | None = None
    """With `spec_changed`: whether today's spec would."""
    differences: list[str] = []
    agent: str | None = None
    session: str | None = None
    branch: str | None = None
    commit: str | None = None
    observation: Observation = field(default_factory=Observation)
    blocking: list[str] = []
    """Its troubles that keep the gate from passing."""
    forgiven: list[Forgiven] = []

    @property
    def owner(self) -> Owner:
        return Owner(self.agent, self.session, self.branch, self.commit)

    @property
    def is_bad(self) -> bool:
        return self.verdict == "fail" or bool(self.findings)

    @property
    def label(self) -> str:
        return self.verdict or "error"

    @property
    def day(self) -> str | None:
        return self.time and self.time[:10]

    @property
    def outcome(self) -> Outcome:
        if self.is_bad:
            return "failed"
        if self.reason:
            return "incomplete" if self.reason in ("incomplete", "open", "changed_since_import") else "not_judged"
        if self.verdict == "pass":
            return "passed"
        return "decision_only" if self.decision_only else "unproven"

    @property
    def could_have_failed(self) -> bool:
        """Runs that were not judged, or did nothing, would make any rate of failure look better than it is."""
        return self.is_bad or not (self.reason or self.decision_only)

    @property
    def failures(self) -> list[str]:
        """Those of its troubles that make it bad."""
        named = (f"{finding.kind} {finding.name}".strip() for finding in self.findings)
        return list(dict.fromkeys([*([FAIL] if self.verdict == FAIL else []), *named]))

    @property
    def blocking_failures(self) -> list[str]:
        return [trouble for trouble in self.failures if trouble in self.blocking]


class FailRate(Struct):
    failed: int
    runs: int
    limit: float

    @property
    def is_within_limit(self) -> bool:
        return not self.failed or self.failed / self.runs <= self.limit


class Gate(Struct, kw_only=True):
    runs: list[Judgement] = []
    errors: list[SkillSpecOtelError] = []
    notes: list[str] = []
    fail_rate: FailRate | None = None
    """If there is a limit on it."""
    published: bool | None = None
    """If that was asked for."""

    @property
    def exit_code(self) -> Exit:
        if any(run.blocking and run.blocking_failures for run in self.runs):
            return Exit.FAILED
        is_proven = bool(self.runs) and not any(run.blocking for run in self.runs)
        return gravest([*(error.exit_code for error in self.errors), Exit.OK if is_proven else Exit.UNPROVEN])

    @property
    def ok(self) -> bool:
        return self.exit_code == Exit.OK
