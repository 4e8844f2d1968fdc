"""Stands in for a coding agent, so that the walk-throughs need no model and no key.

It follows the skill with the real `skillspec`, and calls the project's hooks as Claude Code does.
"""

import argparse
import json
import shlex
import subprocess
import uuid
from pathlib import Path

SPEC, TRACES, SETTINGS = "skills/review/skill.spec.yml", Path(".skillspec/traces"), Path(".claude/settings.json")
SESSION = str(uuid.uuid4())


def fire(event, **fields):
    payload = json.dumps({"hook_event_name": event, "session_id": SESSION, "cwd": str(Path.cwd()), **fields})
    for group in json.loads(SETTINGS.read_text()).get("hooks", {}).get(event, []) if SETTINGS.exists() else []:
        for hook in group["hooks"]:
            subprocess.run(hook["command"], shell=True, input=payload, text=True, check=True)


def use_tool(name, arguments, work=dict):
    call = {"tool_name": name, "tool_use_id": str(uuid.uuid4()), "tool_input": arguments}
    fire("PreToolUse", **call)
    fire("PostToolUse", **call, tool_response=(response := work()))
    return response


def shell(command):
    def work():
        done = subprocess.run(command, shell=True, capture_output=True, text=True, check=True)
        return {"stdout": done.stdout, "stderr": done.stderr}

    return use_tool("Bash", {"command": command}, work)["stdout"]


def main(task, search):
    fire("UserPromptSubmit", prompt=task)
    earlier = set(TRACES.glob("run-*"))
    decision = json.loads(shell(f"skillspec decide {SPEC} --input {shlex.quote(task)} --trace-dir {TRACES}"))
    (run,) = set(TRACES.glob("run-*")) - earlier

    use_tool("Read", {"file_path": "agent.py"})
    if search:
        use_tool("WebSearch", {"query": task})
    if search == "reported":
        shell(f"""echo '{{"event":"native_search"}}' >> {run}/execution.jsonl""")

    shell(f"skillspec progress record {run} route-fulfilled --id {decision['route']} --status pass")
    shell(f"skillspec progress final-response {run} --result")
    fire("Stop")
    print(f"Done, by the route {decision['route']}. The run is {run}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--search", choices=["reported", "hidden"], help="search the web, and say so or not")
    main(**vars(parser.parse_args()))
