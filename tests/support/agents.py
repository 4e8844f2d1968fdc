"""A stand-in for a coding agent: it runs real shell commands, and tells the hook what Claude Code would."""

import json
import subprocess
import time
from itertools import count
from pathlib import Path

from skillspec_otel.agents import catching_up, hook, notes
from tests.support.command import cli

_CALLS = count(1)


def send(agent, payload, at_ms, options=()):
    """What the command does with a payload, but at a time of our choosing, and with no limit on its own time."""
    state, note = notes.state_folder(), notes.note_of(payload, at_ms)
    folder = notes.keep(state, agent, note)
    if hook.cannot_wait(note, has_run=Path(folder, notes.HAS_RUN).exists()):
        catching_up.catch_up(state, agent, note, list(options), time.time() + 30)


class Agent:
    def __init__(self, folder, *options, session=None, name="claude-code"):
        self.folder, self._options, self._name = folder, list(map(str, options)), name
        self.session = session or f"session-{next(_CALLS)}-{time.time_ns()}"

    def payload(self, event, **fields):
        return {"hook_event_name": event, "session_id": self.session, "cwd": str(self.folder), **fields}

    def tell(self, event, **fields):
        time.sleep(0.002)  # no two hooks of a real agent fire in one millisecond
        send(self._name, self.payload(event, **fields), time.time_ns() // 10**6, self._options)

    def call(self, tool, work=str, **arguments):
        call = {"tool_name": tool, "tool_use_id": f"call-{next(_CALLS)}", "tool_input": arguments}
        self.tell("PreToolUse", **call)
        self.tell("PostToolUse", **call, tool_response=work())

    def shell(self, command):
        def work():
            done = subprocess.run(["bash", "-c", command], cwd=self.folder, capture_output=True, text=True, check=True)
            return {"stdout": done.stdout, "stderr": done.stderr}

        self.call("Bash", work, command=command)

    def begin(self, task="review this", *, within=".", then=""):
        """Starts a turn and a run, and returns the run."""
        before = set(self.folder.glob("**/run-*"))
        self.tell("UserPromptSubmit", prompt=task)
        decide = f"skillspec decide {self.folder}/skill.spec.yml --input '{task}' --trace-dir .skillspec/traces"
        self.shell(f"cd {within} && {decide} {then}")
        (run,) = set(self.folder.glob("**/run-*")) - before
        return run

    def finish(self, run):
        self.shell(f"""echo '{{"event":"final_response_sent"}}' >> {run}/execution.jsonl""")
        self.tell("Stop")


def gate(folder, *arguments, code=None):
    """The runs, in the order of their ids."""
    arguments = [*(arguments or ["."]), "--spec=skill.spec.yml", "--allow-unproven", "--json"]
    return sorted(cli("align", *arguments, cwd=folder, code=code).json["runs"], key=lambda run: run["run_id"])


def unreported(run):
    """The forbids of its findings, which must all be of that kind."""
    assert {finding["kind"] for finding in run["findings"]} <= {"unreported"}
    return {finding["message"].partition(":")[0] for finding in run["findings"]}


def items_of(run):
    return list(map(json.loads, (run / "rsi.jsonl").read_text().splitlines()))


def search_forbids(agent):
    """Those of the corpus's `durable-executor` that a search breaks."""
    forbids = {"native_search_as_answer", "web_search_tool", "native_web_search_tool"}
    return forbids | ({"native_codex_web_search"} if agent == "codex" else set())


SHELL_FORBIDS = {
    "direct_cli_without_rote_exec",
    "direct_shell_command_without_rote_exec",
    "direct_harness_cli_call_without_rote_exec",
}
