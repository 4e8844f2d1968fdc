"""Where the `skillspec-otel` command starts."""

from __future__ import annotations

from skillspec_otel.system.stopping import exit_on_stop_signals


def main() -> None:
    exit_on_stop_signals()
    # Loading the rest takes long enough for a Ctrl-C to land in it, so it comes second.
    from skillspec_otel.cli.commands import run

    run()
