"""`align`, `replay`, `stats` and `show` as functions. What they return and write is masked, as what they print is.

What could not be read or judged is in the result's `errors`, beside what could. Only a bad option raises.
Each imports its own parts, so that a command does not pay to load the others'.
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Unpack, get_args

from skillspec_otel import config
from skillspec_otel.config import PathLike, Paths, Patterns, Telemetry
from skillspec_otel.model.errors import InputError, SkillSpecOtelError
from skillspec_otel.project import load_settings
from skillspec_otel.report.display import mask_also, masked_result, with_masks_noted
from skillspec_otel.system.output import write_to
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers, as_workers
from skillspec_otel.wire.policy import Policy

if TYPE_CHECKING:
    from skillspec_otel.gate.replay import Replay
    from skillspec_otel.gate.stats import By, Stats
    from skillspec_otel.gate.verdict import Gate
    from skillspec_otel.report.showing import Shown


def align_runs(
    paths: Paths | None = None,
    *,
    spec: Paths,
    spec_history: bool = False,
    allow_unproven: bool = False,
    allow: str | Iterable[str] = (),
    require_observed: bool = False,
    max_fail_rate: str | float | None = None,
    baseline: PathLike | None = None,
    update_baseline: bool = False,
    reports: PathLike | None = None,
    junit: PathLike | None = None,
    markdown: PathLike | None = None,
    html: PathLike | None = None,
    publish: bool = False,
    to: PathLike | None = None,
    endpoint: str | None = None,
    protocol: str | None = None,
    otlp_headers: Mapping[str, str] | None = None,
    mask: Patterns = (),
    keep: Patterns = (),
    workers: Workers | int = 1,
    **telemetry: Unpack[Telemetry],
) -> Gate:
    """Judge runs with the real aligner. The options are those of `skillspec-otel align`; see the result's `ok`."""
    from skillspec_otel.gate.align import align
    from skillspec_otel.gate.baseline import Baseline
    from skillspec_otel.gate.cross_check import notes_on_unchecked_forbids
    from skillspec_otel.gate.forgiving import GateRules, allowed_reasons, fail_rate_limit
    from skillspec_otel.gate.outputs import check_outputs
    from skillspec_otel.gate.publish import Publisher
    from skillspec_otel.gate.specs import Specs
    from skillspec_otel.gate.verdict import UNPROVEN, Gate, Judgement
    from skillspec_otel.model.run import RecordedRun
    from skillspec_otel.report.gate_files import GateFiles

    config.check_names(telemetry, Telemetry)
    policy, specs = _policy(mask, keep), config.as_strings(spec)
    if (to or endpoint) and not publish:
        raise InputError("--to and --endpoint", "they say where --publish sends verdicts", "To read runs, use --from")
    if update_baseline and baseline is None:
        raise InputError("--update-baseline", "it writes only a file that is named beside it", "Add --baseline FILE")
    sending = config.Sending(to, endpoint, protocol, otlp_headers, telemetry, telemetry.get("from_url"))
    publisher = Publisher(config.destination(sending), policy) if publish else None
    files = _named({"--junit": junit, "--markdown": markdown, "--html": html})
    others = _named({"--to": to, "--baseline": baseline if update_baseline else None})
    read = (*config.as_strings(paths or ()), *([os.fspath(baseline)] if baseline and not update_baseline else []))
    check_outputs(files | others, read, specs)
    rules = GateRules(
        allow=allowed_reasons(allow) | ({UNPROVEN} if allow_unproven else set()),
        require_observed=require_observed,
        max_fail_rate=None if max_fail_rate is None else fail_rate_limit(max_fail_rate),
        baseline=None
        if baseline is None
        else Baseline(config.checked_path(baseline, "--baseline"), policy, may_be_new=update_baseline),
        update_baseline=update_baseline,
    )
    gate_files = GateFiles(files)

    def on_judged(run: RecordedRun, judgement: Judgement) -> None:
        gate_files.add(with_masks_noted(run))
        if publisher:
            publisher.add(run, judgement)

    try:
        forbids = load_settings().forbids
        with Scratch() as scratch:
            gate = align(
                config.source_of(paths, **telemetry),
                Specs(specs, scratch),
                as_workers(workers),
                rules=rules,
                forbids=forbids,
                spec_history=spec_history,
                reports=None if reports is None else os.fspath(reports),
                policy=policy,
                on_judged=on_judged,
            )
        gate.notes += notes_on_unchecked_forbids(gate.runs, forbids)
    except SkillSpecOtelError as error:  # the reports must still say that the gate did not pass
        gate = Gate(errors=[error])
    if publisher:
        publisher.send(gate)
    gate = masked_result(gate)
    gate.errors += gate_files.write(gate)
    return gate


