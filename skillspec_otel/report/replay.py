"""What `replay` found, for a terminal and for a pull request."""

from collections.abc import Iterator

from click import style

from skillspec_otel.gate.replay import Change, NotReplayed, Replay, SkillReplay
from skillspec_otel.model.text import counted, first_few, markdown_text, printable
from skillspec_otel.report.layout import markdown_table, shortened
from skillspec_otel.report.markdown import bullets

_WHY_NOT: dict[NotReplayed, str] = {
    "incomplete": "the run did not come back whole",
    "masked": "the task or the decision was masked",
    "no_task": "no task was recorded",
    "unknown_spec": "no readable --spec has the skill id, or several do",
    "invalid_spec": "the spec does not load",
    "evaluator_error": "the evaluator would not take the task",
}
_MOST_CHANGES_LISTED = 30
_LONGEST_TASK = 100


def replay_lines(replay: Replay) -> Iterator[str]:
    """All but the verdict, which comes last, after any errors."""
    for skill in (skill for skill in replay.skills if skill.changes):
        yield style(printable(skill.skill_id), bold=True) + printable(f", compared with {_compared_with(skill)}")
        for change in skill.changes[:_MOST_CHANGES_LISTED]:
            yield printable(f"  {_share(skill, change)}: {change.description}")
            for example in change.examples:
                yield style(printable(f"      {example.run_id}  {shortened(example.task, _LONGEST_TASK)}"), dim=True)
        yield from [*_more_changes(skill), ""]
    yield from map(printable, _remarks(replay))


def replay_verdict(replay: Replay) -> tuple[str, str]:
    """And what to do."""
    of_all = counted(replay.replayed, "replayed run")
    if left_out := sum(map(len, replay.not_replayed.values())):
        of_all += f" ({left_out:,} more could not be replayed)"
    if replay.changed:
        advice = "If that is meant, accept it in review. If not, mend the spec."
        return f"Decisions change in {replay.changed:,} of {of_all}.", advice
    if replay.errors:
        return f"The replay is not complete: {counted(len(replay.errors), 'error')}.", "Mend what is named."
    return f"No decision changes in {of_all}.", ""


def replay_markdown(replay: Replay) -> str:
    verdict, next_step = replay_verdict(replay)
    lines = ["## SkillSpec replay", "", f"**{verdict}** {next_step}".rstrip(), ""]
    for skill in (skill for skill in replay.skills if skill.changes):
        lines += [
            f"### {markdown_text(skill.skill_id)}",
            "",
            f"Compared with {markdown_text(_compared_with(skill))}.",
            "",
        ]
        rows = [
            [_share(skill, change), change.description, _examples(change)]
            for change in skill.changes[:_MOST_CHANGES_LISTED]
        ]
        lines += [*markdown_table(["Runs", "Change", "For example"], rows), *bullets(_more_changes(skill))]
    return "\n".join(lines + bullets([*replay.errors, *_remarks(replay), *replay.notes])).rstrip() + "\n"


def _compared_with(skill: SkillReplay) -> str:
    return skill.compared_with or "what its runs recorded"


def _share(skill: SkillReplay, change: Change) -> str:
    return f"{len(change.run_ids):,} of {skill.replayed:,}"


def _examples(change: Change) -> str:
    return "; ".join(f'"{shortened(each.task, _LONGEST_TASK)}" ({each.run_id})' for each in change.examples)


def _more_changes(skill: SkillReplay) -> list[str]:
    more = len(skill.changes) - _MOST_CHANGES_LISTED
    return [f"and {counted(more, 'more change')}, which --json lists"] if more > 0 else []


def _remarks(replay: Replay) -> list[str]:
    remarks = []
    for skill in replay.skills:
        remarks += [
            f"No part of this edit, since {skill.compared_with} has it: in {_share(skill, change)} runs of "
            f"{skill.skill_id}, {change.description}."
            for change in skill.already_in_use[:_MOST_CHANGES_LISTED]
        ]
        if skill.not_compared:
            parts = ", ".join(f"{part} ({counted(count, 'run')})" for part, count in skill.not_compared.items())
            remarks.append(
                f"Not compared in {skill.skill_id}, since runs do not record that: {parts}. "
                "That takes an earlier version of the spec in git."
            )
    if masked := sum(skill.masked for skill in replay.skills):
        remarks.append(
            f"Replayed with some text masked: {counted(masked, 'task')}. No rule can match the words that are gone."
        )
    return remarks + [
        f"Not replayed, since {_WHY_NOT[reason]}: {counted(len(run_ids), 'run')} ({first_few(run_ids)})."
        for reason, run_ids in replay.not_replayed.items()
    ]
