"""`replay`, with the real evaluator."""

import shutil

import pytest

from skillspec_otel import export_runs, replay_runs
from skillspec_otel.gate.untraced import untraced_copy
from skillspec_otel.system.scratch import Scratch
from tests.support.command import cli
from tests.support.gating import END, HARMLESS, commit, edit, git
from tests.support.peers import peer, shared
from tests.support.runs import decide
from tests.support.spans import exported, without, write_spans

ROUTER = "skills/skill-router/skill.spec.yml"
TO_THE_WEB = ("prefer: read_repository", "prefer: web_search")
RETITLED = ("\ntitle: ", "\ntitle: New ")


def changes(project, *paths, **options):
    result = replay_runs(paths or project.runs, spec=project.spec, **options)
    assert result.errors == []
    return [change.description for skill in result.skills for change in skill.changes]


@pytest.mark.parametrize("is_committed", [False, True])
def test_on_the_week_a_title_passes_and_a_reroute_fails(week, is_committed):
    export_runs(to="../week.jsonl")
    for change, code in (RETITLED, 0), (("prefer: route_from_index", "prefer: manage_router_lifecycle"), 1):
        edit(ROUTER, *change)
        if is_committed:
            commit(week)
        shown = cli("replay", "../week.jsonl", "--spec", "skills", "--markdown", "../pr.md", code=code).stdout
    assert "11 of 11: route route_from_index to manage_router_lifecycle" in shown
    assert shown.splitlines()[-1].startswith("Decisions change in 11 of 70 replayed runs.")
    row = '| 11 of 11 | route route_from_index to manage_router_lifecycle | "choose the right skill"'
    assert row in (week / "../pr.md").read_text()


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (RETITLED, None),
        (("reason: ", "reason: Now "), None),
        (TO_THE_WEB, "route read_repository to web_search"),
        (("[native_search_as_answer]", "[native_search_as_answer, guessing]"), "forbids gain guessing"),
        (("    forbid: [native_search_as_answer]\n", ""), "forbids lose native_search_as_answer"),
        (("id: reviews_read_the_code", "id: renamed"), "rules gain renamed, and lose reviews_read_the_code"),
    ],
)
def test_which_edits_change_a_decision(project, in_git, change, expected):
    if in_git:
        commit(project.folder)
    project.run()
    edit(project.spec, *change)
    assert changes(project)[:1] == ([expected] if expected else [])


def test_a_change_to_a_phase_shows_only_against_git_and_that_is_said(project):
    project.run()
    commit(project.folder)
    edit(project.spec, "[list_changes", "[ask_first, list_changes")
    assert "ask_first" in changes(project)[0]
    shutil.rmtree(project.folder / ".git")
    assert "do not record that: phases (1 run)" in cli("replay", project.runs, "--spec", project.spec).stdout


@pytest.mark.parametrize(
    ("old", "added", "expected"),
    [
        ("requires: [run_tests]", "          forbid: [force_push]", "phase judge forbid force_push"),
        ("rank: 10", "    tool_boundary: {default: deny}", "tool_boundary default deny"),
    ],
)
def test_the_terms_of_the_chosen_route_are_part_of_its_decision(project, old, added, expected):
    commit(project.folder)
    project.run()
    edit(project.spec, "Find out what changed.", "Look.")
    edit(project.spec, old, f"{old}\n{added}")
    assert changes(project) == [f"the route's terms gain {expected}"]


@pytest.mark.parametrize("change", [TO_THE_WEB, ("demo.review", "another.skill")])
def test_a_spec_that_is_moved_or_loses_its_id_is_still_compared_with_the_base(project, change):
    commit(project.folder)
    project.run()
    git(project.folder, "mv", project.spec, moved := project.folder / "moved.spec.yml")
    edit(moved, *change)
    (skill,) = replay_runs(project.runs, spec=project.folder, base="main").skills
    assert (skill.changed, skill.compared_with.partition("@")[0]) == (1, "skill.spec.yml")


def test_an_edit_that_is_in_use_is_no_part_of_the_next(project):
    first = commit(project.folder)
    project.run()
    edit(project.spec, *TO_THE_WEB)
    commit(project.folder)
    project.run()
    edit(project.spec, *RETITLED)
    (skill,) = replay_runs(project.runs, spec=project.spec).skills
    assert (skill.changes, skill.already_in_use[0].description) == ([], "route read_repository to web_search")
    assert changes(project, base=first)[0] == "route read_repository to web_search"


def test_trying_an_edit_on_a_branch_does_not_put_it_in_use(project):
    commit(project.folder)
    project.run()
    git(project.folder, "switch", "--create", "edit")
    edit(project.spec, *TO_THE_WEB)
    commit(project.folder)
    project.run()
    assert replay_runs(project.runs, spec=project.spec).changed == 2


def test_what_cannot_be_replayed_is_counted(project, tmp_path):
    whole, cut, hidden = (project.run(HARMLESS, END) for _ in range(3))
    spans = exported(whole) + without(exported(cut), "skillspec.decision") + exported(hidden, content="none")
    file = write_spans(tmp_path / "spans.json", spans)
    result = cli("replay", file, "--spec", project.spec, "--json").json
    assert (result["replayed"], result["not_replayed"]) == (1, {"incomplete": [cut.name], "masked": [hidden.name]})
    assert "1 replayed run (2 more could not be replayed)" in cli("replay", file, "--spec", project.spec).stdout


def test_nothing_replayed_is_no_success(project):
    project.run()
    edit(project.spec, "demo.review", "another.skill")
    assert "no task could be replayed" in cli("replay", project.runs, "--spec", project.spec, code=3).stderr


def test_an_edit_that_breaks_a_spec_with_no_runs_is_an_error(project):
    project.run()
    other = shutil.copy(project.spec, project.folder / "other.spec.yml")
    edit(other, "demo.review", "another.skill")
    edit(other, "prefer: web_search", "prefer: no_such_route")
    assert "no_such_route" in cli("replay", project.runs, "--spec", project.folder, code=2).stderr


def test_a_revision_that_git_does_not_know(project):
    commit(project.folder)
    project.run()
    assert "fetch-depth" in cli("replay", project.runs, "--spec", project.spec, "--base=--all", code=2).stderr


def test_a_masked_task_is_replayed_and_no_example_holds_its_secret(project, tmp_path):
    project.run(task="review this, with DB_PASS=hunter2hunter2")
    commit(project.folder)
    export_runs(project.runs, to=tmp_path / "spans.json")
    edit(project.spec, *TO_THE_WEB)
    for source in project.runs, tmp_path / "spans.json":
        for form in [], ["--json"], ["--markdown", "-"]:
            shown = cli("replay", source, "--spec", project.spec, *form, code=1).stdout
            assert ("DB_PASS=" in shown, "hunter2" in shown) == (True, False)
    assert "Replayed with some text masked: 1 task." in shown


def test_many_tasks_are_replayed_on_an_untraced_copy_with_the_same_result(project):
    for number in range(45):
        decide(project.spec, f"review change {number}" if number % 3 else f"news of {number}", project.runs)
    assert changes(project) == []
    edit(project.spec, *TO_THE_WEB)
    (skill,) = replay_runs(project.runs, spec=project.spec).skills
    assert (skill.replayed, skill.changed) == (45, 30)


def test_every_real_spec_has_an_untraced_copy(tmp_path):
    peer("skillspec")
    with Scratch() as scratch:
        specs = shutil.copytree(shared("corpus/specs"), tmp_path / "specs").rglob("skill.spec.yml")
        copies = [untraced_copy(str(spec), scratch) for spec in specs]
        assert len(copies) == 7
        assert None not in copies
