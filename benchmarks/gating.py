"""`align`, `stats`, `replay` and `show`."""

import os
import shutil
import time
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from benchmarks import inputs
from benchmarks.measure import OURS, Timing, python, side_by_side
from tests.support.peers import peer

VERDICTS = (0, 1, 3)
ALIGN_LOOP = """while read -r spec run task; do
  "$0" trace align "$spec" --decision-trace "$run" --execution-trace "$run/execution.jsonl" \\
    --proof-digest "$run/proof-digest.json" --json 2>/dev/null
done <"$1"; true"""
DECIDE_LOOP = """while read -r spec run task; do
  "$0" decide "$spec" --input "$task" --trace-dir "$2"
done <"$1"; true"""


def _function(name, runs, specs):
    return python(f"import sys, skillspec_otel\nskillspec_otel.{name}(sys.argv[1], spec=sys.argv[2])", runs, specs)


def gate(bench):
    specs, runs, tasks = bench.decided
    looped = shutil.copytree(runs, bench.folder / "looped")  # the aligner writes into what it judges
    (listed := bench.folder / "listed").write_text("".join(f"{t.spec} {looped / t.run} {t.text}\n" for t in tasks))
    commands = {name: [*OURS, name, runs, "--spec", specs] for name in ("align", "stats", "replay")}
    commands |= {
        "align loop": ["bash", "-c", ALIGN_LOOP, peer("skillspec"), listed],
        "decide loop": ["bash", "-c", DECIDE_LOOP, peer("skillspec"), listed, bench.out],
        "spans": [*OURS, "align", bench.spans_of(runs), "--spec", specs],
        "show": [*OURS, "show", runs],
        **{name: _function(name, runs, specs) for name in ("align_runs", "run_stats", "replay_runs")},
    }
    took = side_by_side(commands, codes=VERDICTS, clear=bench.out)
    for name, function in ("align", "align_runs"), ("stats", "run_stats"), ("replay", "replay_runs"):
        loop = took["decide loop" if name == "replay" else "align loop"]
        bench.table.faster(f"`{name}` on 2,000 runs, against a shell loop", took[name], loop, 1.7)
        bench.table.faster(f"... by `{function}`, one at a time", took[function], loop)
    bench.table.faster("`align` on their spans, against that loop", took["spans"], took["align loop"])
    bench.table.alone("`show` on 2,000 runs", took["show"])


def small(bench):
    specs, runs, _ = inputs.decide_runs(bench.folder / "few-decided", 10)
    commands = {f"`{name}` on 10 runs": [*OURS, name, runs, "--spec", specs] for name in ("align", "stats", "replay")}
    commands["`show --last` among 10 runs"] = [*OURS, "show", runs, "--last"]
    commands["`init`"] = ["sh", "-c", 'cd "$0" && exec "$@"', specs, *OURS, "init", "--agent=claude-code"]
    homes = {f"XDG_{kind}_HOME": str(bench.folder / kind) for kind in ("CONFIG", "STATE")}
    with patch.dict(os.environ, homes):
        took = side_by_side(commands, rounds=11, codes=VERDICTS)
    for name, timing in took.items():
        bench.table.alone(name, timing)


def huge(bench):
    specs, runs, _ = inputs.decide_runs(bench.folder / "huge", 1, rows=10**6)
    commands = {"align": [*OURS, "align", runs, "--spec", specs], "show": [*OURS, "show", runs]}
    took = side_by_side(commands, rounds=1, codes=VERDICTS, counts_children=False)
    bench.table.alone("`align` a run of a million rows, without the aligner's own memory", took["align"], 150)
    bench.table.alone("`show` that run", took["show"], 150)


def page(bench):
    specs, _, tasks = bench.decided
    runs, path = inputs.repeat_runs(tasks, bench.folder / "paged", 20_000), bench.folder / "page.html"
    took = side_by_side({"page": [*OURS, "align", runs, "--spec", specs, "--html", path]}, rounds=1, codes=VERDICTS)
    bench.table.alone("`align --html` on 20,000 runs", took["page"], 200)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=peer("chromium")).new_page()
        began = time.perf_counter()
        tab.goto(path.as_uri())
        tab.locator("#list summary").first.click()
        tab.wait_for_selector(".run li")
        opened = Timing(time.perf_counter() - began, path.stat().st_size / 10**6)
    bench.table.alone("That page: until a run is open in Chromium, and its size", opened, 10, most_s=2)
