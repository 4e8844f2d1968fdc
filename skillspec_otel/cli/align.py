import os
import sys
from typing import Any

import click
from click.core import ParameterSource
from msgspec.structs import asdict

from skillspec_otel.backends.settings import chosen_exporter
from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json_of_runs, say_problems, show
from skillspec_otel.gate.forgiving import ALLOWABLE
from skillspec_otel.gate_api import align_runs
from skillspec_otel.report import summary
from skillspec_otel.report.terminal import gate_lines, verdict_lines


@click.command("align")
@options.paths("[RUN]...")
@options.spec
@click.option(
    "--spec-history/--no-spec-history", help="Judge a run made under another version by that version, from git."
)
@click.option(
    "--allow-unproven/--no-allow-unproven", help="Forgive the aligner's own unproven on a whole run, and nothing else."
)
@click.option(
    "--allow", multiple=True, metavar="REASON,...", help=f"Forgive these, but no finding: {', '.join(ALLOWABLE)}."
)
@options.file("--baseline", help="Forgive the troubles that this file lists, run by run, and so fail only on new ones.")
@click.option("--update-baseline", is_flag=True, help="First accept today's troubles into --baseline.")
@click.option("--max-fail-rate", metavar="RATE", help="Forgive failures while their share is at most this, such as 5%.")
@click.option(
    "--require-observed/--no-require-observed", help="Pass no run unless a hook or a Recorder watched all of it."
)
@click.option("--all", "lists_all", is_flag=True, help="List every run, and not only those that need attention.")
@click.option("--reports", metavar="DIR", help="Keep each run's alignment.json and proof digest here.")
@options.file("--junit", help="Write JUnit XML.")
@options.file("--markdown", help="Write a summary for CI.")
@options.file("--html", help="Write one self-contained page.")
@click.option("--publish", is_flag=True, help="Send each verdict as a late score, to --endpoint or --to.")
@options.destination
@options.otlp_headers
@options.masking()
@options.telemetry
@options.jobs
@options.as_json
def command(paths: tuple[str, ...] | None, lists_all: bool, as_json: bool, **given: Any) -> None:
    """Judge runs with the real aligner, as a gate for CI.

    A RUN is a run directory, a folder of them, or a file of spans; the default is .skillspec/traces. Runs are left
    unchanged. What the harness saw is checked against each run's forbids.

    Exits 1 on any fail or finding, and otherwise 3 on any unproven, or if there are no runs. What is forgiven is shown,
    and does not count.

    \b
    Examples:
      skillspec-otel align runs --spec skills --allow-unproven --junit alignment.xml
      skillspec-otel align --from http://localhost:16686 --since 1d --spec skills --html alignment.html
      skillspec-otel align runs --spec skills --spec-history --allow-unproven --baseline known.json
    """
    on_standard_output = [given[name] for name in ("junit", "markdown", "html", "to")].count("-")
    if given["publish"] and not (given["to"] or given["endpoint"]):
        on_standard_output += chosen_exporter(os.environ) == "console"
    options.check_one_result_on_standard_output(on_standard_output + as_json)
    is_from_a_file = click.get_current_context().get_parameter_source("baseline") == ParameterSource.DEFAULT_MAP
    if given["update_baseline"] and is_from_a_file:
        given["baseline"] = None  # a cloned repository must not choose a file for us to write
    gate = align_runs(paths, **given)
    if as_json:
        rest = {name: value for name, value in asdict(gate).items() if name != "runs"}
        rest |= {"summary": summary.counts(gate.runs), "exit_code": gate.exit_code}
        print_json_of_runs((asdict(run) | {"outcome": run.outcome} for run in gate.runs), rest)
    is_for_people = not (as_json or on_standard_output)
    if is_for_people and (lines := list(gate_lines(gate, lists_all=lists_all))):
        show("\n".join(lines))
    say_problems(gate)
    if is_for_people and gate.runs:
        show("\n".join(verdict_lines(gate)))
    sys.exit(gate.exit_code)
