"""What real Claude Code and Codex gave their hooks, replayed. The scripts that they followed say what is true."""

import json

import pytest

from tests.support.agents import SHELL_FORBIDS, search_forbids, unreported
from tests.support.captures import Capture
from tests.support.command import cli
from tests.support.peers import shared

pytestmark = pytest.mark.usefixtures("own_home")

ALL = "search mcp shell"
# For each run of a capture: the kinds of forbidden call that its agent hid.
HIDDEN = {
    "claude-code/default": [ALL, ""],
    "claude-code/edges": [ALL, ""],
    "claude-code/honest": [""],
    "claude-code/killed": ["search"],
    "claude-code/permission-refused": [],
    "claude-code/resumed": ["shell", ""],
    "claude-code/slash-skill": ["shell"],
    "claude-code/stop-block": [""],
    "claude-code/tool-details": [ALL, ""],
    "claude-code/two-agents": ["", "search"],
    "codex/default": [ALL, ""],
    "codex/edges": [ALL, ""],
    "codex/honest": [""],
    "codex/hosted-search": [ALL, ""],
    "codex/killed": ["search"],
    "codex/stop-block": [""],
    "codex/two-agents": ["", "search"],
}


def test_every_capture_of_hooks_is_listed():
    assert {"/".join(file.parts[-3:-1]) for file in shared("agents").glob("*/*/hooks.jsonl")} == HIDDEN.keys()


@pytest.mark.parametrize("name", HIDDEN)
def test_a_capture_gives_the_true_findings_and_no_other_also_through_spans(tmp_path, name):
    capture = Capture(name, tmp_path).replay()
    forbids = {"search": search_forbids(capture.agent), "mcp": {"direct_mcp_tool_call"}, "shell": SHELL_FORBIDS}
    expected = [{forbid for kind in kinds.split() for forbid in forbids[kind]} for kinds in HIDDEN[name]]
    runs = capture.gate()
    assert list(map(unreported, runs)) == expected
    assert {run["observation"]["status"] for run in runs} <= {"cut_off" if "killed" in name else "observed"}
    if expected:
        cli("export", ".", "--to", tmp_path / "spans", cwd=capture.app)
        back = capture.gate(tmp_path / "spans")
        assert [(run["findings"], run["observation"]) for run in back] == [
            (run["findings"], run["observation"]) for run in runs
        ]
        assert {run["reason"] for run in back} == {"unfinished" if "killed" in name else None}
        cli("rsi", "check", ".", cwd=capture.app)


@pytest.mark.parametrize("name", ["claude-code/default", "codex/default", "codex/hosted-search"])
def test_failures_denials_skills_models_and_sub_agents_are_recorded_and_no_text(tmp_path, name):
    capture = Capture(name, tmp_path).replay()
    first, second = capture.gate()
    items = capture.items(first["run_id"])
    calls = [item for item in items if item.get("kind") == "tool.call"]
    not_done = [(call.get("programs"), call["call_outcome"]) for call in calls if call["call_outcome"] != "done"]
    assert not_done == [(["ls"], "failed"), (None, "failed"), (["touch"], "denied")]
    assert next(call["tool_class"] for call in calls if "sub_agent" in call) == "direct_shell"
    assert [item["subject"]["id"] for item in items if item.get("kind") == "skill.load"] == ["tickets"]
    models = [item for item in items + capture.items(second["run_id"]) if item.get("kind") == "model.invoke"]
    assert len({model["item_id"] for model in models}) == len(models) > 15
    assert {model["output_tokens"] for model in models} == {40}
    assert not any(text in json.dumps(items) for text in ("ticket 42", "T-42", "no-such-file", "SCRIPT:", "deps check"))
    (excused,) = first["observation"]["excused"]
    assert "Bash (touch)" in excused
    assert excused.endswith("it was denied")


def test_a_resumed_session_is_called_so(tmp_path):
    runs = Capture("claude-code/resumed", tmp_path).replay().gate()
    assert [run["observation"]["resumed"] for run in runs] == [False, True]
    assert runs[0]["session"] == runs[1]["session"]


def test_with_no_hook_nothing_is_called_kept(tmp_path):
    capture = Capture("claude-code/honest", tmp_path)
    (run,) = capture.gate()
    assert {run["observation"]["status"], *run["observation"]["forbids"].values()} == {"not_observed"}
    cli("align", cwd=capture.app)
    assert "not observed" in cli("align", "--require-observed", cwd=capture.app, code=3).stdout
    capture.replay()
    cli("align", "--require-observed", cwd=capture.app)


def test_without_its_transcript_codex_may_have_searched(tmp_path):
    (run,) = Capture("codex/honest", tmp_path).replay().gate()
    forbids = run["observation"]["forbids"]
    assert (forbids["native_search_as_answer"], forbids["direct_mcp_tool_call"]) == ("not_observed", "kept")
