"""Replays what real agents gave their hooks, at the times that they gave it, in a folder of the test's own."""

import json
import re
import shutil
from pathlib import Path

from skillspec_otel.model.times import parse_time
from tests.support.agents import send
from tests.support.command import cli
from tests.support.peers import shared
from tests.support.runs import decide

_RUN_ID = re.compile(r"run-\d{13}-\d+")


class Capture:
    def __init__(self, name, home):
        self.agent, self._folder, self._home = name.partition("/")[0], shared(f"agents/{name}"), home
        self.app = home / "app"
        self.spec = shutil.copytree(shared("corpus/specs/durable-executor"), self.app / "spec") / "skill.spec.yml"
        self.spec.parent.chmod(0o755)
        cli("init", "--agent", self.agent, cwd=self.app)
        for skills in ".claude/skills", ".agents/skills":
            (self.app / skills / "tickets").mkdir(parents=True)
            (self.app / skills / "tickets/SKILL.md").write_text("Follow the spec.\n")
        self.hooks = list(map(json.loads, self._lines("hooks.jsonl")))
        self._make_runs()

    def replay(self):
        for each in self.hooks:
            self._write_transcripts(each["at_unix_ms"])
            send(self.agent, each["payload"], each["at_unix_ms"])
        return self

    def gate(self, source="."):
        runs = cli("align", source, "--json", cwd=self.app, code=None).json["runs"]
        return sorted(runs, key=lambda run: run["run_id"])

    def items(self, run_id):
        (path,) = self.app.glob(f"**/{run_id}/rsi.jsonl")
        return list(map(json.loads, path.read_text().splitlines()))

    def _lines(self, name):
        text = (self._folder / name).read_text() if (self._folder / name).exists() else ""
        return text.replace("/home/dev", str(self._home)).splitlines()

    def _write_transcripts(self, until_ms):
        """A transcript holds only the rows that had been written by then."""
        payloads = [each["payload"] for each in self.hooks]
        for name, field in ("transcript", "transcript_path"), ("transcript-subagent", "agent_transcript_path"):
            if rows := self._lines(f"{name}.jsonl"):
                path = Path(next(payload[field] for payload in payloads if payload.get(field)))
                path.parent.mkdir(parents=True, exist_ok=True)
                times = ((parse_time(json.loads(row).get("timestamp") or "") or 0) // 10**6 for row in rows)
                count = next((index for index, time_ms in enumerate(times) if time_ms > until_ms), len(rows))
                path.write_text("".join(f"{row}\n" for row in rows[:count]))

    def _make_runs(self):
        """Where the capture has no runs, each that a command printed is made again, under the same name."""
        traces = self.app / ".skillspec/traces"
        if (self._folder / "runs").exists():
            for folder in shutil.copytree(self._folder / "runs", traces).iterdir():
                folder.chmod(0o755)
            return
        for payload in (each["payload"] for each in self.hooks):
            command = str((payload.get("tool_input") or {}).get("command"))
            task, printed = re.search("--input '(.*?)'", command), _RUN_ID.search(str(payload.get("tool_response")))
            if task and printed and not list(self.app.glob(f"**/{printed[0]}")):
                folder = self.app / "src/.skillspec/traces" if "../spec" in command else traces
                run = decide(self.spec, task[1], folder)
                for file in run.rglob("*.json"):
                    file.write_text(file.read_text().replace(run.name, printed[0]))
                run.rename(folder / printed[0])
