"""Options that several commands take."""

import re
from collections.abc import Callable
from typing import Any

import click

from skillspec_otel.backends.settings import BACKENDS
from skillspec_otel.cli.output import progress
from skillspec_otel.model.times import parse_duration_s
from skillspec_otel.report import display
from skillspec_otel.system.names import expand_wildcards
from skillspec_otel.system.workers import Workers, default_processes
from skillspec_otel.wire.policy import Policy

_PATH = click.Path(readable=False)  # it checks nothing, and is there so that shells complete file names


def together[F: Callable[..., Any]](*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if (value := parse_duration_s(text)) is None:
        raise click.BadParameter("write it like 90s, 5m or 2h")
    return value


def pairs(separators: str) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], dict[str, str]]:
    def parse(_: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
        split = [re.split(f"[{separators}]", text, maxsplit=1) for text in texts]
        if any(len(pair) < 2 for pair in split):
            raise click.BadParameter(f"write it as {parameter.metavar}")  # not quoted: it may be a credential
        return {name.strip(): value.strip() for name, value in split}

    return parse


def _workers(_: click.Context, __: click.Parameter, count: int | None) -> Workers:
    return Workers(count or default_processes(), progress)


def _none_unless_given(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...] | None:
    return values or None


def paths[F: Callable[..., Any]](metavar: str) -> Callable[[F], F]:
    """Any number of paths, as `paths`; None if there are none."""
    return click.argument(
        "paths", nargs=-1, type=_PATH, metavar=metavar, callback=lambda _, __, given: expand_wildcards(given) or None
    )


def _for_display_too(_: click.Context, parameter: click.Parameter, patterns: tuple[str, ...]) -> tuple[str, ...]:
    display.mask_also(Policy(patterns=patterns) if parameter.name == "mask" else Policy(keep=patterns))
    return patterns


def masking[F: Callable[..., Any]](*, only_for_display: bool = False) -> Callable[[F], F]:
    """Both options always apply to what the command shows. They are read first, so that no error comes before them."""
    shared: dict[str, Any] = {"multiple": True, "metavar": "REGEX", "callback": _for_display_too, "is_eager": True}
    shared["expose_value"] = not only_for_display
    return together(
        click.option("--mask", help="Mask what matches, besides credentials. Repeatable.", **shared),
        click.option("--keep", help="Take what matches for no credential. Repeatable.", **shared),
    )


def file[F: Callable[..., Any]](name: str, *, help: str) -> Callable[[F], F]:
    return click.option(name, type=_PATH, metavar="FILE", help=help)


def check_one_result_on_standard_output(results: int) -> None:
    if results > 1:
        raise click.UsageError("Only one result can go to standard output.")


spec = click.option(
    "--spec", multiple=True, required=True, type=_PATH, metavar="PATH", help="A spec, or a folder of them. Repeatable."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
jobs = click.option(
    "--jobs",
    "workers",
    type=click.IntRange(1),
    metavar="N",
    callback=_workers,
    help="Processes to use.  [default: one a core]",
)


def headers[F: Callable[..., Any]](*names: str, help: str) -> Callable[[F], F]:
    return click.option(*names, multiple=True, metavar="NAME=VALUE", callback=pairs("=:"), help=help)


endpoint = together(
    click.option(
        "--endpoint", metavar="URL", help="OTLP base URL.  [default: OTEL_EXPORTER_OTLP_ENDPOINT, or localhost:4318]"
    ),
    click.option(
        "--protocol",
        type=click.Choice(["http/protobuf", "http/json", "grpc"]),
        help="[default: OTEL_EXPORTER_OTLP_PROTOCOL, or http/protobuf]",
    ),
)
destination = together(
    file("--to", help="Write OTLP JSON lines to FILE (- for standard output)."),
    endpoint,
)
only_headers_to_send = headers("--header", "--otlp-header", "otlp_headers", help="Header for the endpoint. Repeatable.")
"""For a command that sends, and never reads."""
otlp_headers = headers(
    "--otlp-header", "otlp_headers", help="Header for the endpoint, when --header goes to another server's query API."
)
access = together(
    headers("--header", "headers", help="Header for the backend. Repeatable."),
    click.option("--token", help="Bearer token.  [default for a query API: SKILLSPEC_OTEL_TOKEN]"),
    click.option("--user", metavar="USER:PASSWORD", help="Basic auth.  [default for a query API: SKILLSPEC_OTEL_USER]"),
    click.option("--tenant", metavar="ID", help="Tempo tenant (X-Scope-OrgID)."),
    click.option("--ca-cert", metavar="FILE", help="Private CA of the backend, in PEM."),
    click.option(
        "--backend",
        type=click.Choice(BACKENDS, case_sensitive=False),
        help="The kind of query API.  [default: detected]",
    ),
    click.option(
        "--deadline", metavar="TIME", callback=seconds, help="Give up on the backend after this long.  [default: 1h]"
    ),
)


def wait[F: Callable[..., Any]](help: str) -> Callable[[F], F]:
    return click.option("--wait", is_flag=False, flag_value="60s", metavar="[TIME]", callback=seconds, help=help)


telemetry = together(
    click.option("--from", "from_url", metavar="URL", help="Pull from Jaeger, Tempo, Zipkin, Phoenix or MLflow."),
    click.option(
        "--project",
        "--experiment",
        multiple=True,
        metavar="NAME",
        callback=_none_unless_given,
        help="Search only this Phoenix project or MLflow experiment. Repeatable.  [default: all]",
    ),
    click.option("--run", multiple=True, metavar="ID", callback=_none_unless_given, help="This run. Repeatable."),
    click.option(
        "--trace", multiple=True, metavar="ID", callback=_none_unless_given, help="The runs in this trace. Repeatable."
    ),
    click.option("--since", metavar="TIME", help="Runs active since then: 2h, 7d or an ISO time (UTC by default)."),
    click.option("--until", metavar="TIME", help="Runs begun by then."),
    click.option("--service", metavar="NAME", help="Runs of this service."),
    click.option("--skill", metavar="ID", help="Runs of this skill."),
    click.option(
        "--where",
        multiple=True,
        metavar="KEY=VALUE",
        callback=pairs("="),
        help="Runs with this agent, session, branch, commit or other resource attribute.",
    ),
    wait(
        "Ask again until the runs are whole, for this long. With 0s, not even a fresh loss is waited for.  [alone: 60s]"
    ),
    access,
)
