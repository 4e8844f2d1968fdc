"""`export`, `--follow` and the Recorder agree on the same records."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from skillspec_otel import export_runs, import_runs
from tests.support.following import InProcessFollower
from tests.support.hosts import Host

KEY = "sk-" + "Ab1" * 12
TEXT = st.text(max_size=10) | st.sampled_from([KEY, "acme-7", "password=hunter2", "é" * 1500, "x" * 60_000])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "ref", "token"]), inner),
    max_leaves=4,
)
NAMES = st.sampled_from(["message", "command", "phase", "id", "evidence", "event", "total_tokens", "other"])
EVENTS = st.sampled_from(["evidence_attached", "forbid_violated", "final_response_sent"])
STEPS = st.one_of(
    st.tuples(st.just("rows"), EVENTS, st.dictionaries(NAMES, VALUES, max_size=3), st.sampled_from([1, 1, 1, 130])),
    st.tuples(st.just("item"), TEXT, VALUES),
    st.tuples(st.just("decision"), TEXT),
    st.tuples(st.just("look")),
)


def take_step(run, follower, kind, *arguments):
    if kind == "rows":
        event, fields, count = arguments
        for _ in range(count if len(str(fields)) < 5000 else 1):
            run.record(event, **fields)
    elif kind == "item":
        run.observe("tool.call", arguments[0], data=arguments[1])
    elif kind == "decision":
        run.decision("input_received", input=arguments[0])
        run.decision("outcome_recorded", route="read", matched_rules=[])
    else:
        follower.look_at(*Path(run.path).parent.iterdir())


def as_imported(spans, out):
    """All that a user can see of the runs: what the report says, and every file but the receipt."""
    runs = import_runs(spans, out=out).runs
    files = {path.relative_to(out): path.read_bytes() for path in out.rglob("*.json*") if "receipt" not in path.name}
    return [(run.run_id, run.key, run.status, run.records, run.masked, run.withheld) for run in runs], files


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=8), st.sampled_from([(), ("acme-[0-9]",)]))
def test_all_three_give_the_same_runs(steps, mask):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        host = Host(folder)
        recorder = host.recorder(trace_dir=folder / "runs", mask=mask)
        with InProcessFollower(folder, idle_s=300) as follower, recorder.run("run-1") as run:
            for step in steps:
                take_step(run, follower, *step)
        with InProcessFollower(folder, idle_s=0) as restarted:
            restarted.look_at(*(folder / "runs").iterdir())
        export_runs(folder / "runs", to=folder / "exported")

        live = as_imported(host.saved(), folder / "live")
        assert {status for _, _, status, *_ in live[0]} <= {"complete", "masked"}
        assert as_imported(folder / "exported", folder / "from-export") == live
        assert as_imported(follower.spans, folder / "from-follow") == live
        assert as_imported([host.saved(), folder / "exported", follower.spans], folder / "mixed") == live
