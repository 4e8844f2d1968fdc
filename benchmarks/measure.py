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

# A small launcher, because a child's peak memory starts at its parent's. The kernel's figure includes the program's own
# children, so its peak alone is watched for while it runs.
_LAUNCHER = """
import json, os, sys, time
began, counts_children, peak_kb = time.perf_counter(), sys.argv[1] == "True", 0
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ, file_actions=quiet)
while not (ended := os.wait4(pid, 0 if counts_children else os.WNOHANG))[0]:
    peak_kb = int((open(f"/proc/{pid}/status").read().partition("VmHWM:")[2].split() or [peak_kb])[0])
    time.sleep(0.005)
megabytes = (peak_kb or ended[2].ru_maxrss) / 1024
print(json.dumps([time.perf_counter() - began, megabytes, os.waitstatus_to_exitcode(ended[1])]))
"""


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    """Of the largest single process."""


def python(program, *arguments):
    return [sys.executable, "-c", program, *arguments]


def json_loads(path):
    return python("import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)", path)


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def timed(command, codes=(0,), counts_children=True):
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, str(counts_children)]
    done = subprocess.run([*launcher, *map(str, command)], capture_output=True, text=True)
    seconds, megabytes, code = json.loads(done.stdout)
    assert code in codes, f"{command} exited {code}: {done.stderr[-2000:]}"
    return Timing(seconds, megabytes)


def side_by_side(commands, *, rounds=ROUNDS, clear=None, before=lambda: None, **options):
    """The median time of each command, run in turn. The folder `clear` is set aside before each run."""
    timings = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if clear and clear.exists():
                # Deleting thousands of files makes ext4 slow to create the next ones, so that waits until the end.
                clear.rename(tempfile.mkdtemp(dir=clear.parent))
            before()
            subprocess.run(["sync"], check=True)
            timings[name].append(timed(command, **options))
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

    def alone(self, work, ours, most_mb=None, most_s=None):
        self._row(work, ours, None, "", most_s and (f"{most_s} s", ours.seconds <= most_s), most_mb)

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
