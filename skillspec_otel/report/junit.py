"""Verdicts as JUnit XML. A test case is green or skipped only where the gate lets its run through."""

from collections import Counter

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.model.text import printable
from skillspec_otel.report import summary
from skillspec_otel.report.layout import shortened

_LONGEST_NAME = 200


def junit(gate: Gate) -> bytes:
    """A case is named by its task, which comes again from one job to the next, as a run's id does not."""
    suites: dict[str, list[TestCase]] = {}
    uses: Counter[tuple[str, str]] = Counter()
    for run in gate.runs:
        skill, name = printable(run.skill_id or "unknown"), printable(shortened(run.task or run.run_id, _LONGEST_NAME))
        uses[skill, name] += 1
        suites.setdefault(skill, []).append(_case(run, f"{name} ({uses[skill, name]})".removesuffix(" (1)"), skill))
    for error in gate.errors:
        case = TestCase(printable(error.place), "skillspec-otel")
        case.result = [Error(printable(error), type(error).__name__)]
        suites.setdefault("skillspec-otel", []).append(case)
    document = JUnitXml("SkillSpec alignment")
    for name, cases in suites.items():
        suite = TestSuite(name)
        suite.add_testcases(cases)
        document.append(suite)
    document.update_statistics()
    return b'<?xml version="1.0" encoding="utf-8"?>\n' + bytes(document.tostring()) + b"\n"


def _case(run: Judgement, name: str, skill: str) -> TestCase:
    case, seen = TestCase(name, skill), summary.what_was_seen(run)
    case.system_out = "\n".join(map(printable, [f"run {run.run_id}", *seen]))
    if run.blocking or run.forgiven:
        lines = [*(summary.why(run) or seen), *summary.how_forgiven(run)]
        kind = Failure if run.blocking_failures else Error if run.blocking else Skipped
        result = kind(printable(f"{run.label}: {'; '.join(lines)}"), run.reason or run.label)
        advice = [f"{proof.id}: {proof.advice}." for proof in run.missing_proof]
        advice += [summary.WARNING_ON_PROOF] if advice else []
        result.text = "\n".join(map(printable, [f"run {run.run_id}", *lines, *run.how_to_mend, *advice]))
        case.result = [result]
    return case
