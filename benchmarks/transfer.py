"""`export` and `import`."""

import sys

from benchmarks import inputs
from benchmarks.dump import write_dump
from benchmarks.measure import OURS, json_loads, python, run, side_by_side
from tests.support.dialects import every_dialect
from tests.support.peers import ROOT, SHARED
from tests.support.runs import append_rows
from tests.support.servers import Collector

BASELINE = [sys.executable, ROOT / "benchmarks/stock_bridge.py"]
EXPORT_RUNS = "import sys, skillspec_otel\nskillspec_otel.export_runs(sys.argv[1], to=sys.argv[2])"
IMPORT_RUNS = "import sys, skillspec_otel\nskillspec_otel.import_runs(sys.argv[1], out=sys.argv[2])"


def bulk(bench):
    kinds = {"generated": bench.runs}
    if (SHARED / "corpus/runs").exists():
        kinds["cloned real"] = inputs.clone_runs(sorted(SHARED.glob("corpus/runs/*")), bench.folder / "clones", 2000)
    for kind, runs in kinds.items():
        theirs = runs.with_suffix(".stock")
        with Collector(bench.folder / "collector", exporters={"file": {"path": str(theirs)}}) as collector:
            run(*BASELINE, "export", runs, collector.endpoint)
            collector.stop()
        commands = {
            "stock": [*BASELINE, "export", runs, bench.discarding],
            "stock to it": [*BASELINE, "export", runs, bench.endpoint],
            "http": [*OURS, "export", runs, "--endpoint", bench.endpoint],
            "discarded": [*OURS, "export", runs, "--endpoint", bench.discarding],
            "file": [*OURS, "export", runs, "--to", bench.folder / "spans"],
            "function": python(EXPORT_RUNS, runs, bench.folder / "spans"),
        }
        took = side_by_side(commands)
        bench.table.faster(f"`export` 2,000 {kind} runs over HTTP", took["discarded"], took["stock"], 6)
        bench.table.faster("... to a Collector on the same two cores", took["http"], took["stock to it"])
        bench.table.faster("... to a file", took["file"], took["stock"], 7)
        bench.table.faster("... by `export_runs`, in one process", took["function"], took["stock"])
        commands = {
            "stock": [*BASELINE, "import", theirs, bench.out],
            "ours": bench.importing(bench.spans_of(runs)),
            "function": python(IMPORT_RUNS, bench.spans_of(runs), bench.out),
        }
        took = side_by_side(commands, clear=bench.out)
        bench.table.faster(f"`import` 2,000 {kind} runs", took["ours"], took["stock"], 5)
        bench.table.faster("... by `import_runs`, in one process", took["function"], took["stock"])


def cold(bench):
    one = inputs.make_runs(bench.folder / "one", 1, rows=20)
    commands = {
        "stock": [*BASELINE, "export", one, bench.endpoint],
        "to a file": [*OURS, "export", one, "--to", bench.folder / "spans"],
        "from a file": bench.importing(bench.spans_of(one)),
        "over HTTP": [*OURS, "export", one, "--endpoint", bench.endpoint],
        "by `show`": [*OURS, "show", one],
        "scored by `evaluate`": [*OURS, "evaluate", "run-1", "a/v1", 1, "--target=1", "--endpoint", bench.endpoint],
    }
    took = side_by_side(commands, rounds=21, clear=bench.out)
    targets = {"to a file": 0.5, "from a file": 0.5, "over HTTP": 0.8}
    for name in list(commands)[1:]:
        bench.table.within(f"One run, cold, {name}", took[name], took["stock"], targets.get(name))


def new(bench):
    runs, state = inputs.make_runs(bench.folder / "mostly-sent", 10_000), bench.folder / "new-state"
    full = [*OURS, "export", runs, "--final", "--endpoint", bench.discarding]
    run(*(only_new := [*full, "--new", "--state", state]))
    growing = min(runs.iterdir())
    took = side_by_side({"full": full, "new": only_new}, before=lambda: append_rows(growing, {"event": "note"}))
    bench.table.within("`export --new` with one new row among 10,000 runs, against all", took["new"], took["full"], 0.1)


def scale(bench):
    many = inputs.make_runs(bench.folder / "many", 20_000)
    took = side_by_side({runs: [*OURS, "export", runs, "--endpoint", bench.endpoint] for runs in (bench.runs, many)})
    bench.table.within("`export` 20,000 runs, against 2,000", took[many], took[bench.runs], 11, 150)
    took = side_by_side({runs: bench.importing(bench.spans_of(runs)) for runs in (bench.runs, many)}, clear=bench.out)
    bench.table.within("`import` 20,000 runs, against 2,000", took[many], took[bench.runs], 11, 150)
    large, huge = (inputs.make_runs(bench.folder / f"rows{rows}", 1, rows=rows) for rows in (10**5, 10**6))
    took = side_by_side({runs: [*OURS, "export", runs, "--to", bench.folder / "spans"] for runs in (large, huge)})
    bench.table.within("`export` a run of a million rows, against 100,000", took[huge], took[large], 11, 300)
    took = side_by_side({runs: bench.importing(bench.spans_of(runs)) for runs in (large, huge)}, clear=bench.out)
    bench.table.within("`import` that run, against 100,000", took[huge], took[large], 11, 150)


def dialects(bench):
    for name, content in every_dialect(bench.spans_of(bench.runs)):
        (path := bench.folder / "dialect").write_bytes(content)
        took = side_by_side(
            {"it": bench.importing(path), "otlp": bench.importing(bench.spans_of(bench.runs))}, clear=bench.out
        )
        bench.table.within(f"`import` from {name}, against OTLP JSON", took["it"], took["otlp"], 2)


def masking(bench):
    """Texts that keep the rules busy, in one message."""
    for kind, piece in {"secrets": "DB_PASS=Zq7Xv9Kp2Lm4 ", "near misses": 'token=f(password: "'}.items():
        small, large = (inputs.make_runs(bench.folder / f"{kind}{size}", 1, rows=1) for size in ("small", "large"))
        for runs, size in (small, 10**5), (large, 10**6):
            append_rows(next(runs.iterdir()), {"event": "note", "message": piece * (size // len(piece))})
        took = side_by_side({runs: [*OURS, "export", runs, "--to", bench.folder / "spans"] for runs in (small, large)})
        bench.table.within(f"`export` 1 MB of {kind}, against 100 kB", took[large], took[small], 11)


def dump(bench):
    lines, document = bench.folder / "dump.jsonl", bench.folder / "dump.json"
    write_dump(bench.spans_of(inputs.make_runs(bench.folder / "few", 200)), lines, document)
    commands = {
        "loads": json_loads(lines),
        "lines": bench.importing(lines),
        "one document": bench.importing(document),
    }
    took = side_by_side(commands, clear=bench.out)
    for form in "lines", "one document":
        bench.table.faster(f"`import` a 1 GB dump as {form}, against `json.loads`", took[form], took["loads"], 4, 200)
