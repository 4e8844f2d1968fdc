"""`show`: which runs are meant, and whether each gets its whole tree."""

import os

from msgspec import Struct

from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.model.errors import Exit, InputError, SkillSpecOtelError, gravest
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.times import parse_time
from skillspec_otel.report.display import masked_error, masked_run, masked_text
from skillspec_otel.report.run_tree import RunTree, outline, tree_of
from skillspec_otel.runs import trust


class Shown(Struct, kw_only=True):
    runs: list[RunTree]
    is_list: bool
    """Then they have no sections."""
    errors: list[SkillSpecOtelError]
    notes: list[str]

    @property
    def exit_code(self) -> Exit:
        has_losses = not all(trust.is_whole_status(tree.status) for tree in self.runs)
        return gravest([*(error.exit_code for error in self.errors), Exit.UNPROVEN if has_losses else Exit.OK])


def is_like_an_id(argument: str) -> bool:
    return argument not in ("", "-") and not os.path.lexists(argument) and os.path.basename(argument) == argument


def shown(loader: RunLoader, ids: tuple[str, ...], *, last: bool, each_in_full: bool, most_lines: int) -> Shown:
    """`ids` may also be the starts of ids. Runs are not kept, so each gets its tree if it may yet need one."""
    trees: dict[str, list[RunTree]] = {start: [] for start in ids or [""]}
    for run in loader:
        for start, found in trees.items():
            if run.run_id.startswith(start):
                _add(found, run, most_lines, last=last, in_full=each_in_full or run.run_id == start)
    errors, runs, is_list = list(loader.report.errors), [], False
    for start, found in trees.items():
        meant = [tree for tree in found if tree.run_id == start] or found
        is_list |= len(meant) > 1 and not each_in_full and meant[0].run_id != start
        runs += meant
        if start and not found:
            advice = "Check it, or also give the folder or the file that holds the run"
            errors.append(InputError(start, "there is no such file, and no run's id starts so", advice))
    for tree in runs if is_list else ():
        tree.sections = {}
    notes = list(map(masked_text, loader.report.notes))
    return Shown(runs=runs, is_list=is_list, errors=list(map(masked_error, errors)), notes=notes)


def _add(found: list[RunTree], run: RecordedRun, most_lines: int, *, last: bool, in_full: bool) -> None:
    masked = masked_run(run)
    tree = outline(masked)
    if last and found and (parse_time(tree.time) or 0) < (parse_time(found[0].time) or 0):
        return
    if last:
        found.clear()
    found.append(tree_of(masked, most_lines) if in_full or not found else tree)
