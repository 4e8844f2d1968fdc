import sys
from typing import Any, get_args

import click

from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say_problems, show
from skillspec_otel.gate.stats import By
from skillspec_otel.gate_api import run_stats
from skillspec_otel.report.stats import stats_lines


@click.command("stats")
@options.paths("[RUN]...")
@options.spec
@click.option("--by", type=click.Choice(get_args(By)), default="skill", help="What to group by.  [default: skill]")
@options.masking()
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, as_json: bool, **given: Any) -> None:
    """Count outcomes and tokens, by skill, route, rule or version.

    It judges runs as `align --spec-history` does, but is no gate: failed runs leave its exit code 0.

    \b
    Which skill fails most?               skillspec-otel stats --spec skills
    Which route, and what does it cost?   skillspec-otel stats --spec skills --by route
    Which rules never fire?               skillspec-otel stats --spec skills --by rule
    Did an edit make things worse?        skillspec-otel stats --spec skills --by spec
    What proof is most often missing?     skillspec-otel stats --spec skills --by proof
    """
    stats = run_stats(paths, **given)
    if as_json:
        print_json(stats)
    elif stats.runs:
        show("\n".join(stats_lines(stats)))
    say_problems(stats)
    sys.exit(stats.exit_code)
