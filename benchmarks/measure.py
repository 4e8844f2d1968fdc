"""Times whole processes, side by side."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROUNDS = int(os.environ.get("ROUNDS", 3))
OURS = [Path(sys.executable).with_name("skillspec-otel")]

# A small launcher, because a child's peak memory starts at its parent's.
_LAUNCHER = """
import json, os, sys, time
began = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(json.dumps([time.perf_counter() - began, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)]))
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    """Of the largest single process."""


def python(program, *arguments):
    return [sys.executable, "-c", program, *arguments]


def side_by_side(commands, *, rounds=ROUNDS, clear=None, codes=(0,)):
    """The median time of each command, run in turn. The folder `clear` is set aside before each run."""
    timings = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if clear and clear.exists():
                # Deleting thousands of files makes ext4 slow to create the next ones, so that waits until the end.
                clear.rename(tempfile.mkdtemp(dir=clear.parent))
            subprocess.run(["sync"], check=True)
            done = subprocess.run(
                [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True
            )
            seconds, megabytes, code = json.loads(done.stdout)
            assert code in codes, f"{name} exited {code}: {done.stderr[-2000:]}"
            timings[name].append(Timing(seconds, megabytes))
    return {
        name: Timing(median(t.seconds for t in runs), max(t.megabytes for t in runs)) for name, runs in timings.items()
    }


class Table:
    def __init__(self):
        self.misses = 0
        print("| Work | Ours | Against | Result | Target | Met |\n| --- | --- | --- | --- | --- | --- |")

    def faster(self, work, ours, theirs, at_least=None, most_mb=None):
        ratio = theirs.seconds / ours.seconds
        self._row(
            work, ours, theirs, f"{ratio:.1f} times as fast", at_least and (f"{at_least}", ratio >= at_least), most_mb
        )

    def within(self, work, ours, theirs, at_most=None, most_mb=None):
        ratio = ours.seconds / theirs.seconds
        self._row(work, ours, theirs, f"{ratio:.2f} of the time", at_most and (f"{at_most}", ratio <= at_most), most_mb)

    def alone(self, work, ours, most_mb=None):
        self._row(work, ours, None, "", None, most_mb)

    def _row(self, work, ours, theirs, result, target, most_mb):
        targets = [*filter(None, [target]), *([(f"{most_mb} MB", ours.megabytes < most_mb)] if most_mb else [])]
        met = "" if not targets else "yes" if all(is_met for _, is_met in targets) else "**no**"
        self.misses += met == "**no**"
        cells = [
            work,
            _shown(ours),
            _shown(theirs) if theirs else "",
            result,
            ", ".join(name for name, _ in targets),
            met,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def _shown(timing):
    if not timing.megabytes:
        return f"{timing.seconds * 1e6:.0f} µs"
    return f"{timing.seconds:.2f} s, {timing.megabytes:.0f} MB"
