"""What the parts of the benchmark share."""

from functools import cached_property

from benchmarks import inputs
from benchmarks.measure import OURS, Table, run


class Bench:
    def __init__(self, folder, endpoint, discarding):
        """`endpoint` is a real Collector, and `discarding` a stand-in that only reads requests."""
        self.folder, self.endpoint, self.discarding = folder, endpoint, discarding
        self.out, self.table = folder / "out", Table()

    @cached_property
    def runs(self):
        return inputs.make_runs(self.folder / "runs", 2000)

    @cached_property
    def decided(self):
        """A folder of specs, and runs that the real evaluator began under them, each with its spec and task."""
        return inputs.decide_runs(self.folder / "decided", 2000)

    def spans_of(self, runs):
        if not (path := runs.with_suffix(".jsonl")).exists():
            run(*OURS, "export", runs, "--final", "--to", path)
        return path

    def importing(self, *source):
        return [*OURS, "import", *source, "--out", self.out]
