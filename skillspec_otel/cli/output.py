"""Messages and progress go to standard error, results to standard output."""

import json
import sys
import textwrap
import time
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol

import click
import msgspec

from skillspec_otel.model.errors import ClosedPipeError, SkillSpecOtelError
from skillspec_otel.model.results import Report
from skillspec_otel.model.text import printable
from skillspec_otel.report.display import masked_error, masked_json, masked_text
from skillspec_otel.system.output import standard_output

_CLEAR_LINE = "\r\x1b[K"


class _Progress:
    """One line that is redrawn on a terminal, once work has gone on for a moment."""

    def __init__(self) -> None:
        self._due = time.monotonic() + 0.5
        self._is_shown = False

    def __call__(self, text: str) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + 0.1
        if sys.stderr.isatty():
            self._is_shown = True
            click.echo(f"{_CLEAR_LINE}{text}...", err=True, nl=False)

    def clear(self) -> None:
        if self._is_shown:
            self._is_shown = False
            click.echo(_CLEAR_LINE, err=True, nl=False)


_progress = _Progress()


def progress(text: str) -> None:
    _progress(text)


def say(message: object) -> None:
    _progress.clear()
    click.echo(printable(masked_text(str(message))), err=True)


def say_error(error: SkillSpecOtelError) -> None:
    if not isinstance(error, ClosedPipeError):  # as other programs do, since `| head` is no fault
        say(f"error: {masked_error(error)}")


def show(text: str) -> None:
    """Print a result that has already been masked and made printable."""
    _progress.clear()
    click.echo(text)


def is_anyone_reading() -> bool:
    return standard_output.failure is None


def print_json(value: Any, *, indent: int | None = 2) -> None:
    print_json_unmasked(_masked_plain(value), indent=indent)


def print_json_of_runs(runs: Iterable[Any], rest: dict[str, Any]) -> None:
    """As `print_json` would print them under "runs", but one at a time, since as text they can be gigabytes."""
    _progress.clear()
    click.echo('{\n  "runs": [', nl=False)
    for number, run in enumerate(runs):
        text = textwrap.indent(json.dumps(_masked_plain(run), indent=2), " " * 4)
        click.echo(f"{',' if number else ''}\n{text}", nl=False)
    show("\n  ]," + json.dumps(_masked_plain(rest), indent=2).removeprefix("{"))


def _masked_plain(value: Any) -> Any:
    return masked_json(msgspec.to_builtins(value, enc_hook=lambda error: str(masked_error(error))))


def print_json_unmasked(plain: Any, *, indent: int | None = 2) -> None:
    # The standard encoder, because its ASCII output holds nothing that a terminal acts on.
    show(json.dumps(plain, indent=indent))


class _Result(Protocol):
    errors: list[SkillSpecOtelError]
    notes: list[str]


def say_problems(report: _Result) -> None:
    for note in report.notes:
        say(note)
    for error in report.errors:
        say_error(error)


def run_transfer(job: Callable[[], Report], describe: Callable[[Report], list[str]], *, as_json: bool) -> NoReturn:
    """Run an export or an import, say what became of its runs, and exit."""
    try:
        report = job()
    except SkillSpecOtelError as error:
        report = error.report or Report(errors=[error])
    if as_json:
        print_json({"runs": report.runs, "errors": report.errors, "notes": report.notes})
    for line in describe(report):
        say(line)
    say_problems(report)
    sys.exit(report.exit_code)
