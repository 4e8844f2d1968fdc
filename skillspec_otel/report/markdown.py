"""Verdicts as Markdown, for a CI summary."""

from __future__ import annotations

from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.model.text import counted, markdown_text
from skillspec_otel.report import summary

_MOST_RUNS_LISTED = 50
_MOST_PROOFS_A_CAUSE = 5


def _table(header: list[str], rows: list[list[object]]) -> list[str]:
    lines = [header, ["---"] * len(header), *([markdown_text(cell) for cell in row] for row in rows)]
    return [*(f"| {' | '.join(line)} |" for line in lines), ""]


def _needs_a_look(gate: Gate, run: Judgement) -> bool:
    return run.is_bad or bool(run.reason or run.observation.excused) or gate.lacks_observation(run)


def markdown(gate: Gate) -> str:
    lines = ["## SkillSpec alignment", "", f"**{summary.conclusion(gate)}** {summary.tally(gate)}", ""]
    if gate.judgements:
        columns = ["pass", "fail", "unproven", "with_findings", "decision_only"]
        by_skill = summary.counts_by(gate, lambda run: run.skill_id)
        rows: list[list[object]] = [
            [skill, *(found[column] for column in columns)] for skill, found in by_skill.items()
        ]
        lines += _table(["Skill", *(column.replace("_", " ").capitalize() for column in columns)], rows)
    if troubled := [run for run in summary.worst_first(gate) if _needs_a_look(gate, run)]:
        rows = [
            [
                run.label,
                run.run_id,
                "; ".join(["; ".join(summary.why(run))[:500], *summary.what_was_seen(gate, run)]).removeprefix("; "),
            ]
            for run in troubled[:_MOST_RUNS_LISTED]
        ]
        lines += ["### Runs to look at", "", *_table(["Verdict", "Run", "Why"], rows)]
        if len(troubled) > len(rows):
            lines += [f"And {counted(len(troubled) - len(rows), 'more run')}.", ""]
    lines += [f"{markdown_text(advice)}\n" for advice in summary.how_to_mend(gate)]
    if causes := summary.causes_of_missing_proof(gate):
        rows = [[c.title, count, row] for c in causes for count, row in c.proofs[:_MOST_PROOFS_A_CAUSE]]
        lines += ["### Missing proof", "", *_table(["Cause", "Runs", "The row that would supply it"], rows)]
    lines += [f"- {markdown_text(error)}" for error in gate.errors[:_MOST_RUNS_LISTED]]
    return "\n".join(lines).rstrip() + "\n"
