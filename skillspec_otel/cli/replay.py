import sys
from typing import Any

import click
from msgspec.structs import asdict

from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say_problems, show
from skillspec_otel.gate_api import replay_runs
from skillspec_otel.report.replay import replay_lines, replay_verdict


@click.command("replay")
@options.paths("[RUN]...")
@options.spec
@click.option(
    "--base",
    metavar="REVISION",
    help="Compare with the specs at this git revision.  [default: the version in use, or else what the runs recorded]",
)
@options.file("--markdown", help="Write a summary for the pull request.")
@options.masking()
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, as_json: bool, **given: Any) -> None:
    """Try today's specs on recorded tasks, as a gate for an edit.

    It asks the real evaluator what each spec now decides, and groups what changes. A RUN is as for `align`.

    Exits 1 only if a decision changes, and 3 if no task could be replayed.

    \b
    Examples:
      skillspec-otel replay --spec skills
      skillspec-otel replay --from http://localhost:16686 --since 7d --spec skills --base origin/main --markdown pr.md
    """
    options.check_one_result_on_standard_output((given["markdown"] == "-") + as_json)
    replay = replay_runs(paths, **given)
    if as_json:
        print_json(asdict(replay) | {name: getattr(replay, name) for name in ("replayed", "changed", "exit_code")})
    is_for_people = not as_json and given["markdown"] != "-"
    if is_for_people and (lines := list(replay_lines(replay))):
        show("\n".join(lines))
    say_problems(replay)
    if is_for_people and replay.replayed:
        verdict, next_step = replay_verdict(replay)
        show(f"{click.style(verdict, bold=True)} {next_step}".rstrip())
    sys.exit(replay.exit_code)