def replay_runs(
    paths: Paths | None = None,
    *,
    spec: Paths,
    base: str | None = None,
    markdown: PathLike | None = None,
    mask: Patterns = (),
    keep: Patterns = (),
    workers: Workers | int = 1,
    **telemetry: Unpack[Telemetry],
) -> Replay:
    """What today's specs decide on recorded tasks. The options are those of `skillspec-otel replay`."""
    from skillspec_otel.gate.outputs import check_outputs
    from skillspec_otel.gate.replay import Replay, replay
    from skillspec_otel.report.replay import replay_markdown

    _policy(mask, keep)
    specs = config.as_strings(spec)
    check_outputs(_named({"--markdown": markdown}), config.as_strings(paths or ()), specs)
    try:
        source = config.source_of(paths, **telemetry)
        result = replay(source, specs, as_workers(workers), base=base, on_loaded=with_masks_noted)
    except SkillSpecOtelError as error:
        result = Replay(errors=[error])
    result = masked_result(result)
    if markdown is not None:
        write_to(os.fspath(markdown), replay_markdown(result).encode())
    return result


def run_stats(
    paths: Paths | None = None,
    *,
    spec: Paths,
    by: By = "skill",
    mask: Patterns = (),
    keep: Patterns = (),
    workers: Workers | int = 1,
    **telemetry: Unpack[Telemetry],
) -> Stats:
    """Outcomes and tokens, by group. The options are those of `skillspec-otel stats`."""
    from skillspec_otel.gate.align import align
    from skillspec_otel.gate.specs import Specs
    from skillspec_otel.gate.stats import By, Stats, groups_of, with_what_specs_add

    if by not in get_args(By):
        raise InputError("by", f"{by!r} is not a choice", f"Use one of {', '.join(get_args(By))}")
    policy = _policy(mask, keep)
    try:
        with Scratch() as scratch:
            specs = Specs(config.as_strings(spec), scratch)
            gate = align(
                config.source_of(paths, **telemetry),
                specs,
                as_workers(workers),
                forbids=load_settings().forbids,
                spec_history=True,
                policy=policy,
                on_judged=lambda run, _: with_masks_noted(run),
            )
            groups = with_what_specs_add(groups_of(gate.runs, by), by, gate.runs, specs)
        stats = Stats(by=by, runs=len(gate.runs), groups=groups, errors=gate.errors, notes=gate.notes)
    except SkillSpecOtelError as error:
        stats = Stats(by=by, runs=0, groups=[], errors=[error])
    return masked_result(stats)


def show_runs(
    paths: Paths | None = None,
    *,
    last: bool = False,
    lines: int = 200,
    mask: Patterns = (),
    keep: Patterns = (),
    workers: Workers | int = 1,
    **telemetry: Unpack[Telemetry],
) -> Shown:
    """Runs as trees, or many in outline. The options are those of `skillspec-otel show`, and a path may be an id."""
    from skillspec_otel.ingest.load import RunLoader
    from skillspec_otel.report.showing import is_like_an_id, shown

    _policy(mask, keep)
    given = config.as_strings(paths or ())
    ids = tuple(filter(is_like_an_id, given))
    rest = [path for path in given if path not in ids] or None if ids else paths
    if telemetry.get("from_url") and not any(telemetry.get(name) for name in ("run", "trace", "since", "until")):
        telemetry |= {"run": ids} if ids else {"since": "1d"} if last else {}
    loader = RunLoader(config.source_of(rest, **telemetry), as_workers(workers))
    return shown(loader, ids, last=last, each_in_full=bool(telemetry.get("run")), most_lines=lines)


def _policy(mask: Patterns, keep: Patterns) -> Policy:
    """It applies from now on to all that is shown."""
    policy = config.policy_of("full", mask, keep)
    mask_also(policy)
    return policy


def _named(files: Mapping[str, PathLike | None]) -> dict[str, str]:
    return {option: os.fspath(path) for option, path in files.items() if path}
