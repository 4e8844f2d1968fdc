"""A fleet's day: many senders, one real Collector with the shipped file archive, and then the gate."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from benchmarks import inputs
from benchmarks.gating import VERDICTS
from benchmarks.measure import OURS, Timing, peak_megabytes, side_by_side, timed
from tests.support.servers import Collector

SENDERS, RUNS = 50, int(os.environ.get("FLEET_RUNS", 200_000))


def day(bench):
    specs, _, tasks = bench.decided
    (archive := bench.folder / "archive").mkdir()

    def send(number):
        """In two lots, so that the senders' spans are mixed in the archive."""
        sender, lot = number % SENDERS, bench.folder / f"lot{number}"
        inputs.repeat_runs(tasks, lot, RUNS // SENDERS // 2, name=f"lot{number}")
        state = ["--new", "--state", bench.folder / f"sender{sender}"]
        timing = timed([*OURS, "export", lot, "--final", *state, "--endpoint", collector.endpoint])
        shutil.rmtree(lot)
        return timing

    with Collector(bench.folder / "archiver", "file-archive.yaml", {"ARCHIVE_DIR": str(archive)}) as collector:
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            sends = list(threads.map(send, range(2 * SENDERS)))
        collector_mb = peak_megabytes(collector.process.pid)
        collector.stop()
    sending = Timing(sum(send.seconds for send in sends), max(collector_mb, *(send.megabytes for send in sends)))
    bench.table.alone(f"A day of {RUNS:,} runs: {SENDERS} senders' time in all, and the largest process", sending, 500)

    summary = bench.folder / "day.md"
    gate = [*OURS, "align", archive, "--spec", specs, "--markdown", summary]
    took = side_by_side({"gate": gate}, rounds=1, codes=VERDICTS)
    assert f"{RUNS:,} runs" in (said := summary.read_text()), said[:500]
    assert "incomplete" not in said, said[:500]
    bench.table.alone("... and the gate on the archive, which accounts for them all", took["gate"], 500)
