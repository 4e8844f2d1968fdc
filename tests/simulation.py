"""How often `rsi propose` and `rsi compare` are right, on seeded simulations: python -m tests.simulation 1000"""

import random
import sys

from skillspec_otel import NotFoundError, rsi
from skillspec_otel.rsi.improvement import parse_spec
from tests.support.runs import compact

SKILLS = [f"skill-{letter}" for letter in "abcde"]
WORLDS = ("presence", "version", "forced tool", "nothing", "model", "outside service")
SPEC = parse_spec(
    """
    issue: {summary: slow}
    proposal: {component: skill-a, change: search less}
    predict: {improve: [{metric: efficiency/v1}], hold: [{metric: correct/v1, tolerance: 0.1}]}
    """,
    "the test",
)


def trace(run_id, parts, scores, **header):
    items = [
        {"kind": kind, "harness_rsi.scope": scope, "subject": {"id": name, "version": v}}
        for kind, scope, name, v in parts
    ]
    items += [
        {"kind": "evaluation", "harness_rsi.evaluation": {"name": n, "value": v, "target": 1}}
        for n, v in scores.items()
    ]
    records = [compact({"trace_id": run_id, "item_id": str(n), **item}).encode() for n, item in enumerate(items)]
    header = {"trace_id": run_id, "schema_version": "2", "scope_boundary": "b/v1", **header}
    return rsi.Trace(run_id, header, records, run_id=run_id)


def world(kind, seed):
    """200 runs, and the component to blame, if any. Noise has a deviation of 0.15, and a cause costs 0.15.

    The model is upgraded half way, and new versions of every skill mostly ship with it.
    """
    rng, traces = random.Random(f"{kind}{seed}"), []
    culprit = rng.choice(SKILLS)
    for number in range(200):
        is_upgraded = number >= 100
        loaded = {
            skill: "2" if rng.random() < (0.8 if is_upgraded else 0.2) else "1"
            for skill in SKILLS
            if rng.random() < 0.6
        }
        if kind == "version":
            loaded.setdefault(culprit, rng.choice("12"))
        uses_service = rng.random() < (0.8 if culprit in loaded else 0.2)
        searches = (culprit in loaded) * 2 if kind == "forced tool" else rng.randrange(3)
        parts = [("model.invoke", "out", "model-x", "new" if is_upgraded else "old")]
        parts += [("skill.load", "in", skill, version) for skill, version in loaded.items()]
        parts += [("tool.call", "in", "search", "1")] * searches + [
            ("service.response", "out", "tracker", "1")
        ] * uses_service
        is_hurt = {
            "version": loaded.get(culprit) == "2",
            "nothing": False,
            "model": False,
            "outside service": uses_service,
        }.get(kind, culprit in loaded)
        efficiency = rng.gauss(0.75 - 0.15 * is_hurt - 0.2 * (is_upgraded and kind != "nothing"), 0.15)
        scores = {"efficiency/v1": min(max(efficiency, 0), 1), "correct/v1": int(rng.random() < 0.9)}
        traces.append(trace(f"run-{number}", parts, scores if rng.random() < 0.9 else {}))
    return traces, culprit if kind in WORLDS[:3] else None


def is_diagnosed_rightly(kind, seed):
    traces, culprit = world(kind, seed)
    try:
        return rsi.propose(traces).proposal.component == culprit
    except NotFoundError:
        return culprit is None


def sides(seed, gain=0.0, loss=0.0, tasks=40, model="new"):
    """A baseline and a candidate. Tasks differ in how hard they are, and each run has noise of its own."""
    rng, baseline, candidate = random.Random(seed), [], []
    for task in range(tasks):
        ease = rng.uniform(0.3, 0.6)
        for side, version, better, worse in (baseline, "new", 0, 0), (candidate, model, gain, loss):
            scores = {"efficiency/v1": rng.gauss(ease + better, 0.1), "correct/v1": int(rng.random() >= worse)}
            side.append(
                trace(f"run-{task}", [("model.invoke", "out", "model-x", version)], scores, task_id=f"task-{task}")
            )
    return baseline, candidate


if __name__ == "__main__":
    seeds = range(1000, 1000 + int(sys.argv[1]))
    for kind in WORLDS:
        right = sum(is_diagnosed_rightly(kind, seed) for seed in seeds)
        print(f"propose, cause: {kind}: right in {right} of {len(seeds)}")
    for gain in 0, 0.1:
        supported = sum(rsi.compare(*sides(seed, gain), SPEC).outcome == "supported" for seed in seeds)
        print(f"compare, true gain {gain}: supported in {supported} of {len(seeds)}")
