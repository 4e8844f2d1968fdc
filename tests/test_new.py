"""`export --new`."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from skillspec_otel import BackendError, export_runs, import_runs
from skillspec_otel.wire.identity import trace_id_of
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.gating import written
from tests.support.runs import append_rows, contents, make_run
from tests.support.servers import Collector, eventually, free_port, get
from tests.support.spans import read_spans
from tests.support.stand_ins import StandIn, Tempo


def test_400_turns_take_bytes_in_proportion_make_one_tree_and_count_once(tmp_path, jaeger, running):
    metrics = f"127.0.0.1:{free_port()}"
    collector = running(Collector(tmp_path, "prometheus.yaml", {"JAEGER_OTLP": jaeger.grpc, "METRICS": metrics}))
    run, sizes = make_run(tmp_path, "long-session", rows=[]), []
    for turn in range(400):
        append_rows(run, {"event": "evidence_attached", "phase": "work", "message": f"{turn} " + "x" * 200})
        export_runs(run, endpoint=collector.endpoint, new=True)
        export_runs(run, to=tmp_path / "spans", new=True)
        sizes.append((tmp_path / "spans").stat().st_size)
    assert sizes[399] - sizes[299] < 1.1 * (sizes[100] - sizes[0])

    def is_back():
        (back,) = import_runs(from_url=jaeger.url, run=run.name, wait=30, out=tmp_path / "out").runs
        return back.path and contents(back.path, derived=False) == contents(run, derived=False)

    eventually(is_back)
    spans = json.loads(get(f"{jaeger.url}/api/traces/{trace_id_of(run.name)}"))["data"][0]["spans"]
    assert [span["operationName"] for span in spans if not span["references"]] == ["skillspec.run"]
    assert {parent["spanID"] for span in spans for parent in span["references"]} <= {span["spanID"] for span in spans}
    lines = get(f"http://{metrics}/metrics").decode().splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("skillspec_runs_total")] == ["1"]


def test_nothing_goes_twice_and_final_sends_only_a_seal(tmp_path):
    run, to = make_run(tmp_path, rows=[{"event": "a"}]), tmp_path / "spans"
    cli("export", run, "--new", "--to", to)
    count = len(read_spans(to))
    assert "Nothing is new" in cli("export", run, "--new", "--to", to).stderr
    cli("export", run, "--new", "--final", "--to", to)
    assert [span["name"] for span in read_spans(to)[count:]] == ["skillspec.seal"]
    assert [run.unfinished for run in import_runs(to, out=tmp_path / "out").runs] == [False]


def test_among_hundreds_of_runs_only_those_that_grew_are_sent(tmp_path):
    runs = [make_run(tmp_path / "runs", f"run-{number:03}") for number in range(450)]

    def sent():
        return {run.run_id for run in export_runs(tmp_path / "runs", to=tmp_path / "spans", new=True, final=True).runs}

    assert len(sent()) == 450
    for run in (grown := [runs[0], runs[199], runs[200], runs[449]]):
        append_rows(run, {"event": "later"})
    assert sent() == {run.name for run in grown}
    assert sent() == set()


def test_it_outlives_an_outage_of_any_length(tmp_path, running):
    tempo, is_down = running(Tempo()), True
    front = running(StandIn(lambda request: (404, b"") if is_down else tempo.respond(request)))
    run = make_run(tmp_path / "runs")
    with pytest.raises(BackendError):
        export_runs(tmp_path / "runs", endpoint=front.endpoint, new=True)
    written(run, 365 * 86_400)
    is_down = False
    assert [run.status for run in export_runs(tmp_path / "runs", endpoint=front.endpoint, new=True).runs] == [
        "complete"
    ]
    assert import_runs(from_url=tempo.url, run="run-1", out=tmp_path / "out").ok


def test_several_at_once_send_each_record_once(tmp_path):
    runs, to = [make_run(tmp_path / "runs", f"run-{number}") for number in range(20)], tmp_path / "spans"

    def grow_and_export(run):
        append_rows(run, {"event": "later"})
        cli("export", tmp_path / "runs", "--new", "--final", "--to", to)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(grow_and_export, runs[:8]))
    assert sum(len(span.get("events", ())) for span in read_spans(to)) == 20 * 8 + 8
    assert import_runs(to, out=tmp_path / "out").ok
    for run in runs:
        assert contents(tmp_path / "out" / run.name, derived=False) == contents(run, derived=False)


@pytest.mark.parametrize("time_s", [0, time.time() + 86_400], ids=["1970", "tomorrow"])
def test_following_ships_and_closes_a_run_whatever_its_date_into_a_new_folder(tmp_path, time_s):
    run, to = make_run(tmp_path / "runs"), tmp_path / "not/there/yet.jsonl"
    for path in run.rglob("*"):
        os.utime(path, (time_s, time_s))
    with InProcessFollower(tmp_path, to=str(to), idle_s=0.1) as follower:
        eventually(lambda: follower.look_at(run) or import_runs(to, out=tmp_path / "out").ok)
    assert contents(tmp_path / "out/run-1", derived=False) == contents(run, derived=False)
