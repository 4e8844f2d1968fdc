"""The `rsi` commands."""

from benchmarks import inputs
from benchmarks.measure import OURS, json_loads, run, side_by_side


def rsi(bench):
    items = inputs.write_rsi(bench.folder / "items.jsonl", 50_000)
    halves = [inputs.write_rsi(bench.folder / f"{gain}.jsonl", 25_000, gain=gain) for gain in (0, 0.1)]
    (spec := bench.folder / "spec.yaml").write_bytes(run(*OURS, "rsi", "propose", items))
    commands = {name: [*OURS, "rsi", name, items] for name in ("check", "project", "scores", "propose")}
    commands["get"] = [*OURS, "rsi", "get", "run-49999/3", items]
    commands["compare"] = [*OURS, "rsi", "compare", *halves, "--spec", spec]
    commands["compare` with no `--spec"] = [*OURS, "rsi", "compare", *halves]
    took = side_by_side({"loads": json_loads(items), **commands})
    for name in commands:
        bench.table.within(f"`rsi {name}` on a million items, against `json.loads`", took[name], took["loads"], 3, 1000)
    few = inputs.write_rsi(bench.folder / "few-items.jsonl", 200)
    took = side_by_side({name: [*OURS, "rsi", name, few] for name in ("check", "propose")}, rounds=11)
    for name, timing in took.items():
        bench.table.alone(f"`rsi {name}` on 200 runs", timing)
