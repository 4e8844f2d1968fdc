"""Where the `skillspec-otel` command starts."""

import gc
import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"] and not {"-h", "--help"} & set(sys.argv):
        # An agent waits for this on every tool call, and a usage error of click's would block that call.
        from skillspec_otel.agents import hook

        hook.main(sys.argv[2:])
    from skillspec_otel.system.stopping import exit_on_stop_signals

    exit_on_stop_signals()
    gc.set_threshold(100_000, 100)  # the work makes millions of small objects, and next to no cycles
    # Loading the rest takes long enough for a Ctrl-C to land in it, so it comes second.
    from skillspec_otel.cli.commands import run

    try:
        run()
    finally:
        gc.freeze()  # spares a last search for cycles, which is a tenth of a small job's time
