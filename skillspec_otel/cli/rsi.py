import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched, chain, takewhile
from typing import Any

import click
import msgspec

from skillspec_otel import config, rsi
from skillspec_otel.cli import options
from skillspec_otel.cli.output import is_anyone_reading, print_json, print_json_unmasked, progress, say, show
from skillspec_otel.conventions.boundary import load_boundary
from skillspec_otel.model.errors import Exit
from skillspec_otel.model.text import counted, printable
from skillspec_otel.report.display import masked_json, masked_run, masked_text, with_masks_noted
from skillspec_otel.report.rsi import comparison_lines, score_lines
from skillspec_otel.rsi.intake import Prepare, TraceReader
from skillspec_otel.rsi.observations import notes_on_unused, observe_all
from skillspec_otel.rsi.projection import AUTHOR_BUDGET, lines_of_all
from skillspec_otel.rsi.rules import check_with_notes
from skillspec_otel.rsi.trace import Bounds
from skillspec_otel.system.workers import in_tasks

_LINES_A_WRITE = 4096
_EXITS = {None: Exit.OK, "supported": Exit.OK, "rejected": Exit.FAILED, "inconclusive": Exit.UNPROVEN}

_paths = options.paths("[PATH]...")
_boundary = click.option(
    "--boundary",
    metavar="FILE",
    help="Let plain SkillSpec runs and other instrumentation's spans join in, labeled by this.",
)
_renames = click.option(
    "--map",
    "renames",
    multiple=True,
    metavar="OLD=NEW",
    callback=options.pairs("="),
    help="Treat one metric or boundary as another. Repeatable.",
)
_ceilings = click.option(
    "--ceiling", multiple=True, metavar="METRIC", help="Any value up to this metric's target meets it. Repeatable."
)
_floors = click.option(
    "--floor", multiple=True, metavar="METRIC", help="Any value from this metric's target upwards meets it. Repeatable."
)
_metrics = options.together(_renames, _ceilings, _floors)
_masking = options.masking(only_for_display=True)
_reading = options.together(_boundary, _masking, options.telemetry, options.jobs, options.as_json)


@click.group("rsi")
def command() -> None:
    """Close the improvement loop over RSI traces.

    A PATH is an RSI file, a run directory, a folder of either, or a file of spans; the default is .skillspec/traces.
    """


def _read(
    paths: tuple[str, ...] | str | None, given: dict[str, Any], prepare: Prepare = with_masks_noted
) -> Iterator[rsi.Trace]:
    """Figures come from the runs as they are. For a command that quotes their items, `prepare` masks them."""
    chosen = {name: value for name, value in given.items() if name != "workers"}
    traces = TraceReader(config.source_of(paths, **chosen), given["workers"], prepare)
    try:
        for count, trace in enumerate(traces, 1):
            progress(f"Read {counted(count, 'run')}")
            yield trace
    finally:
        _say_all(traces.notes)


def _bounds(ceilings: tuple[str, ...], floors: tuple[str, ...]) -> Bounds:
    if both := set(ceilings) & set(floors):
        raise click.UsageError(f"{min(both)} is given as both a ceiling and a floor")
    return {**dict.fromkeys(ceilings, "ceiling"), **dict.fromkeys(floors, "floor")}


def _show_lines(lines: Iterable[str]) -> None:
    show("\n".join(map(masked_text, lines)))


def _say_all(notes: list[str]) -> None:
    for note in notes:
        say(note)


def _report_findings(findings: list[rsi.Finding], as_json: bool) -> None:
    if as_json:
        print_json({"findings": findings})
    elif findings:
        _show_lines(printable(f"{finding.source}: {finding.rule}: {finding.message}") for finding in findings)
        if to_paste := sorted({finding.to_paste for finding in findings if finding.to_paste}):
            heading = (
                "To label these, paste this under `components:` in the boundary, and say `in` of what may be changed:"
            )
            _show_lines(map(printable, ["", heading, *to_paste]))
    say(f"{counted(len(findings), 'finding')}.")
    sys.exit(Exit.FAILED if findings else Exit.OK)


@command.command()
@_paths
@click.option("--spec", metavar="FILE", help="Check this improvement spec against the traces, instead.")
@_renames
@_reading
def check(
    paths: tuple[str, ...] | None, spec: str | None, renames: dict[str, str], as_json: bool, **given: Any
) -> None:
    """Check traces against the producer rules. Exits 1 on a finding."""
    for slip in load_boundary(given["boundary"]).slips if given["boundary"] else ():
        say(slip)
    traces = _read(paths, given)
    if spec is None:
        findings, notes = check_with_notes(traces)
        _say_all(notes)
    else:
        findings = rsi.check_spec(rsi.read_spec(spec), traces, renames=renames)
    _report_findings(findings, as_json)


