"""Only the help of `hook`. The hook itself starts in `main`, before click is loaded."""

import click

from skillspec_otel.agents.hook import AGENTS, ONLY_IF_SET_UP


@click.command("hook")
@click.argument("agent", type=click.Choice(AGENTS))
@click.option("--to", metavar="FILE", help="Append the spans to FILE.")
@click.option("--endpoint", metavar="URL", help="OTLP base URL.  [default: the one that `init` stored, if any]")
@click.option(ONLY_IF_SET_UP, is_flag=True, help="Do nothing in a folder that has no skillspec-otel.toml.")
def command(**_: object) -> None:
    """Record what a coding agent did. `init` sets this up.

    It reads one hook's payload on standard input, adds what it tells to the run that the agent is at work on, and
    ships what is new at the end of a turn. It always exits 0, with nothing on standard output.
    `doctor` shows its last problem.
    """
