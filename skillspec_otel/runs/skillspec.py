"""Calls the real `skillspec`. Its evaluator and its aligner are never reimplemented here."""

import os

import msgspec

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION, Fields
from skillspec_otel.model.text import first_words
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import load_run
from skillspec_otel.runs.names import FILES
from skillspec_otel.system.processes import (
    MAX_ARGUMENT_BYTES,
    Finished,
    check_takes_any_text,
    find_program,
    run_program,
)
from skillspec_otel.system.scratch import Scratch

INSTALL = (
    "Download SkillSpec's prebuilt program, version 0.2.2, from https://github.com/modiqo/skillspec/releases, or build "
    "it with `cargo install skillspec --locked --version 0.2.2`. If it is not on the PATH, set SKILLSPEC_BIN"
)


def _program_name() -> str:
    return os.environ.get("SKILLSPEC_BIN") or "skillspec"


def find_skillspec() -> str | None:
    return find_program(_program_name())


def need_skillspec() -> str:
    if not (found := find_skillspec()):
        raise InputError(_program_name(), "the program was not found", INSTALL)
    check_takes_any_text(found)
    return found


def stopped(finished: Finished, place: object) -> InputError:
    said = first_words(finished.errors.decode(errors="replace"), 500) or f"exit code {finished.exit_code}"
    return InputError(place, f"skillspec stopped: {said.rstrip('.')}", "Mend that and try again")


def decision_of(spec: str, task: str, trace_dir: str | None = None, *, is_traced: bool = True) -> Fields:
    """The evaluator's decision."""
    if "\0" in task or len(task.encode(errors="replace")) > MAX_ARGUMENT_BYTES:
        problem = f"skillspec takes it as an argument, so it must be under {MAX_ARGUMENT_BYTES:,} bytes and hold no NUL"
        raise InputError("the task text", problem, "Shorten it")
    with Scratch() as scratch:
        # A spec that sets trace.required is not evaluated without a folder for its trace.
        tracing = ["--trace-dir", trace_dir or scratch.path] if is_traced else []
        finished = run_program([need_skillspec(), "decide", f"--input={task}", *tracing, os.path.abspath(spec)])
    if finished.exit_code or not finished.output.startswith(b"{"):
        raise stopped(finished, spec)
    decision: Fields = msgspec.json.decode(finished.output)
    return decision


def decide(spec: str, task: str) -> tuple[Fields, list[Fields]]:
    """The evaluator's decision, and the events that the spec has it record."""
    with Scratch() as scratch:
        decision = decision_of(spec, task, scratch.path)
        (run,) = (os.path.join(scratch.path, name) for name in os.listdir(scratch.path))
        if not os.listdir(os.path.join(run, FILES[DECISION])):
            return decision, []
        return decision, list(load_run(Location(run)).fields(DECISION))
