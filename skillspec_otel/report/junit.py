"""Verdicts as JUnit XML. A test case is green or skipped only where the gate lets its run through."""

from __future__ import annotations

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from skillspec_otel.gate.verdict import Gate
from skillspec_otel.model.text import printable
from skillspec_otel.report import summary


def junit(gate: Gate) -> bytes:
    suites: dict[str, list[TestCase]] = {}
    for run in gate.judgements:
        skill = printable(run.skill_id or "unknown")
        case = TestCase(printable(run.run_id), skill)
        seen, is_unwatched = list(map(printable, summary.what_was_seen(gate, run))), gate.lacks_observation(run)
        if seen:
            case.system_out = "\n".join(seen)
        if run.verdict != "pass" or run.findings or is_unwatched:
            lines = [*map(printable, summary.why(run)), *(seen if is_unwatched else ())]
            kind = Failure if run.is_bad else Skipped if gate.forgives(run) and not is_unwatched else Error
            result = kind(f"{run.label}: {'; '.join(lines)}", run.reason or run.label)
            result.text = "\n".join(
                [*lines, *run.how_to_mend, *(printable(proof.row or proof.id) for proof in run.missing_proof)]
            )
            case.result = [result]
        suites.setdefault(skill, []).append(case)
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
