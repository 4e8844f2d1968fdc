"""The fault campaign: python -m tests.campaign 10000

Each case exports a run as it grows, mixes in another with the same id, damages the spans, and imports what is left. A
`complete` run must be the original as of the latest export of which any span arrived.
"""

import copy
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from skillspec_otel import SkillSpecOtelError
from tests.support.runs import append_rows, compact, contents, make_run
from tests.support.spans import attributes, exported, imported

ROWS = [
    {"event": "forbid_violated", "id": "no_search"},
    {"event": "requirement_satisfied", "phase": "gather", "requirement": "list", "at_unix_ms": 1_790_000_001_000},
    {"event": "stats_collected", "total_tokens": 7, "reduction_percent": 80.0, "ready": True, "cost": 1e-05},
    {"event": "evidence_attached", "message": "é" * 1500},
]


def grow(run, rng):
    if rng.random() < 0.3:
        with open(run / "rsi.jsonl", "a") as items:
            items.write(compact({"trace_id": "run-1", "item_id": str(rng.random()), "kind": "tool.call"}) + "\n")
    elif rng.random() < 0.05:
        append_rows(run, {"event": "long", "text": "x" * 160_000})
    else:
        append_rows(run, *rng.choices(ROWS, k=rng.choice([1, 1, 3, 140])))


def pairs_of(span):
    return [pair for holder in (span, *span.get("events", ())) for pair in holder["attributes"]]


def drop_spans(spans, rng):
    chance = rng.choice([0.05, 0.3, 0.9])
    spans[:] = [pair for pair in spans if rng.random() > chance] or spans[:1]


def drop_most_of_the_latest_export(spans, rng):
    latest = [pair for pair in spans if pair[0] == max(export for export, _ in spans)]
    spans[:] = [pair for pair in spans if pair[0] != latest[0][0]] + rng.sample(latest, 1)


def drop_part(spans, rng):
    span = rng.choice(spans)[1]
    parts = rng.choice([span["attributes"], span.get("events"), *(e["attributes"] for e in span.get("events", ())[:2])])
    if parts:
        parts.pop(rng.randrange(len(parts)))


def repeat(spans, rng):
    spans += copy.deepcopy(rng.choices(spans, k=3))


def reorder(spans, rng):
    rng.shuffle(spans)
    for _, span in spans:
        rng.shuffle(span["attributes"])
        rng.shuffle(span.get("events", []))


def cut(spans, rng):
    limit = rng.choice([3, 20, 64, 256, 2048])
    for _, span in rng.sample(spans, rng.choice([1, len(spans)])):
        for pair in pairs_of(span):
            if "stringValue" in pair["value"]:
                pair["value"]["stringValue"] = pair["value"]["stringValue"][:limit]


def retype(spans, rng):
    as_doubles = rng.random() < 0.5
    for _, span in spans:
        for pair in pairs_of(span):
            ((kind, value),) = pair["value"].items()
            if kind == "intValue":
                pair["value"] = {"doubleValue": float(value)} if as_doubles else {"stringValue": value}
            elif kind == "arrayValue":
                pair["value"] = {"stringValue": compact([item["stringValue"] for item in value["values"]])}
            elif kind != "stringValue":
                pair["value"] = {"stringValue": compact(value)}


FAULTS = [drop_spans, drop_most_of_the_latest_export, drop_part, repeat, reorder, cut, retype]


def run_case(seed):
    """Returns `complete` or `refused`, or fails."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        versions, spans = [], []
        for name in ["a", "b"][: rng.choice([1, 1, 2])]:
            run = make_run(Path(scratch, name), task=name, rows=None)
            for _ in range(rng.randint(1, 3)):
                grow(run, rng)
                sent = exported(run, profile=rng.choice(["events"] * 3 + ["attributes"]))
                spans += [(len(versions), span) for span in sent]
                versions.append((attributes(sent[0])["skillspec.run.key"], contents(run, derived=False)))
        for fault in rng.choices(FAULTS, k=rng.randint(1, 3)):
            fault(spans, rng)
        latest = dict(versions[export] for export in sorted({export for export, _ in spans}))
        try:
            report = imported([span for _, span in spans], Path(scratch, "out"))
        except SkillSpecOtelError as error:
            report = error.report
        for result in report.runs:
            assert result.status in ("complete", "incomplete"), (seed, result)
            if result.status == "complete":
                assert contents(result.path, derived=False) == latest[result.key], seed
        assert len(report.runs) >= len(latest) or not report.ok, seed
        return "complete" if report.ok else "refused"


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print(dict(Counter(pool.map(run_case, range(int(sys.argv[1])), chunksize=50))), "and no wrong run")
