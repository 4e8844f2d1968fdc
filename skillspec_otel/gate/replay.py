"""`replay`: what today's specs decide on recorded tasks, beside what was decided before."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

from msgspec import Struct

from skillspec_otel.gate.decisions import RULES, Parts, differences, parts_of_answer, parts_of_events
from skillspec_otel.gate.specs import SpecFile, Specs
from skillspec_otel.gate.untraced import untraced_copy
from skillspec_otel.ingest.load import RunLoader
from skillspec_otel.ingest.source import Source
from skillspec_otel.model.errors import Exit, InputError, NotFoundError, SkillSpecOtelError, TimedOutError, gravest
from skillspec_otel.model.records import DECISION, LEDGER
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.text import counted
from skillspec_otel.model.times import time_of
from skillspec_otel.runs import trust
from skillspec_otel.runs.skillspec import decision_of, need_skillspec
from skillspec_otel.runs.spec import read_skill_spec
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.stopping import result_of
from skillspec_otel.system.workers import Workers
from skillspec_otel.wire.replayable import tasks_in

NotReplayed = Literal["incomplete", "masked", "no_task", "unknown_spec", "invalid_spec", "evaluator_error"]
_MOST_EXAMPLES = 3
_FEWEST_TASKS_WORTH_A_COPY = 40


class Example(Struct):
    run_id: str
    task: str


class Change(Struct):
    part: str
    description: str
    run_ids: list[str] = []
    examples: list[Example] = []
    """Each has another task."""


class SkillReplay(Struct, kw_only=True):
    skill_id: str
    spec: str | None
    """None if the edit removes the skill."""
    compared_with: str | None
    """A version of the spec. None if it is the recorded decisions."""
    replayed: int = 0
    masked: int = 0
    """Of those, the runs whose task had some of its text masked."""
    changed: int = 0
    changes: list[Change] = []
    already_in_use: list[Change] = []
    """How that version itself decides older runs otherwise. These are no part of the edit."""
    not_compared: dict[str, int] = {}
    """By part of a decision: the runs that did not record it, and where today's spec gives it a value."""


class Replay(Struct, kw_only=True):
    skills: list[SkillReplay] = []
    not_replayed: dict[NotReplayed, list[str]] = {}
    errors: list[SkillSpecOtelError] = []
    notes: list[str] = []

    @property
    def replayed(self) -> int:
        return sum(skill.replayed for skill in self.skills)

    @property
    def changed(self) -> int:
        return sum(skill.changed for skill in self.skills)

    @property
    def exit_code(self) -> Exit:
        return Exit.FAILED if self.changed else gravest(error.exit_code for error in self.errors)

    @property
    def ok(self) -> bool:
        return self.exit_code == Exit.OK


class _Recorded(NamedTuple):
    run_id: str
    time_ns: int
    fingerprint: str
    task: str
    is_masked: bool
    parts: Parts


type _Answers = dict[str, Parts | None]
"""By task. None if the evaluator would not take it."""


def replay(
    source: Source,
    spec_paths: Iterable[str],
    workers: Workers,
    *,
    base: str | None,
    on_loaded: Callable[[RecordedRun], object],
) -> Replay:
    need_skillspec()
    result, loader = Replay(), RunLoader(source, workers)
    by_skill: dict[str, list[_Recorded]] = {}
    with Scratch() as scratch:
        specs = Specs(spec_paths, scratch)
        at_base = {} if base is None else specs.at_revision(base)
        for run in (run for run in loader if DECISION in run.records or LEDGER in run.records or run.problems):
            on_loaded(run)
            skill_id = str(run.first_event().get("skill_id"))
            if obstacle := _obstacle_in(run) or _lack_of_spec(skill_id, specs, at_base):
                result.not_replayed.setdefault(obstacle, []).append(run.run_id)
            else:
                spec = next(iter(specs.current(skill_id)), None) or at_base[skill_id]
                by_skill.setdefault(skill_id, []).append(_recorded(run, spec))
        for skill_id, runs in sorted(by_skill.items()):
            workers.progress(f"Replaying {counted(len(runs), 'run')} of {skill_id}")
            if not specs.current(skill_id):
                result.skills.append(_removed(skill_id, runs, at_base[skill_id]))
                continue
            (today,) = specs.current(skill_id)
            before = _version_in_use(specs, skill_id, runs) if base is None else at_base.get(skill_id)
            skill, left_out = _replay_skill(skill_id, runs, before, today, workers.processes)
            result.skills.append(skill)
            for reason, run_id in left_out:
                result.not_replayed.setdefault(reason, []).append(run_id)
        for skill_id in specs.skill_ids:  # an edit can break a spec that has had no runs
            specs.current(skill_id)
    result.skills.sort(key=lambda skill: -skill.changed)
    result.errors += specs.errors + loader.report.errors
    result.notes += specs.notes + loader.report.notes
    if not result.replayed and not result.errors:
        result.errors.append(NotFoundError(source.name, "no task could be replayed", "Give whole runs of these specs"))
    return result