@command.command()
@_paths
@click.option(
    "--budget", type=click.IntRange(1), metavar="BYTES", help="The most to print. Payloads give way first, then runs."
)
@_reading
def project(paths: tuple[str, ...] | None, budget: int | None, as_json: bool, **given: Any) -> None:
    """Print the compact view: one line an item, with bulky payloads compacted."""
    traces = _read(paths, given, masked_run)
    lines: Iterable[str]
    if budget:
        around_json = len('{"lines":[]}\r\n') if as_json else 0
        projection = rsi.project(traces, budget=budget - around_json, as_json=as_json)
        lines = projection.lines
        if projection.runs_left_out:
            say(f"The last {counted(projection.runs_left_out, 'run')} did not fit the budget.")
    else:
        lines = chain.from_iterable(given["workers"].map(partial(lines_of_all, as_json=as_json), in_tasks(traces)))
    batches = takewhile(lambda _: is_anyone_reading(), batched(lines, _LINES_A_WRITE))
    if not as_json:
        for some in batches:
            show("\n".join(some))
        return
    for number, some in enumerate(batches):
        click.echo(("," if number else '{"lines":[') + ",".join(some), nl=False)
    show("]}")


@command.command()
@click.argument("source_id")
@_paths
@_reading
def get(source_id: str, paths: tuple[str, ...] | None, as_json: bool, **given: Any) -> None:
    """Print the whole item behind a source id, such as run-17/42. It is always JSON."""
    print_json_unmasked(rsi.get(_read(paths, given), source_id))


@command.command()
@_paths
@_metrics
@_reading
def scores(
    paths: tuple[str, ...] | None,
    renames: dict[str, str],
    ceiling: tuple[str, ...],
    floor: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Show each metric against its target, by component version and by model."""
    result = rsi.scores(_read(paths, given), renames=renames, bounds=_bounds(ceiling, floor), workers=given["workers"])
    if as_json:
        print_json(result)
    elif result.scores:
        _show_lines(score_lines(result.scores))
    _say_all(result.notes if result.scores else [*result.notes, "No run has a score yet. Add some with `evaluate`."])
    sys.exit(Exit.OK if result.scores else Exit.UNPROVEN)


@command.command()
@_paths
@click.option("--format", "form", type=click.Choice(["yaml", "markdown"]), default="yaml", show_default=True)
@click.option(
    "--with", "author", metavar="COMMAND", help="Have this language-model CLI write it, from a prompt on its input."
)
@click.option(
    "--budget",
    type=click.IntRange(1),
    default=AUTHOR_BUDGET,
    metavar="BYTES",
    show_default=True,
    help="Of traces, for --with.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="What to improve. Repeatable.  [default: all but tokens, cost and duration]",
)
@_metrics
@_reading
def propose(
    paths: tuple[str, ...] | None,
    form: str,
    author: str | None,
    budget: int,
    metrics: tuple[str, ...],
    renames: dict[str, str],
    ceiling: tuple[str, ...],
    floor: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Write an improvement spec. Exits 3 if the evidence is too thin, and 1 if --with writes an unsound one."""
    if author is None:
        from skillspec_otel.rsi.diagnosis import diagnose  # scipy is slow to import, and may be missing

        bounds = _bounds(ceiling, floor)
        observed = observe_all(_read(paths, given), renames, bounds, given["workers"])
        _say_all(observed.notes + notes_on_unused(renames, observed.runs))
        spec = diagnose(observed.runs, metrics, bounds)
    elif metrics or ceiling or floor:
        raise click.UsageError("--metric, --ceiling and --floor do not go with --with")
    else:
        from skillspec_otel.rsi.author import ask_author, projection_for_author

        traces = list(_read(paths, given, masked_run))
        projection = projection_for_author(traces, budget)
        if projection.runs_left_out:
            say(f"The last {counted(projection.runs_left_out, 'run')} did not fit --budget, and will not be shown.")
        spec = ask_author(author, projection)
        if findings := rsi.check_spec(spec, traces, renames=renames):
            say("The spec that it wrote is refused.")
            _report_findings(findings, as_json)
    if as_json:
        print_json(spec)
    else:
        spec = msgspec.convert(masked_json(msgspec.to_builtins(spec)), rsi.ImprovementSpec)
        show((spec.to_yaml() if form == "yaml" else spec.to_markdown()).rstrip())


@command.command()
@click.argument("baseline")
@click.argument("candidate", required=False)
@click.option("--spec", metavar="FILE", help="The improvement spec whose prediction is tested.")
@click.option("--versions", nargs=2, metavar="OLD NEW", help="With one path: each side's harness_version.")
@_metrics
@_boundary
@_masking
@options.jobs
@options.as_json
def compare(
    baseline: str,
    candidate: str | None,
    spec: str | None,
    versions: tuple[str, str] | None,
    renames: dict[str, str],
    ceiling: tuple[str, ...],
    floor: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Compare a candidate's runs with a baseline's. One path alone is split by harness_version.

    With no --spec, it prints every metric and exits 0. With one, it tests the prediction on tasks matched by task_id:
    supported (0), rejected (1) or inconclusive (3).
    """
    predicting, bounds = None if spec is None else rsi.read_spec(spec), _bounds(ceiling, floor)
    traces, workers = _read(baseline, given), given["workers"]
    if candidate is None:
        result = rsi.compare_versions(
            traces, predicting, versions=versions, renames=renames, bounds=bounds, workers=workers
        )
    elif versions:
        raise click.UsageError("--versions splits one path, and two were given")
    else:
        result = rsi.compare(
            traces, _read(candidate, given), predicting, renames=renames, bounds=bounds, workers=workers
        )
    if as_json:
        print_json(result)
    else:
        _show_lines(comparison_lines(result))
    _say_all(result.notes)
    sys.exit(_EXITS[result.outcome] if result.claims else Exit.UNPROVEN)
