import sys
from typing import Unpack

import click

from skillspec_otel.agents.checks import project_checks
from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, progress, say_error, show
from skillspec_otel.config import Access, Sending, query_settings, send_settings
from skillspec_otel.doctor.local import configuration, local_checks
from skillspec_otel.doctor.probes import probe
from skillspec_otel.model.errors import BackendError, Exit
from skillspec_otel.model.text import printable
from skillspec_otel.report.display import masked_text
from skillspec_otel.system.workers import Workers


@click.command("doctor")
@options.endpoint
@click.option("--from", "from_url", metavar="URL", help="Read the probe back from this backend's query API.")
@options.wait("How long to wait for the probe.  [default: 15s]")
@options.access
@options.otlp_headers
@options.as_json
def command(
    endpoint: str | None,
    protocol: str | None,
    otlp_headers: dict[str, str],
    from_url: str | None,
    wait: float | None,
    as_json: bool,
    **access: Unpack[Access],
) -> None:
    """Check the settings, the hooks and the path to a backend.

    With --endpoint or --from it sends small probe runs. With --from it reads them back, and names what was done to
    them on the way and the setting that mends it. Exits 1 if that path damages runs.

    \b
    Example:
      skillspec-otel doctor --endpoint http://localhost:4318 --from http://localhost:16686
    """
    settings = send_settings(Sending(None, endpoint, protocol, otlp_headers, access, from_url))
    backend = None if from_url is None else query_settings(from_url, access)
    shown, checks, errors = configuration(settings), [*local_checks(), *project_checks()], []
    try:
        if endpoint or backend:
            checks += probe(settings, backend, 15 if wait is None else wait, Workers(1, progress))
    except BackendError as error:
        errors.append(error)
    if as_json:
        print_json({"configuration": shown, "checks": checks, "errors": errors})
    else:
        lines = [f"{name:<20}{value}" for name, value in shown.items()] + [""]
        for check in checks:
            lines.append(f"{check.status:<8}{check.name:<12}{check.found}")
            lines += [f"{'':<20}{check.mend}."] if check.mend else []
        show("\n".join(printable(masked_text(line)) for line in lines))
    for failure in errors:
        say_error(failure)
    if errors:
        sys.exit(Exit.BACKEND)
    sys.exit(Exit.FAILED if any(check.status == "failed" for check in checks) else Exit.OK)
