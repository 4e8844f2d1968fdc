"""`make bench`, or `make bench ONLY="bulk cold"` for some parts. Prints the table in docs/speed.md."""

import compileall
import json
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from functools import cached_property
from pathlib import Path
from urllib.parse import urlencode

from benchmarks import inputs
from benchmarks.dump import write_dump
from benchmarks.follow import measure_follow
from benchmarks.hook import measure_hook
from benchmarks.measure import OURS, Table, Timing, python, side_by_side
from tests.support.dialects import every_dialect
from tests.support.peers import ROOT, SHARED, peer
from tests.support.runs import append_rows, decide
from tests.support.servers import Collector, Jaeger
from tests.support.stand_ins import StandIn

BASELINE = [sys.executable, ROOT / "benchmarks/stock_bridge.py"]
LOADS = "import json, sys\nfor path in sys.argv[1:]:\n  for line in open(path, 'rb'): json.loads(line)"
FETCH = (
    "import sys, urllib.request\nwith urllib.request.urlopen(sys.argv[1]) as reply:\n  while reply.read(2**20): pass"
)
EXPORT_RUNS = "import sys, skillspec_otel\nskillspec_otel.export_runs(sys.argv[1], to=sys.argv[2])"
IMPORT_RUNS = "import sys, skillspec_otel\nskillspec_otel.import_runs(sys.argv[1], out=sys.argv[2])"
SHELL_LOOP = """while read -r spec run; do
  ledger=; [ -e "$run/execution.jsonl" ] && ledger="--execution-trace $run/execution.jsonl"
  "$0" trace align "$spec" --decision-trace "$run" $ledger --proof-digest "$run/proof-digest.json" --json 2>/dev/null
done <"$1"; true"""


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout


