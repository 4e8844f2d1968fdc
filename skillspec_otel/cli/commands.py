"""The subcommands, and how the command ends. Each subcommand's module is loaded only when it is used."""

import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from skillspec_otel.cli.output import say, say_error
from skillspec_otel.model.errors import Exit, InputError, SkillSpecOtelError, file_errors
from skillspec_otel.model.version import __version__
from skillspec_otel.project import Settings, load_settings
from skillspec_otel.report.display import mask_also, masked_text
from skillspec_otel.system.output import STANDARD_OUTPUT, guard_standard_streams, standard_output
from skillspec_otel.wire.policy import Policy

_MODULES = {
    "init": "init",
    "export": "export",
    "import": "import_",
    "align": "align",
    "replay": "replay",
    "stats": "stats",
    "show": "show",
    "evaluate": "evaluate",
    "rsi": "rsi",
    "hook": "hook",
    "doctor": "doctor",
    "demo": "demo",
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it can quote what the user typed
            if (masked := masked_text(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(masked, error.ctx) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"skillspec_otel.cli.{_MODULES[cmd_name]}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="skillspec-otel")
@click.pass_context
def _group(context: click.Context) -> None:
    """Send SkillSpec runs and RSI traces through OpenTelemetry, and get them back byte for byte.

    New here? Run `skillspec-otel demo`. With Claude Code or Codex, then run `skillspec-otel init`.

    \b
    Exit codes:
      0  fine
      1  a verdict or a check failed
      2  bad usage or unreadable input
      3  unproven, incomplete or nothing found
      4  the backend is unreachable or refusing
    """
    if context.invoked_subcommand not in ("init", "hook", "doctor", "demo"):  # these must work whatever the files say
        settings = load_settings()
        mask_also(Policy(patterns=tuple(settings.mask), keep=tuple(settings.keep)))
        for note in settings.notes:
            say(note)
        context.default_map = _defaults_from(settings)


def _defaults_from(settings: Settings) -> dict[str, Any]:
    """By command. Masks are not among them, since they add up: `config.policy_of` has those."""
    of_the_gate = ("spec_history", "allow_unproven", "allow", "max_fail_rate", "baseline", "require_observed")
    spec = {"spec": settings.spec} if settings.spec else {}
    idle, boundary = {"idle": settings.idle} if settings.idle else {}, {"boundary": settings.boundary}
    return {
        "align": {name: getattr(settings, name) for name in of_the_gate} | spec,
        "replay": spec,
        "stats": spec,
        "export": {"profile": settings.profile, "restamp": settings.restamp} | idle,
        "import": boundary,
        "rsi": dict.fromkeys(("check", "project", "get", "scores", "propose", "compare"), boundary),
    }


def run() -> NoReturn:
    guard_standard_streams()
    exit_code = _run_group()
    try:
        with file_errors(STANDARD_OUTPUT, "write"):
            standard_output.raise_if_output_was_lost()
    except InputError as error:
        say_error(error)
        exit_code = exit_code if exit_code == Exit.BACKEND else error.exit_code
    sys.exit(exit_code)


def _run_group() -> int | str | None:
    try:
        # On Windows, click would otherwise expand wildcards in every argument, the pattern of `--mask` among them.
        _group.main(prog_name="skillspec-otel", windows_expand_args=False)
    except SkillSpecOtelError as error:
        say_error(error)
        return error.exit_code
    except SystemExit as ending:
        return ending.code
