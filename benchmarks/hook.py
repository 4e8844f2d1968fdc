"""The hook as an agent runs it: through a shell, with its payload on standard input."""

import json
import os
import shlex
import shutil
from unittest.mock import patch

from benchmarks.measure import OURS, python, side_by_side
from tests.support.agents import Agent, send
from tests.support.peers import PEERS, ROOT

EARLIER_CALLS = 10_000


def measure_hook(folder, endpoint):
    folder.mkdir()
    shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", folder)
    environ = {"XDG_STATE_HOME": str(folder / "state"), "PATH": f"{PEERS}{os.pathsep}{os.environ['PATH']}"}
    with patch.dict(os.environ, environ):
        new, old = Agent(folder, "--endpoint", endpoint), Agent(folder, "--endpoint", endpoint)
        new.begin()
        now_ms = int(old.begin().name.split("-")[1]) + 1000
        for number in range(EARLIER_CALLS):
            call = {"tool_name": "Read", "tool_use_id": str(number), "tool_input": {"file_path": str(number)}}
            send("claude-code", old.payload("PostToolUse", **call), now_ms)
        old.tell("Stop")

        def fed(command, agent, event, **fields):
            payload = json.dumps(agent.payload(event, **fields))
            return ["sh", "-c", f"echo {shlex.quote(payload)} | {shlex.join(map(str, command))}"]

        hook = [*OURS, "hook", "claude-code", "--endpoint", endpoint]
        reading = {"tool_name": "Read", "tool_input": {"file_path": "a"}}
        recording = {"tool_name": "Bash", "tool_input": {"command": "skillspec --version"}}
        commands = {
            "python": fed(python("pass"), new, "Stop"),
            "on a tool call": fed(hook, new, "PostToolUse", **reading),
            "on a call of `skillspec`": fed(hook, new, "PostToolUse", **recording),
            "at a turn's end, with shipping": fed(hook, new, "Stop"),
            "on a tool call after 10,000": fed(hook, old, "PostToolUse", **reading),
            "at a turn's end after 10,000": fed(hook, old, "Stop"),
        }
        return side_by_side(commands, rounds=11)
