import math
import time
from typing import Any

import click

from skillspec_otel import config
from skillspec_otel.api import export_runs
from skillspec_otel.cli import options
from skillspec_otel.cli.output import run_transfer, say
from skillspec_otel.export.sinks import Destination, name_of
from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.results import Report
from skillspec_otel.model.times import parse_moment
from skillspec_otel.report.display import note_masks_of
from skillspec_otel.report.transfer import describe_export


@click.command("export")
@options.paths("[PATH]...")
@options.destination
@click.option("--since", metavar="TIME", help="Only runs written to since then: 2h, 7d or an ISO time.")
@click.option(
    "--content",
    type=click.Choice(["full", "none"]),
    help="With none, withhold task text, command arguments, messages and payloads. Such runs cannot be aligned.",
)
@options.masking()
@click.option(
    "--profile",
    type=click.Choice(["events", "attributes"]),
    default="events",
    help="With attributes, give each record a span, for backends that discard span events.",
)
@click.option("--restamp/--no-restamp", help="Date the spans now, for backends that refuse or cannot search old ones.")
@click.option(
    "--new", is_flag=True, help="Send only what has not been delivered here before. Use it for repeated exports."
)
@click.option("--final", is_flag=True, help="Say that the agent has ended, so that a gate may judge every run.")
@click.option("--follow", is_flag=True, help="Keep watching the folders, and ship runs as they grow.")
@click.option(
    "--idle",
    default="5m",
    metavar="TIME",
    callback=options.seconds,
    help="A run has ended once it has lain still this long.  [default: 5m]",
)
@click.option(
    "--state",
    metavar="FILE",
    help="With --new or --follow, where to remember what was sent.  [default: in your state folder]",
)
@click.option("--verify", metavar="URL", help="Read each run back from this backend's query API, and compare.")
@options.wait("How long --verify waits for the runs.  [default: 15s]")
@options.access
@options.otlp_headers
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, follow: bool, as_json: bool, **given: Any) -> None:
    """Turn runs into spans, in a file or a backend.

    A PATH is a run directory, a folder to search for runs, or an RSI .jsonl file (- for standard input). The default
    is .skillspec/traces. Credentials are always masked. The standard OTEL_* variables apply, but not
    OTEL_SDK_DISABLED.

    \b
    Examples:
      skillspec-otel export --final --to spans.jsonl
      skillspec-otel export --new --endpoint http://localhost:4318
      skillspec-otel export --final --endpoint http://localhost:4318 --verify http://localhost:16686
      skillspec-otel export --final --endpoint http://localhost:5000 --header x-mlflow-experiment-id=0
      skillspec-otel export --follow ~/work/app/.skillspec/traces
    """

    access = config.access_among(given)
    sending = config.Sending(
        given["to"], given["endpoint"], given["protocol"], given["otlp_headers"], access, given["verify"]
    )

    def destination() -> Destination:
        return config.destination(sending)

    def export() -> Report:
        _check_standard_output_is_free(destination(), as_json=as_json)
        try:
            report = export_runs(paths, **given)
        except SkillSpecOtelError as error:
            report = error.report or Report(errors=[error])
        note_masks_of(report.runs)
        return report

    if given["state"] is not None and not (follow or given["new"]):
        say("--state has no effect without --new or --follow.")
    if not follow:
        run_transfer(
            export,
            lambda report: describe_export(report, name_of(destination())) if report.runs else [],
            as_json=as_json,
        )
    from skillspec_otel.cli.follow import follow_until_stopped  # watching and SQLite are slow to import

    if given["verify"] is not None or given["final"] or given["deadline"] is not None:
        raise click.UsageError("--follow goes on until it is stopped, so it takes no --verify, --final or --deadline.")
    _check_standard_output_is_free(destination(), as_json=as_json)
    policy = config.policy_of(given["content"], given["mask"], given["keep"])
    follow_until_stopped(
        paths,
        config.destination(sending._replace(access=access | {"deadline": math.inf})),
        config.export_options(policy, given["profile"], restamp=given["restamp"], idle=given["idle"]),
        since_ns=parse_moment(given["since"], time.time_ns(), "--since"),
        state=given["state"],
        as_json=as_json,
    )


def _check_standard_output_is_free(to: Destination, *, as_json: bool) -> None:
    if as_json and to == "-":
        raise click.UsageError("--json and the spans both need standard output. Give --to a file.")
