"""Verdicts as Markdown, for a CI summary."""

from collections.abc import Sequence

from skillspec_otel.gate.stats import groups_of
from skillspec_otel.gate.verdict import Gate
from skillspec_otel.model.text import counted, markdown_text
from skillspec_otel.report import summary
from skillspec_otel.report.layout import markdown_table, shortened, to_the_minute

_MOST_LISTED = 50  # GitHub takes a summary of 1 MiB, and a comment of 64 KB
_MOST_PROOFS_LISTED = 10
_LONGEST_TASK = 200
_LONGEST_REASON = 600


def markdown(gate: Gate) -> str:
    verdict, next_step = summary.conclusion(gate)
    lines = ["## SkillSpec alignment", "", f"**{verdict}** {summary.tally(gate)} {markdown_text(next_step)}", ""]
    lines += bullets([*gate.errors, *summary.what_was_forgiven(gate), *summary.remark_on_gaps(gate), *gate.notes])
    if gate.runs:
        header = ["Skill", *(words.capitalize() for words in summary.OUTCOMES.values())]
        skills = groups_of(gate.runs, "skill")
        lines += markdown_table(header, [[skill.name, *skill.outcomes.values()] for skill in skills])
    if runs := summary.needing_attention(gate):
        rows = [
            [
                summary.OUTCOMES[run.outcome],
                run.skill_id,
                shortened(run.task or "", _LONGEST_TASK),
                to_the_minute(run.time),
                run.run_id,
                "; ".join(
                    shortened(line, _LONGEST_REASON) for line in (*summary.why(run), *summary.what_was_seen(run))
                ),
            ]
            for run in runs[:_MOST_LISTED]
        ]
        header = ["Outcome", "Skill", "Task", "Began (UTC)", "Run", "Why"]
        lines += ["### Runs to look at", "", *markdown_table(header, rows)]
        lines += [f"And {counted(len(runs) - len(rows), 'more run')}.", ""] if len(runs) > len(rows) else []
    lines += bullets(summary.how_to_mend(gate))
    if proofs := groups_of(gate.runs, "proof")[:_MOST_PROOFS_LISTED]:
        rows = [
            [proof.skill_id, proof.name, summary.runs_lacking(proof), proof.expected_evidence, proof.description]
            for proof in proofs
        ]
        lines += ["### The proof that is most often missing", "", summary.WARNING_ON_PROOF, ""]
        lines += markdown_table(["Skill", "Proof", "Missing in", "The aligner expects", "What to change"], rows)
    return "\n".join(lines).rstrip() + "\n"


def bullets(items: Sequence[object]) -> list[str]:
    more = [f"- and {len(items) - _MOST_LISTED:,} more"] if len(items) > _MOST_LISTED else []
    return [*(f"- {markdown_text(item)}" for item in items[:_MOST_LISTED]), *more, ""] if items else []
