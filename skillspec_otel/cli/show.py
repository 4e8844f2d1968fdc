import sys
from typing import Any

import click

from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say, say_problems, show
from skillspec_otel.gate_api import show_runs
from skillspec_otel.report.terminal import list_lines, tree_lines


@click.command("show")
@options.paths("[RUN]...")
@click.option("--last", is_flag=True, help="Only the run that began last. With --from alone, within a day.")
@click.option(
    "--lines",
    default=200,
    type=click.IntRange(1),
    metavar="N",
    help="The most lines a section, besides those with bad news.  [default: 200]",
)
@options.masking()
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, as_json: bool, **given: Any) -> None:
    """Print a run as a tree, or list many.

    A RUN is a run's id or the start of one, a run directory, a folder of them, an RSI file or a file of spans. Ids are
    looked for in the others, or else in .skillspec/traces.

    \b
    Examples:
      skillspec-otel show --last
      skillspec-otel show run-17 spans.jsonl
      skillspec-otel show --from http://localhost:16686 --since 2h
    """
    shown = show_runs(paths, **given)
    if as_json:
        print_json({"runs": shown.runs, "errors": shown.errors, "notes": shown.notes})
    elif shown.is_list:
        show("\n".join(list_lines(shown.runs)))
        say("Add an id, the start of one, or --last to see one of them.")
    elif shown.runs:
        show("\n\n".join("\n".join(tree_lines(tree)) for tree in shown.runs))
    say_problems(shown)
    sys.exit(shown.exit_code)
