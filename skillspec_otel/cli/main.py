"""The `skillspec-otel` command. Each subcommand's module is loaded only when it is used."""

from __future__ import annotations

import gc
from importlib import import_module
from typing import Any

import click

from skillspec_otel.cli.output import say_error
from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.version import __version__

_MODULES = {
    "export": "export",
    "import": "import_",
    "align": "align",
    "show": "show",
    "evaluate": "evaluate",
    "rsi": "rsi",
    "doctor": "doctor",
    "demo": "demo",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"skillspec_otel.cli.{_MODULES[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(100_000, 100)  # the work makes millions of small objects, and next to no cycles
        try:
            return super().invoke(ctx)
        except SkillSpecOtelError as error:
            say_error(error)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(130)  # click would exit 1, which here means a failed verdict


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="skillspec-otel")
def main() -> None:
    """Send SkillSpec runs and RSI traces through OpenTelemetry, and get them back byte for byte.

    New here? Run `skillspec-otel demo`.

    \b
    Exit codes:
      0  fine
      1  a verdict or a check failed
      2  bad usage or unreadable input
      3  unproven, incomplete or nothing found
      4  the backend is unreachable or refusing
    """
