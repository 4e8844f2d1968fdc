import os
from difflib import unified_diff

import click

from skillspec_otel import config
from skillspec_otel.agents import setting_up
from skillspec_otel.agents.events import Agent
from skillspec_otel.agents.hook_settings import names_a_python
from skillspec_otel.agents.known import AGENTS
from skillspec_otel.agents.setting_up import Change
from skillspec_otel.backends.settings import PROTOCOLS
from skillspec_otel.cli import options
from skillspec_otel.cli.output import show
from skillspec_otel.model.project_file import PROJECT_FILE
from skillspec_otel.model.text import printable
from skillspec_otel.project import load_settings, read_text, user_file, with_users_endpoint
from skillspec_otel.report.display import masked_text

_MOST_LINES_A_FILE = 14


@click.command("init")
@click.option(
    "--agent",
    "names",
    multiple=True,
    type=click.Choice(list(AGENTS)),
    help="Repeatable.  [default: those that the project has settings for, or else those installed]",
)
@click.option("--endpoint", metavar="URL", help="The OTLP base URL to ship runs to. It goes into your own file.")
@click.option("--protocol", type=click.Choice(PROTOCOLS), help="Of that endpoint.  [default: http/protobuf]")
@options.only_headers_to_send
@click.option("--remove", is_flag=True, help="Take the hook out again. Codex has one for all projects.")
def command(
    names: tuple[str, ...], endpoint: str | None, protocol: str | None, otlp_headers: dict[str, str], remove: bool
) -> None:
    """Let the gate see what Claude Code or Codex did.

    It writes skillspec-otel.toml and a starter boundary.yaml, and adds a hook to the agent's settings.
    It shows each change, and is safe to run again.

    \b
    Example:
      skillspec-otel init --agent claude-code --endpoint http://localhost:4318
    """
    if (remove and endpoint is not None) or ((protocol or otlp_headers) and endpoint is None):
        raise click.UsageError("--protocol and --header go only with --endpoint, and none goes with --remove.")
    top, agents = setting_up.top_of_project(), [AGENTS[name] for name in dict.fromkeys(names)]
    if remove:
        changes = setting_up.changes_to_remove(top, agents or list(AGENTS.values()))
        closing = [f"{PROJECT_FILE}, the boundary, your runs and {user_file()} stay as they are."]
    else:
        agents = agents or setting_up.agents_in_use(top)
        changes = setting_up.changes_to_set_up(top, agents, endpoint, protocol, otlp_headers)
    for change in changes:
        change.make()
        _show_lines([*_described(change), ""])
    if not remove:
        closing = _what_is_left_to_do(top, agents)
    _show_lines(closing if changes else ["Nothing had to be changed.", *closing])


def _show_lines(lines: list[str]) -> None:
    show("\n".join(printable(masked_text(line)) for line in lines))


def _described(change: Change) -> list[str]:
    if change.is_private:
        headers = " and the headers for it" if "otlp-headers" in change.after else ""
        return [f"Stored the endpoint{headers} in {change.path}"]
    verb = "Removed" if not change.after else "Changed" if change.before else "Wrote"
    diff = list(unified_diff(change.before.splitlines(), change.after.splitlines(), n=0))[2:]
    lines = [f"  {line[0]} {line[1:].expandtabs(2)}".rstrip() for line in diff if not line.startswith("@@")]
    more = [f"  and {len(lines) - _MOST_LINES_A_FILE} more lines"] if len(lines) > _MOST_LINES_A_FILE else []
    return [f"{verb} {change.path.removeprefix(os.getcwd() + os.sep)}", *lines[:_MOST_LINES_A_FILE], *more]


def _what_is_left_to_do(top: str, agents: list[Agent]) -> list[str]:
    lines = [agent.how_to_trust for agent in agents]
    if not agents:
        lines.append("No coding agent was found, so no hook was added. Name one with --agent.")
    if any(names_a_python(read_text(agent.settings_file(top))) for agent in agents if not agent.has_hooks_per_user):
        lines.append(
            "The hook names one environment's Python, so it does nothing on a teammate's machine. To share it, "
            "install with pipx or `uv tool`, and run `init --remove` and then `init` again."
        )
    if with_users_endpoint({}):
        lines.append(f"At the end of each turn, runs go to {config.send_settings(config.Sending()).target.shown}.")
    else:
        lines.append("No endpoint is stored, so runs stay on this machine. To ship them, give --endpoint URL.")
    if not load_settings(top).spec:
        lines.append("No spec was found. Once the project has one, run this again to draft its forbids.")
    return [*lines, "After the agent's next turn, `skillspec-otel doctor` shows the hook, and `align` judges the runs."]
