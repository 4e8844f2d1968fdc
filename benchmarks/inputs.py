"""Seeded inputs for the benchmarks. They imitate real runs, and share no text with them."""

import hashlib
import json
import os
import random
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.peers import ROOT, SHARED
from tests.support.runs import decide

SEED = int(os.environ.get("SEED", 2027))
WORDS = ["migrate", "the", "billing", "export", "to", "parquet", "and", "check", "why", "naïve", "retries", "double"]
WORDS += ["invoices", "in", "Zürich", "after", "a", "deploy", "then", "summarise", "what", "changed", "for", "release"]
PHASES = ["survey", "change", "verify", "report"]


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _events(rng):
    task = " ".join(rng.choices(WORDS, k=rng.randint(3, 40)))
    rules = [f"{rng.choice(WORDS[:5])}_rule_{number}" for number in range(rng.randint(2, 16))]
    matched = rng.choice(rules)
    choice = {"basis": "rule_prefer", "reason": "The data is local.", "route": "local_change", "rule_id": matched}
    yield "input_received", {"input": task}
    yield "spec_loaded", {"schema": "skillspec/v0", "skill_id": "bench.skill"}
    yield from (("rule_evaluated", {"matched": rule == matched, "rule_id": rule}) for rule in rules)
    yield "rule_matched", {"reason": choice["reason"], "rule_id": matched}
    yield "route_selected", choice
    yield "forbid_added", {"forbid": rng.sample(["direct_mcp_tool_call", "force_push", "native_search_as_answer"], 2)}
    if rng.random() < 0.3:
        yield "after_success_scheduled", {"after_success": ["summarize_evidence"]}
    yield "outcome_recorded", {"matched_rules": [matched], "route": choice["route"], "route_selection": choice}


def row(rng, run_id, time_ms):
    lead, chance = {"schema": "skillspec.execution.v1", "run_id": run_id}, rng.random()
    evidence = {"kind": rng.choice(["file", "command"]), "ref": f"{rng.choice(WORDS)}/{rng.getrandbits(28):x}.log"}
    if chance < 0.5:
        return compact(lead | {"event": "evidence_attached", "evidence": evidence, "at_unix_ms": time_ms})
    if chance < 0.72:
        proof = {"phase": rng.choice(PHASES), "requirement": f"check_{rng.randrange(12)}", "status": "pass"}
        return compact(lead | {"event": "requirement_satisfied", **proof, "evidence": evidence, "at_unix_ms": time_ms})
    if chance < 0.8:
        return compact(lead | {"event": "phase_completed", "phase": rng.choice(PHASES), "at_unix_ms": time_ms})
    if chance < 0.88:
        said = " ".join(rng.choices(WORDS, k=5))
        return compact({"event": "obligation_satisfied", "id": f"duty_{rng.randrange(9)}", "message": said})
    if chance < 0.98:  # as a Python harness writes them, with a field of its own
        command = f"pytest -k '{rng.choice(WORDS)}' tests/"
        return json.dumps({"event": "process_finished", "command": command, "exit_code": 0, "took_s": rng.random()})
    return compact(lead | {"event": "stats_collected", "total_tokens": rng.randrange(999), "reduction_percent": 4.5})


def make_runs(folder, count, rows=None, seed=SEED):
    """Like real runs, they have about 15 events, and a quarter have some 300 ledger rows. They fill ten minutes."""
    rng, end_ms = random.Random(seed), int(time.time() * 1000) - 60_000
    for number in range(count):
        now_ms = end_ms - 600_000 * (count - 1 - number) // count
        run_id, events = f"run-{now_ms}-{number}", list(_events(rng))
        (run := Path(folder, run_id) / "events").mkdir(parents=True)
        task_hash = hashlib.sha256(events[0][1]["input"].encode()).hexdigest()
        for seq, (kind, data) in enumerate(events, 1):
            envelope = {
                "schema": "skillspec.trace/v0",
                "run_id": run_id,
                "seq": seq,
                "timestamp_unix_ms": now_ms,
                "skill_id": "bench.skill",
                "spec_schema": "skillspec/v0",
                "spec_fingerprint": "sha256:" + "5e" * 32,
                "input_sha256": f"sha256:{task_hash}",
                "event": kind,
                "event_name": kind,
                "data": dict(sorted({"event": kind, **data}.items())),
            }
            (run / f"{seq:06}.{kind}.json").write_text(json.dumps(envelope, indent=2, ensure_ascii=False), "utf-8")
        _write_ledger(rng, run.parent, rows or _usual_length(rng, number), now_ms)
    return Path(folder)


