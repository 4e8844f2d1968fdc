"""Pulling from Tempo. It is a stand-in, written from Tempo's documentation and source."""

import time
from datetime import UTC, datetime

import pytest

from skillspec_otel import export_runs, import_runs
from tests.support.command import cli
from tests.support.peers import shared
from tests.support.runs import corpus_runs, make_run
from tests.support.servers import Collector
from tests.support.spans import assert_corpus_is_in
from tests.support.stand_ins import Tempo, on_time


def hours_ago_s(hours):
    return int(time.time() - hours * 3600)


def send(tempo, folder, name, ran_hours_ago, **options):
    """On its own, so that no other run names it."""
    time_ms = hours_ago_s(ran_hours_ago) * 1000
    run = make_run(folder, name, rows=[{"event": "a", "at_unix_ms": time_ms}], time_ms=time_ms)
    export_runs(run, endpoint=tempo.endpoint, final=True, **options)


def found(tempo, out, **options):
    return [run.run_id for run in import_runs(from_url=tempo.url, out=out, **options).runs]


@pytest.mark.parametrize("has_v2", [True, False])
def test_the_corpus_through_the_shipped_config(tmp_path, running, has_v2):
    tempo = running(Tempo(has_v2=has_v2, tenant="team", most_hits=40))
    collector = running(Collector(tmp_path, "tempo.yaml", {"TEMPO_OTLP": tempo.endpoint, "TEMPO_TENANT": "team"}))
    export_runs(shared("corpus"), endpoint=collector.endpoint, verify=tempo.url, tenant="team")
    assert import_runs(
        from_url=tempo.url, run=[run.name for run in corpus_runs()], tenant="team", out=tmp_path / "o"
    ).ok
    assert_corpus_is_in(tmp_path / "o")
    refused = cli("import", "--from", tempo.url, "--run=a", "--out", tmp_path, code=4)
    assert "credentials and the tenant" in refused.stderr


def test_an_until_before_the_export_still_finds_the_run_and_fetches_no_later_one(tmp_path, running):
    tempo = running(Tempo(arrival_s=lambda _: hours_ago_s(1)))
    send(tempo, tmp_path, "wanted", 10)
    send(tempo, tmp_path, "later", 2)
    assert found(tempo, tmp_path / "out", since="11h", until="9h") == ["wanted"]
    assert sum(request.path.startswith("/api/v2/traces/") for request in tempo.requests) == 2  # one is to detect it


@pytest.mark.parametrize("most_hours", [168, 24])
def test_a_long_window_loses_no_run_that_arrived_within_half_of_the_tenants_limit(tmp_path, running, most_hours):
    delay_hours = most_hours * 0.45
    tempo = running(Tempo(most_hours=most_hours, arrival_s=lambda own_s: own_s + delay_hours * 3600))
    for number in range(20):
        send(tempo, tmp_path, f"run-{number}", 1 + delay_hours + number * most_hours / 7)
    report = import_runs(from_url=tempo.url, since="30d", out=tmp_path / "out")
    assert len(report.runs) == 20
    assert f"searches {most_hours} hours at a time" in " ".join(report.notes)


def test_a_run_that_cannot_be_searched_yet_is_explained_and_found_by_id(tmp_path, running):
    tempo = running(Tempo())
    send(tempo, tmp_path, "old", 1)
    said = cli("import", "--from", tempo.url, "--since=2h", "--out", tmp_path / "out", code=3).stderr
    assert "ended over 15 minutes before it was sent" in said
    assert "hours at a time" not in said
    assert found(tempo, tmp_path / "out", run="old") == ["old"]


def test_a_full_search_is_split_if_runs_arrived_on_time(tmp_path, running):
    tempo = running(Tempo(most_hits=12, arrival_s=on_time))
    for number in range(50):
        send(tempo, tmp_path, f"run-{number}", 24 + number * 2)
    assert len(found(tempo, tmp_path / "out", since="30d")) == 50


def test_a_full_search_of_runs_that_arrived_late_is_not_taken_for_all(tmp_path, running):
    tempo = running(Tempo(most_hits=12, arrival_s=lambda _: hours_ago_s(1)))
    for number in range(30):
        send(tempo, tmp_path, f"run-{number}", 24 + number)
    result = cli("import", "--from", tempo.url, "--since=3d", "--out", tmp_path / "out", "--json", code=3)
    assert 0 < len(result.statuses) < 30
    assert "max_result_limit" in result.stderr


def test_one_second_with_more_runs_than_a_search_gives(tmp_path, running):
    tempo, second = running(Tempo(most_hits=12, arrival_s=on_time)), hours_ago_s(24)
    for number in range(20):
        make_run(tmp_path / "burst", f"burst-{number}", rows=[], time_ms=second * 1000)
    export_runs(tmp_path / "burst", endpoint=tempo.endpoint)
    since = datetime.fromtimestamp(second - 60, UTC).isoformat()
    said = cli("import", "--from", tempo.url, "--since", since, "--out", tmp_path, code=4).stderr
    assert "one second holds more" in said


def test_a_trace_that_tempo_cut_is_incomplete_in_its_words(tmp_path, running):
    tempo = running(Tempo(most_spans=3))
    export_runs(make_run(tmp_path), endpoint=tempo.endpoint)
    said = cli("import", "--from", tempo.url, "--run=run-1", "--out", tmp_path / "o", code=3).stderr
    assert "Trace exceeds maximum size" in said
