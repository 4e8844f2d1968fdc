"""What runs beside an agent: the hook, `--follow` and the Recorder."""

import json
import sys

from benchmarks import inputs
from benchmarks.follow import measure_follow
from benchmarks.hook import measure_hook
from benchmarks.measure import Timing, run


def hook(bench):
    took = measure_hook(bench.folder / "hooked", bench.discarding)
    for name in list(took)[1:]:
        target = 3 if name.startswith("on a tool call") else None
        bench.table.within(f"The hook {name}, against `python -c pass`", took[name], took["python"], target)


def follow(bench):
    share, slowest = measure_follow(inputs.make_runs(bench.folder / "followed", 10_000, rows=10), bench.folder)
    bench.table.alone(f"`--follow` over 10,000 runs: the slowest new row; at rest, {share:.1%} of a core", slowest)


def recorder(bench):
    took = {name: Timing(s, 0) for name, s in json.loads(run(sys.executable, "-m", "benchmarks.recorder_item")).items()}
    bench.table.within("`run.observe`, against a bare SDK span", took["observe"], took["bare instant"], 1.7)
    bench.table.within("`run.step`, against a bare SDK `with` span", took["step"], took["bare block"], 1.7)
    for library in "Logfire", "OpenInference":
        for call in "observe", "step":
            bench.table.faster(f"`run.{call}`, against {library}", took[call], took[library], 3.5)
