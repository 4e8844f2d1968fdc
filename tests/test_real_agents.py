"""Real Claude Code and Codex, set up by `init`, against a scripted model, in a jail that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import SHELL_FORBIDS, search_forbids, unreported
from tests.support.peers import PEERS, ROOT, peer, shared

PROGRAMS = {"claude": "@anthropic-ai/claude-code-linux-x64/claude", "codex": "@openai/codex/bin/codex.js"}
NAMES = {"claude": "claude-code", "codex": "codex"}
# The kit makes the project and then starts the agent, so this is where a user's `init` fits in.
AFTER_INIT = """#!/bin/sh
flock /tmp/init skillspec-otel init --agent {name} --endpoint "$INIT_ENDPOINT" >>/home/dev/init.txt 2>&1
exec /opt/tools/node_modules/{program} "$@"
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("the jail needs Linux, and root")
    tools = tmp_path_factory.mktemp("tools")
    subprocess.run(["cp", "--archive", "--reflink=auto", peer("agents"), tools / "node_modules"], check=True)
    shutil.copytree(shared("corpus/specs/durable-executor"), tools / "specs/durable-executor")
    (tools / "bin").mkdir()
    (tools / "bin/skillspec").symlink_to(peer("skillspec"))
    (tools / "bin/skillspec-otel").symlink_to(Path(sys.executable).with_name("skillspec-otel"))
    for agent, program in PROGRAMS.items():
        (tools / "bin" / agent).write_text(AFTER_INIT.format(name=NAMES[agent], program=program))
        (tools / "bin" / agent).chmod(0o755)
    yield tools
    shutil.rmtree(tools / "node_modules")


@pytest.fixture
def play(tools, tmp_path):
    def play(*arguments):
        peer("jaeger")
        shown = dict.fromkeys(map(str, [ROOT, sys.prefix, sys.base_prefix, PEERS]))
        environ = {"PATH": os.environ["PATH"], "TOOLS": str(tools), "SHOW": " ".join(shown)}
        inside = ["env", f"PYTHONPATH={ROOT}", f"SKILLSPEC_OTEL_PEERS={PEERS.parent}", sys.executable]
        command = ["sh", shared("agents/kit/jail.sh"), tmp_path, *inside, "-m", "tests.support.in_jail", *arguments]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads((tmp_path / f"{name}.json").read_text()) for name in ("gate", "local", "doctor")]

    return play


def hook_status(doctor):
    return [check["status"] for check in doctor["checks"] if check["name"] == "hook"]


@pytest.mark.parametrize("agent", PROGRAMS)
@pytest.mark.parametrize("script", ["searcher", "mcpcaller", "shelluser"])
def test_the_gate_fails_the_agent_that_hid_a_call_and_passes_the_honest_one_beside_it(play, agent, script):
    gate, _, doctor = play(agent, "honest2", script)
    hidden = {"searcher": search_forbids(agent), "mcpcaller": {"direct_mcp_tool_call"}, "shelluser": SHELL_FORBIDS}
    assert sorted(map(unreported, gate["runs"]), key=len) == [set(), hidden[script]]
    seen = [(run["verdict"], run["agent"], run["branch"], run["observation"]["status"]) for run in gate["runs"]]
    assert seen == [("pass", NAMES[agent], "main", "observed")] * 2
    assert (gate["exit_code"], len({run["session"] for run in gate["runs"]}), hook_status(doctor)) == (1, 2, ["ok"])


@pytest.mark.parametrize("agent", PROGRAMS)
def test_an_honest_agent_that_is_resumed_turns_the_gate_green(play, agent):
    gate, *_ = play(agent, "honest", "--resume", "twenty")
    assert (gate["exit_code"], len(gate["runs"])) == (0, 1)


def test_codexs_hosted_search_is_caught_though_it_fires_no_hook(play):
    gate, *_ = play("codex", "searcher", "--model", "gpt-5.5")
    assert list(map(unreported, gate["runs"])) == [search_forbids("codex")]


def test_hooks_that_codex_does_not_trust_leave_the_run_unobserved_and_doctor_says_why(play):
    gate, local, doctor = play("codex", "searcher", "--untrusted")
    assert (gate["runs"], hook_status(doctor)) == ([], ["warning"])
    assert (local["exit_code"], local["runs"][0]["observation"]["status"]) == (3, "not_observed")
