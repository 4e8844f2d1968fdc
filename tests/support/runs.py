"""Run directories for tests: making, comparing and aligning them."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.peers import peer, shared

TRAVELLING = ("trace.jsonl", "summary.json", "execution.jsonl", "rsi.jsonl")
ROWS = (
    {"event": "phase_started", "phase": "gather", "at_unix_ms": 1_790_000_001_000},
    {"event": "requirement_satisfied", "phase": "gather", "requirement": "list_changes", "note": [1, None]},
    {"event": "stats_collected", "input_tokens": 120, "output_tokens": 30, "reduction_percent": 80.0},
    {"event": "final_response_sent", "included_result": True, "at_unix_ms": 1_790_000_009_000},
)


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def make_run(parent, run_id="run-1", *, task="review the change", rows=ROWS, time_ms=1_790_000_000_000, folder=None):
    """A run as SkillSpec writes one, less the derived files. It matches no spec."""
    run = Path(parent) / (folder or run_id)
    (run / "events").mkdir(parents=True)
    selection = {"basis": "rule_prefer", "reason": None, "route": "read", "rule_id": "r1"}
    events = [
        ("input_received", {"input": task}),
        ("rule_evaluated", {"matched": True, "rule_id": "r1"}),
        ("forbid_added", {"forbid": ["native_search_as_answer"]}),
        ("outcome_recorded", {"matched_rules": ["r1"], "route": "read", "route_selection": selection}),
    ]
    for seq, (kind, data) in enumerate(events, 1):
        envelope = {
            "schema": "skillspec.trace/v0",
            "run_id": run_id,
            "seq": seq,
            "timestamp_unix_ms": time_ms,
            "skill_id": "test.skill",
            "spec_schema": "skillspec/v0",
            "spec_fingerprint": "sha256:" + "ab" * 32,
            "input_sha256": "sha256:" + hashlib.sha256(task.encode()).hexdigest(),
            "event": kind,
            "event_name": kind,
            "data": dict(sorted({"event": kind, **data}.items())),
        }
        text = json.dumps(envelope, indent=2, ensure_ascii=False)
        (run / "events" / f"{seq:06}.{kind}.json").write_bytes(text.encode())
    if rows is not None:
        append_rows(run, *rows)
    return run


def append_rows(run, *rows):
    with open(run / "execution.jsonl", "ab") as ledger:
        ledger.writelines(compact(row).encode() + b"\n" for row in rows)


def contents(run, derived=True):
    """The bytes of every file that must come back, by name."""
    names = TRAVELLING if derived else TRAVELLING[2:]
    paths = [*Path(run).glob("events/*.json"), *(Path(run) / name for name in names)]
    return {path.relative_to(run).as_posix(): path.read_bytes() for path in paths if path.exists()}


def copy_as(run, copy):
    """A copy whose id is the name of its folder."""
    for name, content in contents(run, derived=False).items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(content.replace(run.name.encode(), copy.name.encode()))
    return copy


def corpus_runs():
    return sorted([*shared("corpus/runs").iterdir(), *shared("corpus/public-run").iterdir()])


def decide(spec, task, trace_dir):
    """A run made by the real evaluator."""
    before = set(Path(trace_dir).glob("run-*"))
    command = [peer("skillspec"), "decide", spec, "--input", task, "--trace-dir", trace_dir]
    subprocess.run(command, check=True, capture_output=True)
    (run,) = set(Path(trace_dir).glob("run-*")) - before
    return run


def aligner_status(spec, run):
    """What the real aligner says of a copy of the run: pass, fail, unproven or error."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(run, Path(scratch) / "run", copy_function=shutil.copyfile)
        copy.chmod(0o755)
        ledger = ["--execution-trace", copy / "execution.jsonl"] if (copy / "execution.jsonl").exists() else []
        command = [peer("skillspec"), "trace", "align", spec, "--decision-trace", copy, *ledger, "--json"]
        report = subprocess.run(command, capture_output=True).stdout
    return json.loads(report)["status"] if report else "error"
