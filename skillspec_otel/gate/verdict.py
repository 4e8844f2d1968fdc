"""What `align` concludes of a run, and of them all."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from skillspec_otel.model.errors import Exit, SkillSpecOtelError, gravest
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
    "aligner_error",
]


class Finding(Struct, frozen=True):
    kind: Literal["violation", "failed_requirement", "phase_order", "failed_check", "unreported"]
    message: str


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


class MissingProof(Struct, frozen=True):
    cause: str
    id: str
    row: str | None
    """The ledger row that would supply it, as JSON; None if no row can."""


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
    key: str = ""
    skill_id: str | None = None
    route: str | None = None
    time: str | None = None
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

    @property
    def owner(self) -> Owner:
        return Owner(self.agent, self.session, self.branch, self.commit)

    @property
    def is_bad(self) -> bool:
        return self.verdict == "fail" or bool(self.findings)

    @property
    def label(self) -> str:
        return self.verdict or "error"


class Gate(Struct, kw_only=True):
    judgements: list[Judgement] = []
    errors: list[SkillSpecOtelError] = []
    notes: list[str] = []
    allow_unproven: bool = False
    require_observed: bool = False

    def lacks_observation(self, run: Judgement) -> bool:
        return self.require_observed and run.observation.status != "observed"

    def forgives(self, run: Judgement) -> bool:
        return self.allow_unproven and run.verdict == "unproven" and run.reason is None

    @property
    def exit_code(self) -> Exit:
        if any(run.is_bad for run in self.judgements):
            return Exit.FAILED
        is_proven = bool(self.judgements) and all(
            (run.verdict == "pass" or self.forgives(run)) and not self.lacks_observation(run) for run in self.judgements
        )
        return gravest([*(error.exit_code for error in self.errors), Exit.OK if is_proven else Exit.UNPROVEN])
