"""How often `rsi propose` and `rsi compare` are right, on seeded simulations: python -m tests.simulation 1000"""

import random
import sys

from skillspec_otel import NotFoundError, rsi
from skillspec_otel.rsi.improvement import parse_spec
from tests.support.runs import compact

SKILLS = [f"skill-{letter}" for letter in "abcde"]
WORLDS = ("presence", "version", "forced tool", "nothing", "model", "outside service")
STORIES = ("repeats begin", "repeats become waste")
HARMLESS = ("thorough prompt", "unknown arguments", "tool for hard tasks", "skill for hard tasks", "router", "retries")
SPEC = parse_spec(
    """
    issue: {summary: slow}
    proposal: {component: skill-a, change: search less}
    predict: {improve: [{metric: efficiency/v1}], hold: [{metric: correct/v1, tolerance: 0.1}]}
    """,
    "the test",
)


def trace(run_id, parts, scores, **header):
    """A part is a kind, a label, a subject and its version, and then perhaps a dict of further fields.

    A score is a value with a target of 1, or a dict.
    """
    items = [
        {"kind": kind, "harness_rsi.scope": scope, "subject": {"id": name, "version": v}, **dict(*more)}
        for kind, scope, name, v, *more in parts
    ]
    items += [
        {
            "kind": "evaluation",
            "harness_rsi.evaluation": {"name": n, **(v if isinstance(v, dict) else {"value": v, "target": 1})},
        }
        for n, v in scores.items()
    ]
    records = [compact({"trace_id": run_id, "item_id": str(n), **item}).encode() for n, item in enumerate(items)]
    header = {"trace_id": run_id, "schema_version": "2", "scope_boundary": "b/v1", **header}
    return rsi.Trace(run_id, header, records, run_id=run_id)


def saved(traces, path):
    lines = (line for each in traces for line in (compact(each.header).encode(), *each.records))
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return path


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
    return named_in(traces) == ([culprit] if culprit else [])


def at(minute, second=0):
    return {"time": f"2027-01-01T{minute // 60:02}:{minute % 60:02}:{second:02}Z"}


def call(tool, arguments, **more):
    return "tool.call", "in", tool, "1", {"data": arguments, **more}


def story(kind, seed):
    """60 runs with one version of everything, of which five skills and a prompt are always loaded.

    The model is upgraded half way. From then on four runs in five make one search three times, which costs 0.3 overall.
    Noise has a deviation of 0.15.
    """
    rng, traces = random.Random(f"{kind}{seed}"), []
    for number in range(60):
        is_upgraded = number >= 30
        parts = [("skill.load", "in", skill, "1", at(number)) for skill in SKILLS]
        parts += [("skill.load", "in", "seldom", "1")] * (rng.random() < 0.3)
        parts += [("prompt.apply", "in", "system", "1"), ("model.invoke", "out", "m", "new" if is_upgraded else "old")]
        searches = 3 if rng.random() < 0.8 else 1
        is_one_query = is_upgraded or kind == "repeats become waste"
        parts += [call("search", {"query": 0 if is_one_query else n}) for n in range(searches)]
        parts += [call("read", {"file": rng.randrange(20)}) for _ in range(rng.randrange(4))]
        efficiency = rng.gauss(0.85 - 0.375 * (is_upgraded and searches > 1), 0.15)
        traces.append(
            trace(f"run-{number}", parts, {"efficiency/v1": efficiency, "correct/v1": int(rng.random() < 0.9)})
        )
    return traces


def harmless(kind, seed):
    """60 runs in which no `in` component does harm, though one seems to. One call in ten fails, whatever the prompt."""
    rng, traces = random.Random(f"{kind}{seed}"), []
    for number in range(60):
        is_hard, prompt = rng.random() < 0.4, rng.choice("AB")
        model = "large" if kind == "router" and is_hard else "small"
        parts = [("prompt.apply", "in", "system", prompt, at(number))]
        parts += [("model.invoke", "out", model, "1", at(number) | {"duration_ms": 900})]
        reads = rng.randint(1, 2) + 3 * (prompt == "B" and kind in ("thorough prompt", "unknown arguments", "retries"))
        for file in range(reads):
            arguments = None if kind == "unknown arguments" else {"file": file}
            has_failed = rng.random() < 0.1
            parts += [call("read", arguments, error_type="Timeout")] * has_failed
            parts += [call("read", arguments)] * (kind == "retries" or not has_failed)
        parts += {
            "tool for hard tasks": [call("ask_human", {"question": "?"})],
            "skill for hard tasks": [("skill.load", "in", "debugging", "1", at(number, 5))],
            "router": [call("read", {"file": 0})],
        }.get(kind, []) * is_hard
        traces.append(trace(f"run-{number}", parts, {"correct/v1": rng.gauss(0.5 if is_hard else 0.9, 0.05)}))
    return traces


def named_in(traces):
    """The component of the proposal and its alternatives, if there is one."""
    try:
        proposal = rsi.propose(traces).proposal
    except NotFoundError:
        return []
    return [proposal.component, *proposal.alternatives]


def is_story_solved(kind, seed):
    """Any of the five skills may be the one that forces the searches, so each must be listed, and no bystander."""
    return sorted(named_in(story(kind, seed))) == sorted([*SKILLS, "system", "search"])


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
    for kind in STORIES:
        solved = sum(is_story_solved(kind, seed) for seed in seeds)
        print(f"propose, story: {kind}: named or listed in {solved} of {len(seeds)}")
    for kind in HARMLESS:
        proposals = sum(bool(named_in(harmless(kind, seed))) for seed in seeds)
        print(f"propose, harmless: {kind}: a proposal in {proposals} of {len(seeds)}")
    for gain in 0, 0.1:
        supported = sum(rsi.compare(*sides(seed, gain), SPEC).outcome == "supported" for seed in seeds)
        print(f"compare, true gain {gain}: supported in {supported} of {len(seeds)}")
