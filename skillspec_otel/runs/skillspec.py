"""Calls the real `skillspec`. Its evaluator and its aligner are never reimplemented here."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile

import msgspec

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.records import DECISION, Fields
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import load_run

INSTALL = "Install it with `cargo install skillspec --locked --version 0.2.2`, or set SKILLSPEC_BIN"
Done = subprocess.CompletedProcess[bytes]


def find_skillspec() -> str | None:
    found = shutil.which(os.environ.get("SKILLSPEC_BIN") or "skillspec")
    return found and os.path.abspath(found)


def need_skillspec() -> str:
    if found := find_skillspec():
        return found
    raise InputError(os.environ.get("SKILLSPEC_BIN") or "skillspec", "the program was not found", INSTALL)


def call(program: str, *arguments: str, cwd: str | None = None, output: int = subprocess.PIPE) -> Done:
    with file_errors(program, "run"):
        return subprocess.run(
            [program, *arguments], cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE
        )


def stopped(done: Done, place: object) -> InputError:
    said = " ".join(done.stderr.decode(errors="replace").split())[:500] or f"exit code {done.returncode}"
    return InputError(place, f"skillspec stopped: {said.rstrip('.')}", "Mend that and try again")


def decide(spec: str, task: str) -> tuple[Fields, list[Fields]]:
    """The evaluator's decision, and the events that the spec has it record."""
    if "\0" in task or len(task.encode(errors="replace")) > 128_000:
        problem = "skillspec takes it as an argument, so it must be under 128,000 bytes and hold no NUL"
        raise InputError("the task text", problem, "Shorten it")
    with tempfile.TemporaryDirectory(prefix="skillspec-otel-") as traces:
        done = call(need_skillspec(), "decide", f"--input={task}", "--trace-dir", traces, os.path.abspath(spec))
        if done.returncode or not done.stdout.startswith(b"{"):
            raise stopped(done, spec)
        decision: Fields = msgspec.json.decode(done.stdout)
        (run,) = os.listdir(traces)
        has_events = os.listdir(os.path.join(traces, run, "events"))
        return decision, load_run(Location(os.path.join(traces, run))).fields(DECISION) if has_events else []