def _obstacle_in(run: RecordedRun) -> NotReplayed | None:
    """Only the decision matters here, so a ledger that is still growing, or was masked, is none."""
    if trust.status_of(run) in ("incomplete", "changed"):
        return "incomplete"
    if run.content == "none":  # its Recorder was told to let no task out
        return "masked"
    if any(name.startswith(DECISION) for name in run.marks.withheld) and not trust.is_replayable(run):
        return "masked"
    if not tasks_in(run.records.get(DECISION, [])):
        return "no_task"
    return None if "route" in parts_of_events(run.fields(DECISION), ()) else "incomplete"


def _lack_of_spec(skill_id: str, specs: Specs, at_base: dict[str, SpecFile]) -> NotReplayed | None:
    """A spec that the edit removes is no lack, but a change."""
    if today := specs.current(skill_id):
        return "unknown_spec" if len(today) > 1 else None
    if specs.files_of(skill_id) or (skill_id in at_base and specs.has_unreadable_files):
        return "invalid_spec"
    return None if skill_id in at_base else "unknown_spec"


def _removed(skill_id: str, runs: list[_Recorded], before: SpecFile) -> SkillReplay:
    skill = SkillReplay(skill_id=skill_id, spec=None, compared_with=before.name, replayed=len(runs), changed=len(runs))
    skill.changes = _grouped([(run, "skill", "no spec has this skill id any more") for run in runs])
    return skill


def _recorded(run: RecordedRun, spec: SpecFile) -> _Recorded:
    first, settings = run.first_event(), read_skill_spec(spec.path).trace
    return _Recorded(
        run.run_id,
        time_of(first) or 0,
        str(first.get("spec_fingerprint")),
        tasks_in(run.records[DECISION])[-1],
        trust.is_replayable(run),
        parts_of_events(run.fields(DECISION), settings.record if settings else ()),
    )


def _version_in_use(specs: Specs, skill_id: str, runs: list[_Recorded]) -> SpecFile | None:
    """The version on the main branch under which the latest run was made. Trying an edit out does not put it in use."""
    for fingerprint in dict.fromkeys(run.fingerprint for run in sorted(runs, key=lambda run: -run.time_ns)):
        for old in specs.committed(skill_id, fingerprint):
            if old.repository and old.commit and old.repository.is_on_main_branch(old.commit):
                return old
    return None


def _replay_skill(
    skill_id: str, runs: list[_Recorded], before: SpecFile | None, today: SpecFile, processes: int
) -> tuple[SkillReplay, list[tuple[NotReplayed, str]]]:
    skill = SkillReplay(skill_id=skill_id, spec=today.name, compared_with=before.name if before else None)
    left_out: list[tuple[NotReplayed, str]] = []
    changes: list[tuple[_Recorded, str, str]] = []
    in_use: list[tuple[_Recorded, str, str]] = []
    not_compared: Counter[str] = Counter()
    new = _answers(today, runs, processes)
    old = None if not before else new if before.fingerprint == today.fingerprint else _answers(before, runs, processes)
    for run in runs:
        was, now = run.parts if old is None else old[run.task], new[run.task]
        if was is None or now is None:
            left_out.append(("evaluator_error", run.run_id))
        elif run.is_masked and run.parts.get(RULES) != (now if old is None else was)[RULES]:
            left_out.append(("masked", run.run_id))  # the masked text is decided otherwise, edit or no edit
        else:
            own = [(run, *each) for each in differences(was, now)]
            skill.replayed, skill.changed = skill.replayed + 1, skill.changed + bool(own)
            skill.masked += run.is_masked
            changes += own
            in_use += [(run, *each) for each in differences(run.parts, was)]
            if run.fingerprint != today.fingerprint:
                not_compared.update(part for part in now if part not in was and now[part])
    skill.changes, skill.already_in_use, skill.not_compared = _grouped(changes), _grouped(in_use), dict(not_compared)
    return skill, left_out


def _answers(spec: SpecFile, runs: list[_Recorded], processes: int) -> _Answers:
    tasks, read = dict.fromkeys(run.task for run in runs), read_skill_spec(spec.path)

    def answer(task: str, copy: str | None) -> Parts | None:
        try:
            return parts_of_answer(decision_of(copy or spec.path, task, is_traced=not copy), read)
        except TimedOutError:
            raise
        except InputError:
            return None

    threads = ThreadPoolExecutor(2 * processes if processes > 1 else 1)  # each also waits for its evaluator to end
    with Scratch() as scratch:
        try:
            copy = untraced_copy(spec.path, scratch) if len(tasks) >= _FEWEST_TASKS_WORTH_A_COPY else None
            asked = {task: threads.submit(answer, task, copy) for task in tasks}
            return {task: result_of(future) for task, future in asked.items()}
        finally:
            threads.shutdown(cancel_futures=True)


def _grouped(changes: list[tuple[_Recorded, str, str]]) -> list[Change]:
    """The commonest first."""
    groups: dict[str, Change] = {}
    for run, part, description in changes:
        group = groups.setdefault(description, Change(part, description))
        group.run_ids.append(run.run_id)
        if len(group.examples) < _MOST_EXAMPLES and all(example.task != run.task for example in group.examples):
            group.examples.append(Example(run.run_id, run.task))
    return sorted(groups.values(), key=lambda group: -len(group.run_ids))
