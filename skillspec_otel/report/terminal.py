"""Verdicts and runs, for a terminal."""

from collections.abc import Iterator

from click import style

from skillspec_otel.gate.stats import groups_of
from skillspec_otel.gate.verdict import UNPROVEN, Gate, Judgement
from skillspec_otel.model.text import counted, printable
from skillspec_otel.report import summary
from skillspec_otel.report.layout import shortened, table, to_the_minute
from skillspec_otel.report.lines import Line
from skillspec_otel.report.run_tree import RunTree

_COLOURS = {"passed": "green", "good": "green", "failed": "red", "bad": "red", "warning": "yellow", "in": "cyan"}
_MOST_RUNS_LISTED = 10
_MOST_PROOFS_LISTED = 5
_LONGEST_TASK = 50
_INDENT = " " * 4


def gate_lines(gate: Gate, *, lists_all: bool) -> Iterator[str]:
    """All but the verdict, which comes last, after any errors."""
    is_whole_list = lists_all or len(gate.runs) == 1
    runs = summary.worst_first(gate.runs) if is_whole_list else summary.needing_attention(gate)
    listed = runs if is_whole_list else runs[:_MOST_RUNS_LISTED]
    yield from _run_lines(listed)
    if len(runs) > len(listed):
        yield f"and {counted(len(runs) - len(listed), 'more run')} to look at, which --all and --html list"
    yield from [""] if listed else []
    if any(UNPROVEN in run.blocking for run in gate.runs) or lists_all:
        yield from _proof_lines(gate)
    yield from map(
        printable, [*summary.how_to_mend(gate), *summary.remark_on_gaps(gate), *summary.what_was_forgiven(gate)]
    )


def verdict_lines(gate: Gate) -> list[str]:
    verdict, next_step = summary.conclusion(gate)
    return [summary.tally(gate), f"{style(verdict, bold=True)} {printable(next_step)}".strip()]


def _run_lines(runs: list[Judgement]) -> Iterator[str]:
    cells = [
        [summary.OUTCOMES[run.outcome], run.run_id, run.skill_id, run.task and shortened(run.task, _LONGEST_TASK)]
        for run in runs
    ]
    header, *rows = table(["OUTCOME", "RUN", "SKILL", "TASK"], cells)
    yield from [style(header, bold=True)] if runs else []
    for run, row in zip(runs, rows, strict=True):
        word = summary.OUTCOMES[run.outcome]
        yield style(word, fg=_COLOURS.get(run.outcome, "yellow")) + row[len(word) :]
        yield from (_INDENT + printable(line) for line in summary.why(run))
        asides = [*summary.what_was_seen(run), *summary.how_forgiven(run)]
        yield from (style(_INDENT + printable(line), dim=True) for line in asides)


def _proof_lines(gate: Gate) -> Iterator[str]:
    if not (proofs := groups_of(gate.runs, "proof")):
        return
    yield style("The proof that is most often missing", bold=True)
    for proof in proofs[:_MOST_PROOFS_LISTED]:
        yield printable(f"{proof.name} of {proof.skill_id}, in {summary.runs_lacking(proof)}")
        yield printable(f"{_INDENT}{proof.description}.")
        yield style(printable(f"{_INDENT}The aligner expects: {proof.expected_evidence}."), dim=True)
    if len(proofs) > _MOST_PROOFS_LISTED:
        yield f"and {len(proofs) - _MOST_PROOFS_LISTED:,} more, which `skillspec-otel stats --by proof` lists"
    yield from [summary.WARNING_ON_PROOF, ""]


def tree_lines(tree: RunTree) -> Iterator[str]:
    began = tree.time and f"{to_the_minute(tree.time)} UTC"
    yield "  ".join([style(tree.run_id, bold=True), *filter(None, [tree.status, tree.skill_id, began])])
    lines = [Line(0, printable(f"Task: {' '.join(tree.task.split())}"))] if tree.task is not None else []
    lines += [Line(0, printable(f"Agent: {tree.owner}"))] if tree.agent else []
    for title, section in tree.sections.items():
        lines += [Line(0, title), *(Line(line.depth + 1, line.text, line.tone, line.time) for line in section)]
    drawn: list[str] = []
    continuing: set[int] = set()  # depths at which a sibling is still to come
    for line in reversed(lines):
        stems = "".join("│   " if depth in continuing else "    " for depth in range(line.depth))
        text = style(line.text, fg=_COLOURS.get(line.tone), dim=line.tone == "dim" or None, bold=not line.depth or None)
        text = f"{style(line.time, dim=True)} {text}" if line.time else text
        drawn.append(f"{stems}{'├── ' if line.depth in continuing else '└── '}{text}")
        continuing = {depth for depth in continuing if depth < line.depth} | {line.depth}
    yield from reversed(drawn)


def list_lines(trees: list[RunTree]) -> list[str]:
    """A column that no run fills is left out."""
    columns: dict[str, list[object]] = {
        "RUN": [tree.run_id for tree in trees],
        "STATUS": [tree.status for tree in trees],
        "BEGAN (UTC)": [to_the_minute(tree.time) for tree in trees],
        "SKILL": [tree.skill_id for tree in trees],
        "ROUTE": [tree.route for tree in trees],
        "ROWS": [tree.records.get("ledger") for tree in trees],
        "RSI LINES": [tree.records.get("rsi") for tree in trees],
        "AGENT": [tree.agent for tree in trees],
        "BRANCH": [tree.branch for tree in trees],
        "TASK": [tree.task and shortened(tree.task, _LONGEST_TASK) for tree in trees],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return table(list(filled), list(zip(*filled.values(), strict=True)))
