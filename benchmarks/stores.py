"""Pulling from real backends, against the time that each takes just to give the same spans."""

from urllib.parse import urlencode

from benchmarks.measure import OURS, python, run, side_by_side
from tests.support.servers import Jaeger, MLflow, Phoenix

FETCH = """
import json, sys, urllib.request
from urllib.parse import urlencode

def fetch(path, body=None):
    request = urllib.request.Request(sys.argv[1] + path, body, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return reply.read()
"""
PHOENIX_PAGES = """
query = {"limit": 500}
while cursor := json.loads(fetch("/v1/projects/default/spans?" + urlencode(query)))["next_cursor"]:
    query["cursor"] = cursor
"""
MLFLOW_PAGES = """
query = {"locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": "0"}}], "max_results": 500}
while query.get("page_token", True):
    page = json.loads(fetch("/api/3.0/mlflow/traces/search", json.dumps(query).encode()))
    ids, query["page_token"] = [trace["trace_id"] for trace in page["traces"]], page.get("next_page_token")
    for start in range(0, len(ids), 64):
        fetch("/api/3.0/mlflow/traces/batchGet?" + urlencode({"trace_ids": ids[start : start + 64]}, doseq=True))
"""


def _pull(bench, name, store, replies, target, sending=()):
    run(*OURS, "export", bench.runs, "--final", "--endpoint", store.endpoint, *sending)
    pulling = bench.importing("--from", store.url, "--since=1d")
    run(*pulling)  # it waits until the store has stored them
    took = side_by_side({"store": python(FETCH + replies, store.url), "ours": pulling}, clear=bench.out)
    assert len(list(bench.out.glob("*/events"))) == 2000
    bench.table.within(f"Pull 2,000 runs from {name}, against its own replies", took["ours"], took["store"], target)


def jaeger(bench):
    query = {"service_name": "skillspec", "num_traces": 5000, "raw_traces": "true"}
    query |= {"start_time_min": "2020-01-01T00:00:00Z", "start_time_max": "2099-01-01T00:00:00Z"}
    search = "/api/v3/traces?" + urlencode({f"query.{key}": value for key, value in query.items()})
    for storage in "badger", "memory":
        with Jaeger(bench.folder / storage, storage) as store:
            _pull(bench, f"Jaeger ({storage})", store, f"fetch({search!r})", None)


def phoenix(bench):
    with Phoenix(bench.folder / "phoenix") as store:
        _pull(bench, "Phoenix", store, PHOENIX_PAGES, 1.5)


def mlflow(bench):
    with MLflow(bench.folder / "mlflow") as store:
        _pull(bench, "MLflow", store, MLFLOW_PAGES, 1.5, ["--header=x-mlflow-experiment-id=0"])
