"""Running other programs: never through a shell, and never without a time limit."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Literal, NamedTuple

from skillspec_otel.model.errors import InputError, TimedOutError, file_errors
from skillspec_otel.system.stopping import IfStopped, StopDelayed
from skillspec_otel.system.time_limits import VARIABLE, time_limit_s

# Windows allows 32,767 characters for the whole command line, and Linux 128 KiB for one argument.
MAX_ARGUMENT_BYTES = 30_000 if sys.platform == "win32" else 128_000


class Finished(NamedTuple):
    exit_code: int
    output: bytes
    errors: bytes


def find_program(name: str) -> str | None:
    found = shutil.which(name)
    return found and os.path.abspath(found)


def check_takes_any_text(program: str) -> None:
    """Windows hands a batch file's arguments to cmd.exe, which would run what stands in them."""
    if sys.platform == "win32" and program.lower().endswith((".bat", ".cmd")):
        raise InputError(program, "a batch file cannot be given a task's text safely", "Name the .exe itself")


def split_command(command: str) -> list[str]:
    """The words of a command as its user typed it. Raises ValueError on an open quote."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""  # a backslash is part of a path
    return list(words)


def run_program(
    command: Sequence[str],
    *,
    limit_s: float | None = None,
    cwd: str | None = None,
    given: bytes | None = None,
    keep: Literal["both", "output", "errors"] = "both",
) -> Finished:
    """Raises InputError if it cannot be started, and TimedOutError if it had to be killed.

    `given` is its standard input. Output that is not kept is dropped; errors that are not kept reach the user.
    """
    limit_s = limit_s or time_limit_s()
    with ExitStack() as running:
        with StopDelayed(), file_errors(command[0], "run"):
            process = subprocess.Popen(
                [shutil.which(command[0]) or command[0], *command[1:]] if sys.platform == "win32" else command,
                cwd=cwd,
                stdin=subprocess.DEVNULL if given is None else subprocess.PIPE,
                stdout=subprocess.DEVNULL if keep == "errors" else subprocess.PIPE,
                stderr=None if keep == "output" else subprocess.PIPE,
                start_new_session=True,  # so that whatever it starts can be stopped with it
            )
            running.enter_context(IfStopped(lambda: _kill_with_its_children(process)))
        try:
            output, errors = process.communicate(given, limit_s)
        except subprocess.TimeoutExpired:
            problem = f"it did not finish in {limit_s:g} s, and was stopped"
            raise TimedOutError(command[0], problem, f"See why it hangs, or raise {VARIABLE}") from None
        finally:
            if process.returncode is None:
                _kill(process)
    return Finished(process.returncode, output or b"", errors or b"")


def _kill_with_its_children(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):  # they have all ended
            os.killpg(process.pid, signal.SIGKILL)


def _kill(process: subprocess.Popen[bytes]) -> None:
    _kill_with_its_children(process)
    process.wait()
    # On Windows, threads read the pipes, and closing one would wait for any child that the program left behind.
    if sys.platform != "win32":
        for pipe in filter(None, [process.stdin, process.stdout, process.stderr]):
            pipe.close()
