"""Verdicts and runs, for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from click import style

from skillspec_otel.gate.verdict import Gate
from skillspec_otel.model.text import counted, printable
from skillspec_otel.report import summary
from skillspec_otel.report.run_tree import Line, RunTree

_COLOURS = {
    "pass": "green",
    "good": "green",
    "fail": "red",
    "bad": "red",
    "error": "red",
    "unproven": "yellow",
    "in": "cyan",
}
_MOST_RUNS_LISTED = 100
_MOST_PROOFS_A_CAUSE = 5


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [list(header), *([printable("-" if cell is None else cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def gate_lines(gate: Gate) -> Iterator[str]:
    runs = summary.worst_first(gate)[:_MOST_RUNS_LISTED]
    if runs:
        header, *rows = table(
            ["VERDICT", "RUN", "SKILL", "ROUTE"], [[r.label, r.run_id, r.skill_id, r.route] for r in runs]
        )
        yield style(header, bold=True)
        for run, row in zip(runs, rows, strict=True):
            yield style(run.label, fg="red" if run.is_bad else _COLOURS[run.label]) + row[len(run.label) :]
            yield from (f"          {printable(line)}" for line in summary.why(run))
            yield from (style(f"          {printable(line)}", dim=True) for line in summary.what_was_seen(gate, run))
    if len(gate.judgements) > len(runs):
        yield f"and {counted(len(gate.judgements) - len(runs), 'more run')}. --json and --html list them all"
    for cause in summary.causes_of_missing_proof(gate):
        yield ""
        yield style(printable(f"{cause.title} ({counted(cause.runs, 'run')})"), bold=True)
        yield from (f"{count:>8,}  {printable(row)}" for count, row in cause.proofs[:_MOST_PROOFS_A_CAUSE])
        if len(cause.proofs) > _MOST_PROOFS_A_CAUSE:
            yield f"{'':>8}  and {len(cause.proofs) - _MOST_PROOFS_A_CAUSE:,} more"
    for advice in summary.how_to_mend(gate):
        yield ""
        yield printable(advice)
    yield ""
    yield summary.tally(gate)
    yield style(summary.conclusion(gate), bold=True)


def tree_lines(tree: RunTree) -> Iterator[str]:
    yield "  ".join([style(tree.run_id, bold=True), *filter(None, [tree.status, tree.skill_id, tree.time])])
    lines = [Line(0, f"Task: {tree.task}")] if tree.task is not None else []
    lines += [Line(0, printable(f"Agent: {tree.owner}"))] if tree.agent else []
    for title, section in tree.sections.items():
        lines += [Line(0, title), *(Line(line.depth + 1, line.text, line.tone) for line in section)]
    drawn: list[str] = []
    continuing: set[int] = set()  # depths at which a sibling is still to come
    for line in reversed(lines):
        stems = "".join("│   " if depth in continuing else "    " for depth in range(line.depth))
        text = style(line.text, fg=_COLOURS.get(line.tone), dim=line.tone == "dim" or None, bold=not line.depth or None)
        drawn.append(f"{stems}{'├── ' if line.depth in continuing else '└── '}{text}")
        continuing = {depth for depth in continuing if depth < line.depth} | {line.depth}
    yield from reversed(drawn)


def list_lines(trees: list[RunTree]) -> list[str]:
    rows = [
        [s.run_id, s.status, s.time and s.time[:19], s.skill_id, s.route, s.records.get("ledger"), s.records.get("rsi")]
        for s in trees
    ]
    header = ["RUN", "STATUS", "BEGAN (UTC)", "SKILL", "ROUTE", "ROWS", "RSI LINES"]
    if any(tree.agent for tree in trees):
        header += ["AGENT", "BRANCH"]
        rows = [[*row, tree.agent, tree.branch] for row, tree in zip(rows, trees, strict=True)]
    return table(header, rows)
