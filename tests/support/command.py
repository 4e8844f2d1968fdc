"""Runs the real command, as a user would."""

import json
import os
import subprocess
import sys
import textwrap

COMMAND = [sys.executable, "-m", "skillspec_otel"]


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def statuses(self):
        return [run["status"] for run in self.json["runs"]]


def cli(*arguments, code=0, **options):
    """Run `skillspec-otel`, and check that it exits with `code` (None: any) and prints no traceback."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert "Warning" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr}"
    return Result(done.args, done.returncode, done.stdout, done.stderr)


def python(program, *arguments, code=0, **environ):
    """Run a program that has `os`, `sys` and our public names at hand."""
    source = "import os, sys\nfrom skillspec_otel import *\n" + textwrap.dedent(program)
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environ, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stderr
    return done
