"""A search that gives fewer traces than were asked for may still have left some out."""

import random
import re
import time

import pytest

from skillspec_otel import export_runs, import_runs
from skillspec_otel.backends.replies import Reply
from skillspec_otel.backends.searching import Searcher
from tests.support.command import cli
from tests.support.runs import make_run
from tests.support.servers import Jaeger, eventually
from tests.support.stand_ins import StandIn, Tempo, on_time, relay

HOUR_AGO_MS = int(time.time() - 3600) * 1000
KEEPING = {
    "newest": lambda hits, most, rng: hits[-most:],
    "oldest": lambda hits, most, rng: hits[:most],
    "any": lambda hits, most, rng: rng.sample(hits, min(most, len(hits))),
}


def export_singly(folder, count, endpoint):
    """As CI jobs do, so that no run names another."""
    for number in range(count):
        time_ms = HOUR_AGO_MS + number * 7000
        run = make_run(folder, f"single-{number}", rows=[{"event": "a", "at_unix_ms": time_ms}], time_ms=time_ms)
        export_runs(run, endpoint=endpoint, final=True)


def capping(url, most):
    return StandIn(lambda request: relay(url + re.sub(r"(limit|num_traces)=\d+", rf"\1={most}", request.target)))


def found_by_searching(count, most, keeping, seed=0):
    """The share of the traces that is found, and how many were downloaded for each."""
    rng, downloaded = random.Random(seed), []
    starts = sorted((17 * 10**17 + rng.randrange(10**14), str(number)) for number in range(count))

    def ask(since_ns, until_ns, limit):
        hits = KEEPING[keeping]([hit for hit in starts if since_ns <= hit[0] <= until_ns], min(most, limit), rng)
        downloaded.extend(hits)
        return Reply("", {name for _, name in hits}, {name: start for start, name in hits})

    searcher = Searcher("the store")
    found = {name for reply in searcher.every_hit(ask, 16 * 10**17, 4 * 10**18) for name in reply.trace_ids}
    assert searcher.errors == []
    return len(found) / count, len(downloaded) / count


@pytest.mark.parametrize("keeping", KEEPING)
@pytest.mark.parametrize(("count", "most"), [(3, 2), (56, 27), (56, 55), (40, 1), (1500, 1000), (1500, 20)])
def test_every_trace_is_found_whichever_a_store_keeps(keeping, count, most):
    assert [found_by_searching(count, most, keeping, seed)[0] for seed in range(3)] == [1] * 3


def test_checking_a_large_answer_that_is_whole_downloads_little_again():
    assert found_by_searching(2000, 10**6, "newest") == (1, 1.1)


@pytest.mark.parametrize("api", ["old", "v3"])
@pytest.mark.parametrize("storage", ["memory", "badger"])
def test_jaeger_behind_a_silent_cap(tmp_path, running, storage, api):
    jaeger = running(Jaeger(tmp_path / "jaeger", storage))
    export_singly(tmp_path / "runs", 56, jaeger.endpoint)
    capped = running(capping(jaeger.url, 27))
    gateway = running(
        StandIn(lambda r: relay(capped.url + r.target) if ("/v3/" in r.path) == (api == "v3") else (404, b""))
    )
    report = import_runs(from_url=gateway.url, since="2h", out=tmp_path / "out")
    assert (report.ok, len(report.runs)) == (True, 56)


def test_zipkin_behind_a_silent_cap(tmp_path, running, zipkin, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "capped")
    export_singly(tmp_path / "runs", 12, zipkin.endpoint)

    def count(url, out):
        return len(
            cli("import", "--from", url, "--since=2h", "--service=capped", "--out", out, "--json", code=None).statuses
        )

    eventually(lambda: count(zipkin.url, tmp_path / "direct") == 12)
    assert count(running(capping(zipkin.url, 5)).url, tmp_path / "capped") == 12


def test_the_tempo_stand_in_behind_a_silent_cap(tmp_path, running):
    tempo = running(Tempo(arrival_s=on_time))
    export_singly(tmp_path / "runs", 12, tempo.endpoint)
    assert len(import_runs(from_url=running(capping(tempo.url, 5)).url, since="2h", out=tmp_path / "out").runs) == 12


def test_a_store_that_reads_three_index_rows_a_trace_is_asked_for_more():
    """As on Cassandra. All in one millisecond, so that no shorter window can tell."""
    start_ns, traces, spans_a_trace = 17 * 10**17, 1500, 100

    def ask(since_ns, until_ns, limit):
        rows = min(3 * limit, traces * spans_a_trace) if since_ns <= start_ns <= until_ns else 0
        starts_ns = {str(row // spans_a_trace): start_ns for row in range(rows)}
        return Reply("", set(starts_ns), starts_ns, mentions=rows)

    replies = Searcher("the store").every_hit(ask, 16 * 10**17, 18 * 10**17)
    assert len({name for reply in replies for name in reply.trace_ids}) == traces


def test_a_store_that_ignores_the_window_is_not_believed_but_its_runs_go_through(tmp_path, running):
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory"))
    export_singly(tmp_path / "runs", 3, jaeger.endpoint)
    always = "/api/traces?service=skillspec&limit=2&start=1"
    cache = running(StandIn(lambda r: relay(jaeger.url + (always if r.path == "/api/traces" else r.target))))
    result = cli("import", "--from", cache.url, "--since=2h", "--out", tmp_path / "out", "--json", code=3)
    assert result.statuses == ["complete"] * 2
    assert "ignores the time" in result.stderr
