from __future__ import annotations

import os
import sys
from typing import Any

import click

from skillspec_otel import config
from skillspec_otel.backends.settings import resource_settings
from skillspec_otel.cli import options
from skillspec_otel.cli.output import print_json, say, say_problems, show, write_to
from skillspec_otel.export.scores import send_scores
from skillspec_otel.gate.align import align
from skillspec_otel.gate.outputs import check_outputs
from skillspec_otel.gate.publish import verdict_span
from skillspec_otel.gate.verdict import Gate, Judgement
from skillspec_otel.model.errors import SkillSpecOtelError
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted
from skillspec_otel.project import load_settings
from skillspec_otel.report import summary
from skillspec_otel.report.display import masked_gate, masked_run, with_masks_noted
from skillspec_otel.report.run_tree import RunTree, tree_of
from skillspec_otel.report.terminal import gate_lines
from skillspec_otel.system.workers import Workers

_MOST_LINES_A_SECTION = 60


@click.command("align")
@options.paths("[RUN]...")
@click.option(
    "--spec", "specs", multiple=True, required=True, metavar="PATH", help="A spec, or a folder of them. Repeatable."
)
@click.option(
    "--spec-history/--no-spec-history", help="Judge a run made under another version by that version, from git."
)
@click.option(
    "--allow-unproven/--no-allow-unproven", help="Forgive the aligner's own unproven on a whole run, and nothing else."
)
@click.option(
    "--require-observed/--no-require-observed", help="Pass no run unless a hook or a Recorder watched all of it."
)
@click.option("--reports", metavar="DIR", help="Keep each run's alignment.json and proof digest here.")
@click.option("--junit", metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Write a summary for CI.")
@click.option("--html", metavar="FILE", help="Write one self-contained page.")
@click.option("--publish", is_flag=True, help="Send each verdict as a late score, to --endpoint or --to.")
@options.destination
@options.otlp_headers
@options.masking()
@options.telemetry
@options.jobs
@options.as_json
def command(
    paths: tuple[str, ...] | None,
    specs: tuple[str, ...],
    spec_history: bool,
    allow_unproven: bool,
    require_observed: bool,
    reports: str | None,
    publish: bool,
    workers: Workers,
    as_json: bool,
    **given: Any,
) -> None:
    """Judge runs with the real aligner, as a gate for CI.

    A RUN is a run directory, a folder of them, or a file of spans; the default is .skillspec/traces. Runs are left
    unchanged. What the harness saw is checked against each run's forbids.

    Exits 1 on any fail or finding, and otherwise 3 on any unproven, or if there are no runs.

    \b
    Examples:
      skillspec-otel align runs --spec skills --allow-unproven --junit alignment.xml
      skillspec-otel align --from http://localhost:16686 --since 1d --spec skills --html alignment.html
    """
    files = {form: given.pop(form) for form in ("junit", "markdown", "html")}
    to, endpoint, protocol, headers = (given.pop(name) for name in ("to", "endpoint", "protocol", "otlp_headers"))
    policy = config.policy_of("full", given.pop("mask"), given.pop("keep"))
    if (to or endpoint) and not publish:
        raise click.UsageError("--to and --endpoint say where --publish sends verdicts. To read runs, use --from.")
    sending = config.Sending(to, endpoint, protocol, headers, config.access_among(given), given["from_url"])
    destination = config.destination(sending) if publish else None
    resource = resource_settings(os.environ) if publish else {}
    on_standard_output = [*files.values(), destination].count("-")
    if on_standard_output > (0 if as_json else 1):
        raise click.UsageError("Only one result can go to standard output.")
    outputs = {f"--{name}": path for name, path in (files | {"to": to}).items() if path}
    check_outputs(outputs, paths or (), specs)
    trees: list[RunTree] = []
    verdicts: list[Span] = []

    def on_judged(run: RecordedRun, judgement: Judgement) -> None:
        with_masks_noted(run)
        if files["html"]:
            trees.append(tree_of(masked_run(run), _MOST_LINES_A_SECTION))
        if publish and judgement.verdict and run.records:
            verdicts.append(verdict_span(run, judgement, resource, policy))

    try:
        gate = align(
            config.source_of(paths, **given),
            specs,
            workers,
            allow_unproven=allow_unproven,
            require_observed=require_observed,
            forbids=load_settings().forbids,
            spec_history=spec_history,
            reports=reports,
            policy=policy,
            on_judged=on_judged,
        )
    except SkillSpecOtelError as error:  # the reports must still say that the gate did not pass
        gate, trees = Gate(errors=[error]), []
    if destination and verdicts:
        try:
            send_scores(verdicts, destination)
            say(f"Published {counted(len(verdicts), 'verdict')}.")
        except SkillSpecOtelError as error:
            gate.errors.append(error)
    _report(masked_gate(gate), trees, files, as_json=as_json, is_quiet=on_standard_output > 0)
    sys.exit(gate.exit_code)


def _report(gate: Gate, trees: list[RunTree], files: dict[str, str | None], *, as_json: bool, is_quiet: bool) -> None:
    if as_json:
        counts = summary.counts(gate.judgements)
        print_json(
            {
                "runs": gate.judgements,
                "summary": counts,
                "errors": gate.errors,
                "notes": gate.notes,
                "exit_code": gate.exit_code,
            }
        )
    elif gate.judgements and not is_quiet:
        show("\n".join(gate_lines(gate)))
    say_problems(gate)
    # Each of these stands on a library that is slow to import.
    if path := files["junit"]:
        from skillspec_otel.report.junit import junit

        write_to(path, junit(gate))
    if path := files["markdown"]:
        from skillspec_otel.report.markdown import markdown

        write_to(path, markdown(gate).encode())
    if path := files["html"]:
        from skillspec_otel.report.html import page

        write_to(path, page(gate, trees).encode())
