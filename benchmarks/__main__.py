"""`make bench`, or `make bench ONLY="bulk cold"` for some parts. Prints the table in benchmarks/README.md."""

import compileall
import sys
import tempfile
from collections import deque
from pathlib import Path

from benchmarks import fleet, gating, live, loop, stores, transfer
from benchmarks.bench import Bench
from tests.support.peers import ROOT
from tests.support.servers import Collector
from tests.support.stand_ins import StandIn

PARTS = [
    *(transfer.bulk, transfer.cold, transfer.new, transfer.scale, transfer.dialects, transfer.masking, transfer.dump),
    *(stores.jaeger, stores.phoenix, stores.mlflow),
    *(gating.gate, gating.small, gating.huge, gating.page),
    *(live.hook, live.follow, live.recorder, loop.rsi, fleet.day),
]


def main(names):
    parts = {part.__name__: part for part in PARTS}
    if unknown := set(names) - parts.keys():
        sys.exit(f"There is no part {min(unknown)}. Choose among: {' '.join(parts)}")
    compileall.compile_dir(ROOT / "skillspec_otel", quiet=1)  # as pip does when it installs a wheel
    with tempfile.TemporaryDirectory(prefix="skillspec-otel-bench-") as scratch:
        # A real Collector takes what both sides send, and then drops it.
        dropping = {
            "processors": {"filter": {"trace_conditions": ['span.name != ""']}},
            "exporters": {"file": {"path": "none"}},
        }
        with Collector(Path(scratch, "sink"), **dropping) as sink, StandIn() as discarding:
            discarding.requests = deque(maxlen=0)
            bench = Bench(Path(scratch), sink.endpoint, discarding.endpoint)
            for name in names or parts:
                parts[name](bench)
    sys.exit(f"Targets missed: {bench.table.misses}" if bench.table.misses else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
