from __future__ import annotations

import sys
from typing import Any

import click

from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say, say_problems, show
from skillspec_otel.config import source_of
from skillspec_otel.ingest.load import load_runs, without_credentials
from skillspec_otel.model.results import Report
from skillspec_otel.model.run import WHOLE
from skillspec_otel.report.run_tree import Story, outline, story_of
from skillspec_otel.report.terminal import list_lines, story_lines
from skillspec_otel.system.workers import Workers


@click.command("show")
@click.argument("paths", nargs=-1, metavar="[RUN]...")
@click.option(
    "--lines", default=200, type=click.IntRange(1), metavar="N", help="The most lines a section.  [default: 200]"
)
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...], lines: int, workers: Workers, as_json: bool, **given: Any) -> None:
    """Print a run as a tree, or list many.

    A RUN is a run directory, a folder of them, an RSI file or a file of spans; the default is .skillspec/traces.

    \b
    Examples:
      skillspec-otel show runs/run-17
      skillspec-otel show --from http://localhost:16686 --since 2h
    """
    report = Report()
    stories: list[Story] = []
    for run in load_runs(source_of(paths, **given), workers, report):
        is_told = not stories or bool(given["run"])
        stories.append(story_of(without_credentials(run), lines) if is_told else outline(without_credentials(run)))
        report.lacking |= run.status not in WHOLE
    is_list = len(stories) > 1 and not given["run"]
    if is_list:
        stories[0].sections = {}
    if as_json:
        print_json({"runs": stories, "errors": report.errors, "notes": report.notes})
    elif is_list:
        show("\n".join(list_lines(stories)))
        say("Add --run ID to see one of them.")
    elif stories:
        show("\n\n".join("\n".join(story_lines(story)) for story in stories))
    say_problems(report)
    sys.exit(report.exit_code)
