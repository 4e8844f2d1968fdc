"""`--follow` over many finished runs: what it costs at rest, and how soon it ships a new row. Linux only."""

import os
import subprocess
import time
from pathlib import Path

from benchmarks.measure import OURS, Timing, peak_megabytes
from tests.support.runs import append_rows
from tests.support.servers import eventually

REST_S = 125  # long enough to take in one of its rescans


def _cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def measure_follow(runs, folder):
    """The share of one core at rest, and the slowest of ten rows with the peak memory."""
    spans, log = folder / "followed.jsonl", folder / "follow.log"
    originals = sorted(runs.iterdir())
    with open(log, "wb") as messages:
        command = [*OURS, "export", "--follow", runs, "--to", spans, "--idle=1s", "--state", folder / "state"]
        process = subprocess.Popen(command, stderr=messages)
    try:
        eventually(lambda: log.read_bytes().count(b"complete") >= len(originals), 600)
        before_s = _cpu_s(process)
        time.sleep(REST_S)
        share, delays = (_cpu_s(process) - before_s) / REST_S, []
        for number, run in enumerate(originals[:10]):
            with open(spans, "rb") as sent:
                end, began, name = sent.seek(0, os.SEEK_END), time.perf_counter(), f"live-{number}"
                append_rows(run, {"event": name})
                eventually(lambda end=end, name=name: name.encode() in os.pread(sent.fileno(), 2**20, end))
                delays.append(time.perf_counter() - began)
        return share, Timing(max(delays), peak_megabytes(process.pid))
    finally:
        process.terminate()
        process.wait()
