"""Judged runs in groups, with the figures that a lead asks for. `stats`, the page and the Markdown all show these."""

from collections import Counter
from collections.abc import Callable, Iterable
from math import hypot, sqrt
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from skillspec_otel.gate.specs import Specs
from skillspec_otel.gate.verdict import Judgement, Outcome
from skillspec_otel.model.errors import Exit, SkillSpecOtelError, gravest
from skillspec_otel.runs.spec import read_skill_spec

By = Literal["skill", "route", "rule", "spec", "day", "agent", "proof"]
UNKNOWN = "unknown"

_Z = 1.959964  # for 95%


class Estimate(Struct):
    value: float
    low: float
    high: float
    """The 95% interval."""


class Tokens(Struct):
    runs: int
    """Those that say. The others are in no figure."""
    total: int
    mean: int


class Group(Struct, kw_only=True):
    skill_id: str | None
    """Routes, rules, versions and proofs belong to one skill, however they are named."""
    name: str
    runs: int
    outcomes: dict[Outcome, int]
    could_have_failed: int
    fail_rate: Estimate | None
    """Among those."""
    tokens: Tokens | None
    estimated_tokens: Tokens | None
    description: str | None = None
    """Of a version, its commit's day and subject. Of a proof, what the harness should record."""
    expected_evidence: str | None = None
    """Of a proof, in the aligner's words."""
    change: Estimate | None = None
    """Of a version: its fail rate less that of the version before it."""
    trend: Literal["worse", "better", "unclear"] | None = None


class Stats(Struct, kw_only=True):
    by: By
    runs: int
    groups: list[Group]
    errors: list[SkillSpecOtelError] = []
    notes: list[str] = []

    @property
    def exit_code(self) -> Exit:
        return gravest(error.exit_code for error in self.errors)


class _Key(NamedTuple):
    skill_id: str | None
    name: str


def _of_its_skill(run: Judgement, names: Iterable[str | None]) -> list[_Key]:
    return [_Key(run.skill_id or UNKNOWN, name or UNKNOWN) for name in dict.fromkeys(names)]


_KEYS: dict[By, Callable[[Judgement], list[_Key]]] = {
    "skill": lambda run: [_Key(None, run.skill_id or UNKNOWN)],
    "day": lambda run: [_Key(None, run.day or UNKNOWN)],
    "agent": lambda run: [_Key(None, run.agent or UNKNOWN)],
    "route": lambda run: _of_its_skill(run, [run.route]),
    "rule": lambda run: _of_its_skill(run, run.matched_rules or ()),
    "spec": lambda run: _of_its_skill(run, [run.spec_fingerprint]),
    "proof": lambda run: _of_its_skill(run, (proof.id for proof in run.missing_proof)),
}


def groups_of(runs: Iterable[Judgement], by: By) -> list[Group]:
    """The worst first, but days and versions in the order of time. A run can be in several rules' or proofs' groups."""
    members: dict[_Key, list[Judgement]] = {}
    for run in sorted(runs, key=lambda run: run.time or UNKNOWN):
        for key in _KEYS[by](run):
            members.setdefault(key, []).append(run)
    groups = [_group(key, own) for key, own in members.items()]
    if by == "proof":
        for group, own in zip(groups, members.values(), strict=True):
            proofs = [proof for proof in own[-1].missing_proof if proof.id == group.name]
            group.description = ". ".join(dict.fromkeys(proof.advice for proof in proofs))
            group.expected_evidence = proofs[0].expected_evidence
        # A run with no ledger lacks every proof, which says little of any one.
        return sorted(groups, key=lambda group: (group.outcomes["decision_only"] - group.runs, -group.runs))
    if by in ("day", "spec"):
        return sorted(groups, key=lambda group: group.skill_id or "")
    return sorted(groups, key=_badness, reverse=True)


def with_what_specs_add(groups: list[Group], by: By, runs: list[Judgement], specs: Specs) -> list[Group]:
    if by == "rule":
        return _rules_that_never_fired(groups, runs, specs) + groups
    if by == "spec":
        for earlier, group in zip([None, *groups], groups, strict=False):
            _name_by_commit(group, specs)
            if earlier and earlier.skill_id == group.skill_id and earlier.fail_rate and group.fail_rate:
                group.change = change = _difference(group.fail_rate, earlier.fail_rate)
                group.trend = "worse" if change.low > 0 else "better" if change.high < 0 else "unclear"
    return groups


def _rules_that_never_fired(fired: list[Group], runs: list[Judgement], specs: Specs) -> list[Group]:
    """Only of skills that had runs, since nothing is known of the others' rules."""
    known = {_Key(group.skill_id, group.name) for group in fired}
    tried = Counter(run.skill_id for run in runs if run.skill_id and run.matched_rules is not None)
    never = []
    for skill_id, count in sorted(tried.items()):
        rules = (str(rule.get("id")) for file in specs.files_of(skill_id) for rule in read_skill_spec(file).rules)
        for key in (_Key(skill_id, rule) for rule in dict.fromkeys(rules) if _Key(skill_id, rule) not in known):
            never.append(_group(key, []))
            never[-1].description = f"never fired in {count:,} of its skill's runs"
    return never


def _name_by_commit(group: Group, specs: Specs) -> None:
    """By the first that has it, since a revert brings a version back."""
    old = next(reversed(list(specs.committed(group.skill_id or "", group.name))), None)
    if old and old.repository and old.commit and (commit := old.repository.commit(old.commit)):
        group.name, group.description = commit.id[:12], f"{commit.day} {commit.subject}"
    elif group.name != UNKNOWN:
        group.name, group.description = group.name[: len("sha256:") + 12], "in no commit"


def _group(key: _Key, runs: list[Judgement]) -> Group:
    outcomes = Counter(run.outcome for run in runs)
    at_risk = sum(run.could_have_failed for run in runs)
    return Group(
        skill_id=key.skill_id,
        name=key.name,
        runs=len(runs),
        outcomes={outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        could_have_failed=at_risk,
        fail_rate=wilson_interval(outcomes["failed"], at_risk) if at_risk else None,
        tokens=_tokens([run.tokens for run in runs]),
        estimated_tokens=_tokens([run.estimated_tokens for run in runs]),
    )


def _badness(group: Group) -> tuple[int, float, int, int]:
    unjudged = group.outcomes["incomplete"] + group.outcomes["not_judged"]
    return group.outcomes["failed"], group.fail_rate.value if group.fail_rate else 0, unjudged, group.runs


def _tokens(counts: list[int | None]) -> Tokens | None:
    known = [count for count in counts if count is not None]
    return Tokens(len(known), sum(known), sum(known) // len(known)) if known else None


def wilson_interval(hits: int, count: int) -> Estimate:
    """Written out, since the libraries that have it take longer to import than most reports take to make."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return Estimate(hits / count, max(middle - margin, 0), min(middle + margin, 1))


def _difference(first: Estimate, second: Estimate) -> Estimate:
    """Newcombe's interval, from the two of Wilson's."""
    value = first.value - second.value
    below = hypot(first.value - first.low, second.high - second.value)
    above = hypot(first.high - first.value, second.value - second.low)
    return Estimate(value, value - below, value + above)