class Bench:
    def __init__(self, folder, endpoint, discarding):
        self.discarding = discarding
        self.folder, self.endpoint, self.out, self.table = folder, endpoint, folder / "out", Table()

    @cached_property
    def runs(self):
        return inputs.make_runs(self.folder / "runs", 2000)

    def spans_of(self, runs):
        if not (path := runs.with_suffix(".jsonl")).exists():
            run(*OURS, "export", runs, "--to", path)
        return path

    def importing(self, *source):
        return [*OURS, "import", *source, "--out", self.out]

    def bulk(self):
        kinds = {"generated": self.runs}
        if (SHARED / "corpus/runs").exists():
            kinds["cloned real"] = inputs.clone_runs(sorted(SHARED.glob("corpus/runs/*")), self.folder / "clones", 2000)
        for kind, runs in kinds.items():
            theirs = runs.with_suffix(".stock")
            with Collector(self.folder / "collector", exporters={"file": {"path": str(theirs)}}) as collector:
                run(*BASELINE, "export", runs, collector.endpoint)
                collector.stop()
            commands = {
                "stock": [*BASELINE, "export", runs, self.discarding],
                "stock to it": [*BASELINE, "export", runs, self.endpoint],
                "http": [*OURS, "export", runs, "--endpoint", self.endpoint],
                "discarded": [*OURS, "export", runs, "--endpoint", self.discarding],
                "file": [*OURS, "export", runs, "--to", self.folder / "spans"],
                "function": python(EXPORT_RUNS, runs, self.folder / "spans"),
            }
            took = side_by_side(commands)
            self.table.faster(f"`export` 2,000 {kind} runs over HTTP", took["discarded"], took["stock"], 5)
            self.table.faster("... to a Collector on the same two cores", took["http"], took["stock to it"], 5)
            self.table.faster("... to a file", took["file"], took["stock"], 6)
            self.table.faster("... by `export_runs`, in one process", took["function"], took["stock"])
            commands = {
                "stock": [*BASELINE, "import", theirs, self.out],
                "ours": self.importing(self.spans_of(runs)),
                "function": python(IMPORT_RUNS, self.spans_of(runs), self.out),
            }
            took = side_by_side(commands, clear=self.out)
            self.table.faster(f"`import` 2,000 {kind} runs", took["ours"], took["stock"], 4)
            self.table.faster("... by `import_runs`, in one process", took["function"], took["stock"])

    def dialects(self):
        for name, content in every_dialect(self.spans_of(self.runs)):
            (path := self.folder / "dialect").write_bytes(content)
            took = side_by_side(
                {"it": self.importing(path), "otlp": self.importing(self.spans_of(self.runs))}, clear=self.out
            )
            self.table.within(f"`import` from {name}, against OTLP JSON", took["it"], took["otlp"], 2)

    def cold(self):
        one = inputs.make_runs(self.folder / "one", 1, rows=20)
        commands = {
            "stock": [*BASELINE, "export", one, self.endpoint],
            "to a file": [*OURS, "export", one, "--to", self.folder / "spans"],
            "from a file": self.importing(self.spans_of(one)),
            "over HTTP": [*OURS, "export", one, "--endpoint", self.endpoint],
            "by `show`": [*OURS, "show", one],
            "scored by `evaluate`": [*OURS, "evaluate", "run-1", "a/v1", 1, "--target=1", "--endpoint", self.endpoint],
        }
        took = side_by_side(commands, rounds=21, clear=self.out)
        targets = {"to a file": 0.5, "from a file": 0.5, "over HTTP": 0.8}
        for name in list(commands)[1:]:
            self.table.within(f"One run, cold, {name}", took[name], took["stock"], targets.get(name))

    def masking(self):
        """Texts that keep the rules busy, in one message."""
        for kind, piece in {"secrets": "DB_PASS=Zq7Xv9Kp2Lm4 ", "near misses": 'token=f(password: "'}.items():
            small, large = (inputs.make_runs(self.folder / f"{kind}{size}", 1, rows=1) for size in ("small", "large"))
            for runs, size in (small, 10**5), (large, 10**6):
                append_rows(next(runs.iterdir()), {"event": "note", "message": piece * (size // len(piece))})
            took = side_by_side(
                {runs: [*OURS, "export", runs, "--to", self.folder / "spans"] for runs in (small, large)}
            )
            self.table.within(f"`export` 1 MB of {kind}, against 100 kB", took[large], took[small], 11)

    def dump(self):
        lines, document = self.folder / "dump.jsonl", self.folder / "dump.json"
        write_dump(self.spans_of(inputs.make_runs(self.folder / "few", 200)), lines, document)
        commands = {
            "loads": python(LOADS, lines),
            "lines": self.importing(lines),
            "one document": self.importing(document),
        }
        took = side_by_side(commands, clear=self.out)
        for form in "lines", "one document":
            self.table.faster(
                f"`import` a 1 GB dump as {form}, against `json.loads`", took[form], took["loads"], 4, 200
            )

    def scale(self):
        many = inputs.make_runs(self.folder / "many", 20_000, seed=2)
        took = side_by_side({runs: [*OURS, "export", runs, "--endpoint", self.endpoint] for runs in (self.runs, many)})
        self.table.within("`export` 20,000 runs, against 2,000", took[many], took[self.runs], 11, 150)
        took = side_by_side({runs: self.importing(self.spans_of(runs)) for runs in (self.runs, many)}, clear=self.out)
        self.table.within("`import` 20,000 runs, against 2,000", took[many], took[self.runs], 11, 150)
        large, huge = (inputs.make_runs(self.folder / f"rows{rows}", 1, rows=rows) for rows in (10**5, 10**6))
        took = side_by_side({runs: [*OURS, "export", runs, "--to", self.folder / "spans"] for runs in (large, huge)})
        self.table.within("`export` a run of a million rows, against 100,000", took[huge], took[large], 11, 300)
        took = side_by_side({runs: self.importing(self.spans_of(runs)) for runs in (large, huge)}, clear=self.out)
        self.table.within("`import` that run, against 100,000", took[huge], took[large], 11, 150)

    def pull(self):
        for storage in "badger", "memory":
            with Jaeger(self.folder / storage, storage) as jaeger:
                run(*OURS, "export", self.runs, "--endpoint", jaeger.endpoint)
                query = {"service_name": "skillspec", "num_traces": 5000, "raw_traces": "true"}
                query |= {"start_time_min": "2020-01-01T00:00:00Z", "start_time_max": "2099-01-01T00:00:00Z"}
                search = (
                    f"{jaeger.url}/api/v3/traces?{urlencode({f'query.{key}': value for key, value in query.items()})}"
                )
                commands = {"server": python(FETCH, search), "ours": self.importing("--from", jaeger.url, "--since=1d")}
                took = side_by_side(commands, clear=self.out)
            self.table.within(
                f"Pull 2,000 runs from Jaeger ({storage}), against its reply", took["ours"], took["server"], 1.5
            )

    def align(self):
        (tiny := self.folder / "tiny").mkdir()
        spec = shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tiny)
        made = [decide(spec, task, self.folder / "decided") for task in ("review this", "any news?", "hi", "review it")]
        for original, rows in zip(made, (300, 10, 20, 5), strict=True):
            append_rows(original, *[{"event": "evidence_attached", "message": "seen"}] * rows)
        kinds = {"the demo's tiny spec": (tiny, dict.fromkeys(made, spec))}
        if (SHARED / "corpus").exists():
            specs = shutil.copytree(SHARED / "corpus/specs", self.folder / "specs")
            known = json.loads((SHARED / "corpus/verdicts.json").read_text())
            kinds["real specs"] = (
                specs,
                {SHARED / "corpus/runs" / r: specs / v["spec"] / "skill.spec.yml" for r, v in known.items()},
            )
        for kind, (specs, spec_of) in kinds.items():
            runs, looped = (
                inputs.clone_runs(list(spec_of), specs.with_suffix(end), 2000) for end in (".ours", ".loop")
            )
            pairs = (
                f"{spec} {run}\n" for original, spec in spec_of.items() for run in looped.glob(f"{original.name}-*")
            )
            (listed := self.folder / "listed").write_text("".join(pairs))
            gate = [*OURS, "align", runs, "--spec", specs]
            commands = {"loop": ["bash", "-c", SHELL_LOOP, peer("skillspec"), listed], "ours": gate}
            commands |= {"page": [*gate, "--html", self.folder / "page"], "show": [*OURS, "show", runs]}
            took = side_by_side(commands, codes=(0, 1, 3))
            self.table.faster(f"`align` 2,000 runs of {kind}, against a shell loop", took["ours"], took["loop"], 1.7)
        self.table.faster("... with `--html`", took["page"], took["loop"])
        self.table.alone("`show` 2,000 runs", took["show"])

    def follow(self):
        share, slowest = measure_follow(inputs.make_runs(self.folder / "followed", 10_000, rows=10), self.folder)
        self.table.alone(f"`--follow` over 10,000 runs: the slowest new row; at rest, {share:.1%} of a core", slowest)

    def hook(self):
        took = measure_hook(self.folder / "hooked", self.discarding)
        for name in list(took)[1:]:
            self.table.within(f"The hook {name}, against `python -c pass`", took[name], took["python"])

    def recorder(self):
        took = {
            name: Timing(s, 0) for name, s in json.loads(run(sys.executable, "-m", "benchmarks.recorder_item")).items()
        }
        self.table.within("`run.observe`, against a bare SDK span", took["observe"], took["bare instant"], 1.5)
        self.table.within("`run.step`, against a bare SDK `with` span", took["step"], took["bare block"], 1.5)
        for library in "Logfire", "OpenInference":
            for call in "observe", "step":
                self.table.faster(f"`run.{call}`, against {library}", took[call], took[library], 3)

    def rsi(self):
        items = inputs.write_rsi(self.folder / "items.jsonl", 50_000)
        halves = [inputs.write_rsi(self.folder / f"{gain}.jsonl", 25_000, gain=gain) for gain in (0, 0.1)]
        (spec := self.folder / "spec.yaml").write_bytes(run(*OURS, "rsi", "propose", items))
        commands = {name: [*OURS, "rsi", name, items] for name in ("check", "project", "scores", "propose")}
        commands["get"] = [*OURS, "rsi", "get", "run-49999/3", items]
        commands["compare"] = [*OURS, "rsi", "compare", *halves, "--spec", spec]
        took = side_by_side({"loads": python(LOADS, items), **commands})
        for name in commands:
            self.table.within(
                f"`rsi {name}` on a million items, against `json.loads`", took[name], took["loads"], 3, 1000
            )


PARTS = ["bulk", "dialects", "cold", "masking", "dump", "scale", "pull", "align", "follow", "hook", "recorder", "rsi"]

if __name__ == "__main__":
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
            for part in sys.argv[1:] or PARTS:
                getattr(bench, part)()
    sys.exit(f"Targets missed: {bench.table.misses}" if bench.table.misses else 0)
