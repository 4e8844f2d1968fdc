"""Only the help of `hook`. The hook itself starts in `main`, before click is loaded."""

from __future__ import annotations

import click

from skillspec_otel.agents.hook import AGENTS


@click.command("hook")
@click.argument("agent", type=click.Choice(AGENTS))
@click.option("--to", metavar="FILE", help="Append the spans to FILE.")
@click.option("--endpoint", metavar="URL", help="OTLP base URL.  [default: the one that `init` stored, if any]")
def command(agent: str, to: str | None, endpoint: str | None) -> None:
    """Record what a coding agent did. `init` sets this up.

    It reads one hook's payload on standard input, adds what it tells to the run that the agent is at work on, and
    ships what is new at the end of a turn. It always exits 0 and prints nothing; `doctor` shows its last problem.
    """