def _usual_length(rng, number):
    return rng.randint(250, 380) if number % 4 == 0 else rng.randint(5, 25)


def _write_ledger(rng, run, length, time_ms):
    with open(run / "execution.jsonl", "w", encoding="utf-8") as ledger:
        ledger.writelines(row(rng, run.name, time_ms + index // 50) + "\n" for index in range(length))


class Task(NamedTuple):
    spec: Path
    text: str
    run: str
    folder: Path


def decide_runs(folder, count, rows=None, seed=SEED):
    """A folder of specs, a folder of runs that the real evaluator began, and their tasks, which all differ."""
    rng, specs, runs, tasks = random.Random(seed), folder / "specs", folder / "runs", []
    shutil.copytree(SHARED / "corpus/specs" if SHARED.exists() else ROOT / "skillspec_otel/demo", specs)
    runs.mkdir()
    files = [file for file in sorted(specs.rglob("skill.spec.yml")) if "trace" in yaml.safe_load(file.read_bytes())]
    phrases = {file: _phrases_of(yaml.safe_load(file.read_bytes())) for file in files}
    for number in range(count):
        spec = files[number % len(files)]
        text = " ".join([rng.choice(phrases[spec]), *rng.choices(WORDS, k=rng.randint(4, 20)), str(number)])
        made = decide(spec, text, folder / "new")
        run = made.rename(runs / made.name)
        _write_ledger(rng, run, rows or _usual_length(rng, number), int(time.time() * 1000))
        tasks.append(Task(spec, text, run.name, run))
    return specs, runs, tasks


def _phrases_of(spec):
    return [phrase for rule in spec.get("rules", ()) for phrase in rule["when"].get("user_says_any", ())] or ["help"]


def repeat_runs(tasks, folder, count, name="again"):
    """The decisions of those runs under new ids, each with a ledger of its own."""
    rng = random.Random(f"{SEED}{name}")
    for number in range(count):
        task = rng.choice(tasks)
        run = folder / f"{task.run}-{name}-{number}"
        (run / "events").mkdir(parents=True)
        for event in (task.folder / "events").iterdir():
            (run / "events" / event.name).write_bytes(event.read_bytes().replace(task.run.encode(), run.name.encode()))
        _write_ledger(rng, run, rng.randint(5, 40), int(time.time() * 1000))
    return folder


def clone_runs(originals, folder, count):
    """Copies of real runs, each under a new id."""
    for number in range(count):
        original = originals[number % len(originals)]
        run_id = f"{original.name}-{number}"
        for path in original.rglob("*.json*"):
            (copy := Path(folder, run_id, path.relative_to(original))).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes().replace(original.name.encode(), run_id.encode()))
    return Path(folder)


def write_rsi(path, runs, items_a_run=20, seed=SEED, gain=0.0):
    """Version 2 of one skill costs efficiency, and `gain` gives it back."""
    rng = random.Random(seed)
    with open(path, "w") as file:
        for number in range(runs):
            lead, version = {"trace_id": f"run-{number}"}, rng.choice("12")
            parts = [("model.invoke", "out", "model-x", "2026-09"), ("skill.load", "in", "search-skill", version)]
            parts += [("tool.call", "in", f"tool-{rng.randrange(30)}", "1") for _ in range(items_a_run - 4)]
            items = [
                {
                    "kind": kind,
                    "harness_rsi.scope": scope,
                    "subject": {"id": name, "version": its},
                    "data": {"n": rng.randrange(99)},
                }
                for kind, scope, name, its in parts
            ]
            scores = {"efficiency/v1": rng.gauss(0.7 - (0.1 - gain) * (version == "2"), 0.1), "correct/v1": 1}
            items += [
                {"kind": "evaluation", "harness_rsi.evaluation": {"name": n, "value": v, "target": 1}}
                for n, v in scores.items()
            ]
            print(
                compact(lead | {"schema_version": "2", "scope_boundary": "bench/v1", "task_id": str(number)}), file=file
            )
            for index, item in enumerate(items):
                print(
                    compact(
                        lead | {"item_id": str(index), "parent_id": "turn-1", "time": "2026-09-25T09:00:00Z"} | item
                    ),
                    file=file,
                )
    return path
