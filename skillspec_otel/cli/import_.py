from typing import Any

import click

from skillspec_otel.api import import_runs
from skillspec_otel.cli import options
from skillspec_otel.cli.output import run_transfer
from skillspec_otel.report.transfer import describe_import


@click.command("import")
@options.paths("[FILE]...")
@click.option("--out", required=True, metavar="DIR", help="Where the run directories go.")
@click.option(
    "--partial", is_flag=True, help="Also write open and incomplete runs, under names that the aligner refuses."
)
@click.option(
    "--boundary", metavar="FILE", help="Make RSI items of other instrumentation's spans, by this boundary.yaml."
)
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, as_json: bool, **given: Any) -> None:
    """Rebuild run directories from spans, and check their seals.

    A FILE holds spans in any common format, packed or not; it may be a folder, or - for standard input. Exits 3 if a
    run is open or incomplete, and says what is missing.

    \b
    Examples:
      skillspec-otel import spans.jsonl --out runs
      skillspec-otel import --from http://localhost:16686 --run run-17 --wait --out runs
      skillspec-otel import --from http://localhost:3200 --since 2h --skill demo.review --out runs
    """
    run_transfer(
        lambda: import_runs(paths, **given), lambda report: describe_import(report, given["out"]), as_json=as_json
    )
