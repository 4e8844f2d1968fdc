"""What keeps a run from passing the gate, and which of that the team has chosen to live with."""

from collections.abc import Iterable
from contextlib import suppress
from typing import get_args

from msgspec import Struct

from skillspec_otel.gate.baseline import Baseline
from skillspec_otel.gate.sharing import Sharing
from skillspec_otel.gate.verdict import FAIL, NOT_OBSERVED, UNPROVEN, FailRate, Forgiven, Gate, Judgement, Reason
from skillspec_otel.model.errors import InputError

# An error of the aligner, or in a spec, is also an error of the command, which nothing forgives.
ALLOWABLE = (UNPROVEN, *(reason for reason in get_args(Reason) if reason not in ("aligner_error", "invalid_spec")))


class GateRules(Struct, frozen=True, kw_only=True):
    allow: frozenset[str] = frozenset()
    require_observed: bool = False
    max_fail_rate: float | None = None
    baseline: Baseline | None = None
    update_baseline: bool = False

    def may_forgive_reason_of(self, run: Judgement) -> bool:
        if not run.reason:
            return False
        is_in_baseline = self.baseline is not None and (self.update_baseline or self.baseline.accepts(run, run.reason))
        return run.reason in self.allow or is_in_baseline


def allowed_reasons(given: str | Iterable[str]) -> frozenset[str]:
    lists = [given] if isinstance(given, str) else given
    names = {name.strip().lower().replace("-", "_") for text in lists for name in text.split(",")} - {""}
    if unknown := names.difference(ALLOWABLE):
        advice = f"Use any of {', '.join(ALLOWABLE)}. To accept a failure, use --baseline or --max-fail-rate"
        raise InputError("--allow", f"{min(unknown)!r} is no reason that can be forgiven", advice)
    return frozenset(names)


def fail_rate_limit(given: str | float) -> float:
    text = str(given).strip()
    with suppress(ValueError):
        if 0 <= (rate := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) < 1:
            return rate
    raise InputError("--max-fail-rate", f"{text!r} is not a share under 100%", "Write it like 5% or 0.05")


def apply_rules(gate: Gate, rules: GateRules) -> None:
    """Sort each run's troubles into those that block the gate and those that are forgiven."""
    sharing = Sharing()
    if rules.update_baseline and gate.errors:
        gate.notes.append("The baseline was not updated, since there are errors.")
    elif rules.baseline and rules.update_baseline:
        rules.baseline.update(
            [(run, [t for t in _troubles_of(run, rules) if t not in rules.allow]) for run in gate.runs]
        )
    for run in gate.runs:
        options = {trouble: _option_that_forgives(run, trouble, rules) for trouble in _troubles_of(run, rules)}
        run.forgiven = sharing.list_of(Forgiven(trouble, option) for trouble, option in options.items() if option)
        run.blocking = sharing.list_of(trouble for trouble, option in options.items() if not option)
    if rules.max_fail_rate is not None:
        gate.fail_rate = _fail_rate(gate.runs, rules.max_fail_rate)
        for run in (run for run in gate.runs if gate.fail_rate.is_within_limit and run.blocking_failures):
            run.forgiven = run.forgiven + [Forgiven(trouble, "--max-fail-rate") for trouble in run.blocking_failures]
            run.blocking = [trouble for trouble in run.blocking if trouble not in run.failures]


def _option_that_forgives(run: Judgement, trouble: str, rules: GateRules) -> str | None:
    if trouble in rules.allow:
        return "--allow-unproven" if trouble == UNPROVEN else "--allow"
    return "--baseline" if rules.baseline and rules.baseline.accepts(run, trouble) else None


def _troubles_of(run: Judgement, rules: GateRules) -> list[str]:
    lacks_proof = [run.reason or UNPROVEN] if run.verdict not in ("pass", FAIL) else []
    # Nothing is checked against the forbids of a run that was not judged, so its reason says it all.
    is_unwatched = rules.require_observed and run.observation.status != "observed" and not run.reason
    return [*run.failures, *lacks_proof, *([NOT_OBSERVED] if is_unwatched else [])]


def _fail_rate(runs: list[Judgement], limit: float) -> FailRate:
    """A failure that the baseline accepts is neither a failure nor a success."""
    counted = [run for run in runs if run.blocking_failures or (run.could_have_failed and not run.is_bad)]
    return FailRate(sum(bool(run.blocking_failures) for run in counted), len(counted), limit)
