from __future__ import annotations

import time
from typing import Any

import click

from skillspec_otel import config
from skillspec_otel.api import export_runs
from skillspec_otel.cli import options
from skillspec_otel.cli.output import run_transfer
from skillspec_otel.export.sinks import Destination, name_of
from skillspec_otel.model.results import Report
from skillspec_otel.model.times import parse_moment
from skillspec_otel.report.transfer import describe_export


@click.command("export")
@options.paths("[PATH]...")
@options.destination
@click.option("--since", metavar="TIME", help="Only runs written to since then: 2h, 7d or an ISO time.")
@click.option(
    "--content",
    type=click.Choice(["full", "none"]),
    default="full",
    help="With none, withhold task text, command arguments, messages and payloads. Such runs cannot be aligned.",
)
@click.option("--mask", multiple=True, metavar="REGEX", help="Mask what matches, besides credentials. Repeatable.")
@click.option(
    "--profile",
    type=click.Choice(["events", "attributes"]),
    default="events",
    help="With attributes, give each record a span, for backends that discard span events.",
)
@click.option("--restamp", is_flag=True, help="Date the spans now, for backends that refuse or cannot search old ones.")
@click.option("--follow", is_flag=True, help="Keep watching the folders, and ship runs as they grow.")
@click.option(
    "--idle",
    default="5m",
    metavar="TIME",
    callback=options.seconds,
    help="With --follow, close a run after this long unchanged.  [default: 5m]",
)
@click.option(
    "--state", metavar="FILE", help="With --follow, where to remember what was sent.  [default: in your state folder]"
)
@click.option("--verify", metavar="URL", help="Read each run back from this Jaeger, Tempo or Zipkin, and compare.")
@options.wait("How long --verify waits for the runs.  [default: 15s]")
@options.access
@options.jobs
@options.as_json
def command(
    paths: tuple[str, ...] | None, follow: bool, idle: float, state: str | None, as_json: bool, **given: Any
) -> None:
    """Turn runs into spans, in a file or a backend.

    A PATH is a run directory, a folder to search for runs, or an RSI .jsonl file (- for standard input). The default
    is .skillspec/traces. Credentials are always masked. The standard OTEL_* variables apply.

    \b
    Examples:
      skillspec-otel export --to spans.jsonl
      skillspec-otel export --endpoint http://localhost:4318 --verify http://localhost:16686
      skillspec-otel export --follow ~/work/app/.skillspec/traces
    """

    def destination() -> Destination:
        return config.destination(given["to"], given["endpoint"], given["protocol"])

    def export() -> Report:
        _check_standard_output_is_free(destination(), as_json=as_json)
        return export_runs(paths, **given)

    if not follow:
        run_transfer(
            export,
            lambda report: describe_export(report, name_of(destination())) if report.runs else [],
            as_json=as_json,
        )
    from skillspec_otel.cli.follow import follow_until_stopped  # watching and SQLite are slow to import

    if given["verify"] is not None:
        raise click.UsageError("--follow takes no --verify.")
    _check_standard_output_is_free(destination(), as_json=as_json)
    follow_until_stopped(
        paths,
        destination(),
        config.export_options(given["content"], given["mask"], given["profile"], restamp=given["restamp"]),
        idle_s=idle,
        since_ns=parse_moment(given["since"], time.time_ns(), "--since"),
        state=state,
        as_json=as_json,
    )


def _check_standard_output_is_free(to: Destination, *, as_json: bool) -> None:
    if as_json and to == "-":
        raise click.UsageError("--json and the spans both need standard output. Give --to a file.")
