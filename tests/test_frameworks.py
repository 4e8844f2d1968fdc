"""Real frameworks with their real instrumentation, against a scripted model; and captures of the same."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from skillspec_otel import import_runs, read_traces, rsi
from tests.support.hosts import lines
from tests.support.peers import ROOT, python_with, shared
from tests.support.servers import Server, free_port

M, SEARCH, READ = "gpt-mock", "search_docs", "read_file"
OK = [M, SEARCH, M, READ, M]
TWICE = [M, SEARCH, M, SEARCH, M]
TOOL_FAILS, TOOL_FAILS_AND_ON = [M, SEARCH, M, f"{READ}!", "crash"], [M, SEARCH, M, f"{READ}!", M]
MODEL_FAILS = [f"{M}!", "crash"]
SUB_AGENT = [M, "ask_helper", *(f"ask_helper/{call}" for call in OK), M]
USUAL = [OK, TWICE, TOOL_FAILS, MODEL_FAILS, OK, SUB_AGENT]
NEW, OLDER = "frameworks", "frameworks-older-sdk"
# By capture: its script, where that runs, and the calls of each run.
CASES = {
    "pydantic-ai": (["cap_pydantic_ai.py"], NEW, USUAL),
    "pydantic-ai-batch": (["cap_batch.py"], NEW, [OK] * 3),
    "pydantic-ai-plus-openinference-openai": (["cap_two_layers.py"], NEW, [OK]),
    # This instrumentation says nothing of a call that failed, not even its model.
    "openai-agents-openinference": (
        ["cap_openai_agents.py"],
        NEW,
        [OK, TWICE, TOOL_FAILS_AND_ON, ["!", "crash"], OK, SUB_AGENT],
    ),
    "langgraph-openinference": (["cap_langgraph.py", "openinference"], NEW, USUAL),
    "langgraph-openllmetry": (["cap_langgraph.py", "openllmetry"], NEW, USUAL),
    **{
        f"openai-v2-{form}": (["cap_openai_v2.py", form], OLDER, [[M] * 3, [M] * 3, [M, M, "crash"], MODEL_FAILS, [M]])
        for form in ("default", "latest")
    },
    **{
        f"strands-{form}": (["cap_strands.py", form], OLDER, [OK, TWICE, TOOL_FAILS_AND_ON, MODEL_FAILS, SUB_AGENT])
        for form in ("default", "latest")
    },
    "google-adk": (["cap_google_adk.py"], OLDER, [OK, TWICE, TOOL_FAILS, MODEL_FAILS, [M, SEARCH, READ, M]]),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    port = free_port()
    with Server(
        [sys.executable, shared("frameworks/mock_openai.py"), str(port)], tmp_path_factory.mktemp("model"), [port]
    ):
        yield f"http://127.0.0.1:{port}/v1"


def played(name, mode, model, folder):
    (script, *arguments), environment, _ = CASES[name]
    environ = os.environ | {"OPENAI_BASE_URL": model, "OPENAI_API_KEY": "made-up", "PYTHONPATH": str(ROOT)}
    environ = {name: value for name, value in environ.items() if not name.startswith(("PYTHONWARNINGS", "COV"))}
    command = [python_with(environment), shared(f"frameworks/{script}"), mode, folder / "spans.json", *arguments]
    done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "skillspec-otel:" not in done.stderr
    return folder / "spans.json"


def runs_in(spans, out, **options):
    """Each as its header and its items, in the order that they began. They must pass `rsi check`."""
    report = import_runs(spans, out=out, **options)
    assert (report.ok, report.notes, rsi.check(read_traces(out))) == (True, [], [])
    return sorted(map(lines, report.runs), key=lambda run: min(item["time"] for item in run[1:]))


def calls_in(run):
    subjects = {item["item_id"]: item.get("subject", {}).get("id", "") for item in run[1:] if item["kind"] != "run"}
    calls = []
    for item in run[1:]:
        above = f"{subjects[item['parent_id']]}/" if item.get("parent_id") in subjects else ""
        if item["kind"] in ("model.invoke", "tool.call"):
            calls.append(f"{above}{subjects[item['item_id']]}{'!' if 'error_type' in item else ''}")
    return calls + ["crash"] * any(item["kind"] == "run" and item["error_type"] for item in run[1:])


def assert_is_true(name, runs):
    assert list(map(calls_in, runs)) == CASES[name][2]
    items = [item for run in runs for item in run[1:]]
    good = [item for item in items if item["kind"] == "model.invoke" and "error_type" not in item]
    assert Counter((item["input_tokens"], item["output_tokens"]) for item in good) == {(100, 20): len(good)}
    assert not any("same_arguments_as" in item for item in items)
    assert not any(text in json.dumps(runs) for text in ("retries", "You review", "missing.md", "context too long"))
    for run in runs:
        ids = {item["item_id"] for item in run[1:] if item["kind"] != "run"}
        assert len({item.get("parent_id") for item in run[1:] if item["kind"] not in ("run", "evaluation")} - ids) == 1


def without_labels_of_import(run):
    return [{k: v for k, v in line.items() if k not in ("trace_id", "boundary_applied_afterwards")} for line in run]


@pytest.mark.parametrize("name", CASES)
def test_a_capture_gives_the_true_runs(tmp_path, name):
    assert_is_true(
        name, runs_in(shared(f"frameworks/{name}.otlp.json"), tmp_path, boundary=shared("frameworks/boundary.yaml"))
    )


def test_a_prompt_an_agent_and_a_conversation_are_the_same_in_every_library(tmp_path):
    prompts, conversations = set(), set()
    for name in CASES:
        runs = runs_in(
            shared(f"frameworks/{name}.otlp.json"), tmp_path / name, boundary=shared("frameworks/boundary.yaml")
        )
        prompts |= {
            tuple(item["subject"].values()) for run in runs for item in run[1:] if item["kind"] == "prompt.apply"
        }
        conversations |= {
            name for run in runs[1:2] if run[0].get("conversation_id") == runs[0][0].get("conversation_id", "")
        }
    assert sorted(subject for subject, _ in prompts) == ["boss/instructions", "instructions", "reviewer/instructions"]
    assert len({version for _, version in prompts}) == 2
    assert conversations == {name for name in CASES if not name.startswith(("openai-v2", "pydantic-ai-"))}


@pytest.mark.parametrize("name", CASES)
def test_live_spans_give_the_true_runs_and_the_same_as_when_stored(tmp_path, model, name):
    spans = played(name, "live", model, tmp_path)
    live = runs_in(spans, tmp_path / "live")
    request = json.loads(spans.read_text())
    for group in request["resourceSpans"]:
        group["scopeSpans"] = [scope for scope in group["scopeSpans"] if scope["scope"]["name"] != "skillspec-otel"]
    (tmp_path / "theirs.json").write_text(json.dumps(request))
    stored = runs_in(tmp_path / "theirs.json", tmp_path / "stored", boundary=shared("frameworks/boundary.yaml"))
    assert_is_true(name, stored)
    if name.startswith("openai-v2"):  # it has no spans for tools, so that script decorates them
        assert calls_in(live[0]) == OK
        live = [[line for line in run if line.get("kind") != "tool.call"] for run in live]
    assert list(map(without_labels_of_import, live)) == list(map(without_labels_of_import, stored))


@pytest.mark.parametrize("name", ["pydantic-ai", "langgraph-openinference", "strands-default"])
def test_within_the_harnesss_own_runs(tmp_path, model, name):
    runs = runs_in(played(name, "wrapped", model, tmp_path), tmp_path / "live")
    assert_is_true(name, runs)
    assert [run[0]["task_id"] for run in runs[:2]] == ["task-ok", "task-turn2"]


def test_a_langchain_tool_that_is_decorated_too_counts_once(tmp_path):
    command = [python_with(NEW), ROOT / "tests/hosts/decorated_tool.py", tmp_path]
    subprocess.run(command, env={"PYTHONPATH": str(ROOT)}, check=True, timeout=240)
    assert [[item.subject_id for item in trace.items()] for trace in read_traces(tmp_path)] == [["search"] * 2] * 2
