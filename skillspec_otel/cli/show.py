from __future__ import annotations

import sys
from typing import Any

import click

from skillspec_otel import config
from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say, say_problems, show
from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.report.display import masked_run
from skillspec_otel.report.run_tree import RunTree, outline, tree_of
from skillspec_otel.report.terminal import list_lines, tree_lines
from skillspec_otel.runs import trust
from skillspec_otel.system.workers import Workers


@click.command("show")
@options.paths("[RUN]...")
@click.option(
    "--lines", default=200, type=click.IntRange(1), metavar="N", help="The most lines a section.  [default: 200]"
)
@options.masking(only_for_display=True)
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, lines: int, workers: Workers, as_json: bool, **given: Any) -> None:
    """Print a run as a tree, or list many.

    A RUN is a run directory, a folder of them, an RSI file or a file of spans; the default is .skillspec/traces.

    \b
    Examples:
      skillspec-otel show runs/run-17
      skillspec-otel show --from http://localhost:16686 --since 2h
    """
    loader = RunLoader(config.source_of(paths, **given), workers)
    trees: list[RunTree] = []
    for run in map(masked_run, loader):
        # Whether the first is the only one, or heads a list, is not known yet.
        trees.append(tree_of(run, lines) if given["run"] or not trees else outline(run))
    report = loader.report
    report.has_losses = not all(trust.is_whole_status(tree.status) for tree in trees)
    is_list = len(trees) > 1 and not given["run"]
    if is_list:
        trees[0].sections = {}
    if as_json:
        print_json({"runs": trees, "errors": report.errors, "notes": report.notes})
    elif is_list:
        show("\n".join(list_lines(trees)))
        say("Add --run ID to see one of them.")
    elif trees:
        show("\n\n".join("\n".join(tree_lines(tree)) for tree in trees))
    say_problems(report)
    sys.exit(report.exit_code)
