"""A green gate accounts for every run that was sent: runs vouch for each other."""

import json
import re
import time
from copy import deepcopy
from urllib.request import Request

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from skillspec_otel import InputError, export_runs, import_runs
from skillspec_otel.wire.identity import trace_id_of
from tests import fleet_campaign
from tests.support.command import cli
from tests.support.following import InProcessFollower
from tests.support.gating import END, HARMLESS, VIOLATION, Project, without_runs, written
from tests.support.hosts import Host
from tests.support.runs import append_rows, compact, contents, copy_as, make_run
from tests.support.servers import Collector, Jaeger, Zipkin, eventually, free_port, get
from tests.support.spans import attributes, exported, imported, read_spans, write_spans
from tests.support.stand_ins import StandIn, Tempo, relay

UNDATED = [{"event": "a"}, END]


def in_a_row(folder, count, prefix="r", seconds_ago=1000):
    """Runs that were last written a second apart, in the order of their numbers."""
    return [written(make_run(folder, f"{prefix}{n}", rows=UNDATED), seconds_ago - n) for n in range(count)]


def not_whole(report):
    return {run.run_id: run.problem_kinds for run in report.runs if run.problem_kinds}


def send(endpoint, spans):
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
    get(Request(f"{endpoint}/v1/traces", body, {"content-type": "application/json"}))


@pytest.mark.parametrize("workers", [1, 2])
def test_each_seal_names_two_runs_on_each_side_in_the_order_of_last_write(tmp_path, workers):
    in_a_row(tmp_path / "runs", 103)
    for span in exported(tmp_path / "runs", workers=workers):
        if span["name"] == "skillspec.seal":
            fields = attributes(span)
            own = int(fields["skillspec.run.id"][1:])
            named = {int(value.split()[-1][1:]) for key, value in fields.items() if ".neighbour." in key}
            assert named == {own - 2, own - 1, own + 1, own + 2} & set(range(103))


def test_if_any_run_arrives_every_gap_beside_it_shows(tmp_path):
    in_a_row(tmp_path / "runs", 6)
    spans = exported(tmp_path / "runs")
    for pattern in range(1, 2**6 - 1):
        lost = {number for number in range(6) if pattern >> number & 1}
        beside_a_survivor = {n for n in lost if set(range(max(n - 2, 0), min(n + 3, 6))) - lost}
        report = imported(without_runs(spans, *(f"r{n}" for n in lost)), tmp_path / f"out{pattern}")
        assert not_whole(report) == {f"r{n}": ["lost"] for n in beside_a_survivor}


@pytest.mark.parametrize(
    "filters", [[], ["--skill=other"], ["--where=team=other"], ["--service=other"], ["--since=1h"]]
)
def test_a_failing_run_that_is_lost_whole_is_named_whatever_the_filters(project, filters):
    project.run(HARMLESS, END)
    failing = project.run(VIOLATION, END)
    spans = write_spans(project.folder / "spans", without_runs(exported(project.runs), failing.name))
    assert project.gate(spans, *filters, code=3)[failing.name] == "unproven lost"


def test_the_folder_of_an_import_knows_of_a_loss_and_the_advice_mends_it(project):
    kept, lost, partly = (project.run(HARMLESS, END) for _ in range(3))
    spans = without_runs(exported(project.runs), lost.name)
    spans.remove(next(s for s in without_runs(spans, kept.name) if s["name"] == "skillspec.execution"))
    out = project.folder / "out"
    said = cli("import", write_spans(project.folder / "spans", spans), "--out", out, code=3).stderr
    assert "run plain `skillspec-otel export`, without --new or --since, on the sender's whole folder" in said
    for run in lost, partly:
        assert [path.name for path in (out / run.name).iterdir()] == ["otel-receipt.json"]
    expected = {kept.name: "pass", lost.name: "unproven lost", partly.name: "unproven missing"}
    assert project.gate(out, code=3) == expected
    assert "To mend this, run plain" in cli("align", out, "--spec", project.spec, code=3).stdout

    assert imported(exported(project.runs), out).ok
    assert project.gate(out, code=0) == dict.fromkeys(expected, "pass")
    assert contents(out / lost.name) == contents(lost)


def test_an_older_export_does_not_take_the_place_of_a_receipt(tmp_path):
    _, grown = in_a_row(tmp_path / "runs", 2)
    older = exported(grown)
    append_rows(grown, VIOLATION)
    imported(without_runs(exported(tmp_path / "runs"), "r1"), tmp_path / "out")
    assert not_whole(imported(older, tmp_path / "out")) == {"r1": ["later_export_lost"]}
    assert imported(exported(grown), tmp_path / "out").ok


def test_a_run_that_was_imported_earlier_is_not_lost(tmp_path):
    in_a_row(tmp_path / "runs", 2)
    spans = exported(tmp_path / "runs")
    assert not imported(without_runs(spans, "r1"), tmp_path / "out").ok
    assert imported(without_runs(spans, "r0"), tmp_path / "out").ok
    assert cli("show", tmp_path / "out", "--json").statuses == ["complete"] * 2


def test_a_run_that_is_in_another_input_is_not_lost(tmp_path):
    in_a_row(tmp_path / "runs", 2)
    spans = exported(tmp_path / "runs")
    for number in range(2):
        imported(without_runs(spans, f"r{number}"), tmp_path / f"out{number}")
    for other in "out1", "out1.spans":
        assert cli("show", tmp_path / "out0", tmp_path / other, "--json").statuses == ["complete"] * 2


def test_a_partial_import_of_a_later_send_alone_is_mended(tmp_path):
    run = make_run(tmp_path / "runs")
    ship(tmp_path, "new")
    append_rows(run, VIOLATION)
    imported(ship(tmp_path, "new"), tmp_path / "out", partial=True)
    assert cli("show", tmp_path / "out", "--json", code=3).statuses == ["incomplete"]
    assert imported(exported(run), tmp_path / "out").ok


def test_the_advice_on_a_half_written_row_mends_it(project):
    ledger = (run := project.run(HARMLESS)) / "execution.jsonl"
    whole = ledger.read_text()
    ledger.write_text(whole + '{"event":"evidence_att')
    spans = exported(run, final=True)
    assert "replace any half-written last row" in imported(spans, project.folder / "out").runs[0].notes[0]
    ledger.write_text(whole + compact(END) + "\n")
    imported(spans + exported(run, final=True), project.folder / "out")
    assert project.gate(project.folder / "out", code=0) == {run.name: "pass"}


def test_one_damaged_span_shows_a_second_run_with_the_same_id(tmp_path):
    whole, other = (exported(make_run(tmp_path / task, task=task)) for task in "ab")
    damaged = deepcopy(next(span for span in other if span["name"] == "skillspec.decision"))
    del damaged["events"][1]
    assert [run.status for run in imported([*whole, damaged], tmp_path / "out").runs] == ["complete", "incomplete"]
    assert imported(other, tmp_path / "out").ok
    assert cli("show", tmp_path / "out", "--json").statuses == ["complete"] * 2


def ship(folder, sender):
    """The spans of one more send."""
    to = folder / "followed.jsonl"
    if to.exists():
        to.write_bytes(b"")
    if sender == "follow":
        with InProcessFollower(folder) as follower:
            follower.look_at(*(folder / "runs").iterdir())
    else:
        export_runs(folder / "runs", to=to, final=True, new=sender == "new", state=folder / "state")
    return read_spans(to)


@pytest.mark.parametrize("sender", ["plain", "new", "follow"])
def test_a_violation_after_a_closed_seal_shows_once_a_neighbour_arrives(project, sender):
    run = project.run(HARMLESS, END)
    first = ship(project.folder, sender)
    imported(first, project.folder / "out")
    append_rows(run, VIOLATION)
    ship(project.folder, sender)
    project.run(HARMLESS, END)
    third = without_runs(ship(project.folder, sender), run.name)
    spans = write_spans(project.folder / "spans", first + third)
    assert project.gate(spans, code=3)[run.name] == "unproven later_export_lost"
    imported(third, project.folder / "out")
    assert project.gate(project.folder / "out", code=3)[run.name] == "unproven later_export_lost"
    assert not (project.folder / "out" / run.name / "events").exists()


def test_a_later_seal_repeats_what_a_lost_one_named(tmp_path):
    make_run(tmp_path / "runs", "lost")
    ship(tmp_path, "new")
    for name in "abc":
        make_run(tmp_path / "runs", name)
        ship(tmp_path, "new")
    for name in "abc":
        append_rows(tmp_path / "runs" / name, END)
    assert not_whole(imported(ship(tmp_path, "new"), tmp_path / "out"))["lost"] == ["lost"]


@pytest.mark.parametrize("sender", ["plain", "new", "follow"])
def test_a_run_that_its_sender_cannot_read_is_not_judged_until_it_is_mended(project, sender):
    run = project.run(HARMLESS, END)
    spans, ledger = ship(project.folder, sender), (run / "execution.jsonl").read_text()
    (run / "execution.jsonl").write_text(f"{ledger}{{oops}}\n{compact(VIOLATION)}\n")
    try:
        spans += ship(project.folder, sender)
    except InputError:
        spans += read_spans(project.folder / "followed.jsonl")
    assert project.gate(write_spans(project.folder / "spans", spans), code=3) == {run.name: "unproven unreadable"}
    (run / "execution.jsonl").write_text(ledger)
    spans += ship(project.folder, sender)
    assert project.gate(write_spans(project.folder / "spans", spans), code=0) == {run.name: "pass"}


def test_a_run_that_was_never_readable_leaves_a_receipt_that_its_mended_self_replaces(tmp_path):
    (bad := tmp_path / "runs/bad").mkdir(parents=True)
    (bad / "execution.jsonl").write_text("{oops}\n")
    cli("export", bad, "--to", tmp_path / "spans", code=2)
    (back,) = import_runs(tmp_path / "spans", out=tmp_path / "out").runs
    assert "execution.jsonl, line 1" in back.problems[0]
    assert str(tmp_path) not in (tmp_path / "spans").read_text()
    (bad / "execution.jsonl").write_text('{"event":"a"}\n')
    assert imported(exported(bad), tmp_path / "out").ok
    assert cli("show", tmp_path / "out", "--json").statuses == ["complete"]


@pytest.mark.parametrize(("sender", "kinds"), [("plain", {}), ("new", {"run-1": ["rewritten"]})])
def test_a_ledger_that_is_cut_back(tmp_path, sender, kinds):
    ledger = make_run(tmp_path / "runs") / "execution.jsonl"
    spans = ship(tmp_path, sender)
    ledger.write_text(ledger.read_text().splitlines(keepends=True)[0])
    assert not_whole(imported(spans + ship(tmp_path, sender), tmp_path / "out")) == kinds


def test_a_recorders_run_that_the_hosts_queue_dropped_is_named(tmp_path):
    recorder = (host := Host(tmp_path)).recorder()
    for name in "first", "dropped", "last":
        with recorder.run(name) as run:
            run.record("row")
    kept = [span for span in host.spans() if span.attributes["skillspec.run.id"] != "dropped"]
    (tmp_path / "spans").write_bytes(encode_spans(kept).SerializeToString())
    assert not_whole(import_runs(tmp_path / "spans", out=tmp_path / "out")) == {"dropped": ["lost"]}
    assert [run.status for run in host.back()] == ["complete"] * 3


def test_a_recorders_late_row_that_is_lost_shows_once_a_neighbour_arrives(tmp_path):
    recorder = (host := Host(tmp_path)).recorder()
    with recorder.run("grown") as run:
        run.record("row")
    delivered = host.spans()
    run.record("native_search")
    recorder.flush()
    host.exporter.clear()
    with recorder.run("next") as run:
        run.record("row")
    (tmp_path / "spans").write_bytes(encode_spans([*delivered, *host.spans()]).SerializeToString())
    assert not_whole(import_runs(tmp_path / "spans", out=tmp_path / "out")) == {"grown": ["later_export_lost"]}


def test_a_loss_outside_the_window_is_a_note(tmp_path):
    written(make_run(tmp_path / "runs", "old", rows=UNDATED), 7200)
    make_run(tmp_path / "runs", "new", rows=UNDATED)
    report = imported(without_runs(exported(tmp_path / "runs"), "old"), tmp_path / "out", since="1h")
    assert (report.ok, report.notes) == (True, ["Sent, but not here, and dated outside --since and --until: old."])


def test_one_run_can_be_asked_about_alone(tmp_path, jaeger):
    in_a_row(tmp_path / "runs", 3, "alone")
    spans = without_runs(exported(tmp_path / "runs"), "alone1")
    send(jaeger.endpoint, spans)
    saved = [tmp_path / "v3.json", tmp_path / "page.json"]
    for path, api in zip(saved, ["api/v3", "api"], strict=True):
        path.write_bytes(get(f"{jaeger.url}/{api}/traces/{trace_id_of('alone0')}"))
    for number, source in enumerate(
        [
            {"from_url": jaeger.url, "run": "alone0"},
            {"from_url": jaeger.url, "trace": trace_id_of("alone0")},
            {"files": write_spans(tmp_path / "spans", spans), "run": "alone0"},
            *({"files": path} for path in saved),
        ]
    ):
        assert [run.status for run in import_runs(out=tmp_path / f"out{number}", **source).runs] == ["complete"]
    (tmp_path / "search.json").write_bytes(
        saved[1].read_bytes() + get(f"{jaeger.url}/api/traces/{trace_id_of('alone2')}")
    )
    assert not_whole(import_runs(tmp_path / "search.json", out=tmp_path / "out")) == {"alone1": ["lost"]}


def test_a_search_that_is_capped_silently_is_mended_by_id(tmp_path, running):
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory"))
    export_runs(in_a_row(tmp_path / "runs", 56), endpoint=jaeger.endpoint)
    capped = running(StandIn(lambda r: relay(jaeger.url + re.sub(r"(limit|num_traces)=\d+", r"\1=5", r.target))))
    report = import_runs(from_url=capped.url, since="1h", out=tmp_path / "out")
    assert [run.status for run in report.runs] == ["complete"] * 56


def test_a_loss_under_a_minute_old_is_waited_for(tmp_path, running):
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory"))
    in_a_row(tmp_path / "runs", 2, seconds_ago=2)
    spans = exported(tmp_path / "runs")
    send(jaeger.endpoint, without_runs(spans, "r0"))
    assert not_whole(import_runs(from_url=jaeger.url, since="1h", wait=0, out=tmp_path / "now")) == {"r0": ["lost"]}

    def arrives_once_it_was_missed(request):
        answer = relay(jaeger.url + request.target)
        if trace_id_of("r0") in request.path:
            send(jaeger.endpoint, without_runs(spans, "r1"))
        return answer

    assert import_runs(from_url=running(StandIn(arrives_once_it_was_missed)).url, since="1h", out=tmp_path / "out").ok


def test_since_finds_a_run_that_has_just_grown_and_one_from_a_fast_clock(tmp_path, running):
    jaeger, now_ms = running(Jaeger(tmp_path / "jaeger")), int(time.time() * 1000)
    day_old = now_ms - 86_400_000
    undated = make_run(tmp_path, "undated-row", time_ms=day_old, rows=[{"event": "a", "at_unix_ms": day_old}, END])
    fast = make_run(tmp_path, "fast", time_ms=now_ms + 7_200_000, rows=[END | {"at_unix_ms": now_ms + 7_200_000}])
    in_the_far_west = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - 8 * 3600))
    items = [{"trace_id": "no-zone"}, {"trace_id": "no-zone", "item_id": "1", "kind": "x", "time": in_the_far_west}]
    (no_zone := tmp_path / "items.jsonl").write_text("".join(compact(item) + "\n" for item in items))
    for path in undated, fast, no_zone:  # one by one, so that none is found by way of another
        export_runs(path, endpoint=jaeger.endpoint)
    export_runs(make_run(tmp_path, "stateful", time_ms=day_old), endpoint=jaeger.endpoint, new=True)
    report = import_runs(from_url=jaeger.url, since="1h", out=tmp_path / "out")
    assert (report.ok, [run.run_id for run in report.runs]) == (True, ["fast", "no-zone", "stateful", "undated-row"])


@pytest.fixture(scope="module")
def two_thousand(tmp_path_factory):
    """Copies of one real run, which the gate lets through."""
    project = Project(tmp_path_factory.mktemp("fleet"))
    original = project.run(HARMLESS, END)
    for number in range(2000):
        written(copy_as(original, project.folder / f"copies/r{number:04}"), 2400 - number)
    return project


def test_2000_runs_through_a_collector_that_samples_nine_traces_in_ten(tmp_path, running, two_thousand):
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory"))
    policy = {"name": "p", "type": "probabilistic", "probabilistic": {"sampling_percentage": 90}}
    sampling = {"tail_sampling": {"decision_wait": "100ms", "policies": [policy]}}
    # The sampler hands on each trace alone, which would overflow the usual queue of 1,000.
    exporters = {"otlp_http": {"endpoint": jaeger.endpoint, "sending_queue": {"queue_size": 20_000}}}
    collector = running(Collector(tmp_path, processors=sampling, exporters=exporters))
    export_runs(two_thousand.folder / "copies", endpoint=collector.endpoint)

    def is_absent(number):
        return relay(f"{jaeger.url}/api/v3/traces/{trace_id_of(f'r{number:04}')}")[0] == 404

    # Stopping it any sooner would drop what it has not yet decided on or forwarded.
    eventually(lambda: sum(map(is_absent, range(2000))) < 260, 120)
    collector.stop()
    judged = two_thousand.gate("--from", jaeger.url, "--since=1h", "--wait=0s", code=3)
    absent = set(filter(is_absent, range(2000)))
    named = {int(run_id[1:]) for run_id, verdict in judged.items() if verdict == "unproven lost"}
    edges_of_gaps = {n for n in absent if {max(n - 1, 0), min(n + 1, 1999)} - absent}
    assert len(absent) > 100
    assert edges_of_gaps <= named <= absent


@pytest.mark.parametrize("config", ["jaeger.yaml", "durable-queue.yaml", "tail-sampling.yaml", "prometheus.yaml"])
def test_the_same_through_a_shipped_config_is_green(tmp_path, running, two_thousand, config):
    jaeger = running(Jaeger(tmp_path / "jaeger", "memory"))
    env = {"JAEGER_OTLP": jaeger.grpc, "DECISION_WAIT": "100ms", "METRICS": f"127.0.0.1:{free_port()}"}
    export_runs(two_thousand.folder / "copies", endpoint=running(Collector(tmp_path, config, env)).endpoint)
    assert len(two_thousand.gate("--from", jaeger.url, "--since=1h", "--wait", code=0)) == 2000


def test_the_same_through_the_config_for_zipkin_is_green(tmp_path, running, two_thousand):
    zipkin = running(Zipkin(tmp_path / "zipkin"))
    collector = running(Collector(tmp_path, "zipkin.yaml", {"ZIPKIN_SPANS": f"{zipkin.url}/api/v2/spans"}))
    export_runs(two_thousand.folder / "copies", endpoint=collector.endpoint)
    collector.stop()
    assert len(two_thousand.gate("--from", zipkin.url, "--since=1h", "--wait", code=0)) == 2000


def test_the_same_through_the_config_for_tempo_is_green(tmp_path, running, two_thousand):
    tempo = running(Tempo())
    collector = running(Collector(tmp_path, "tempo.yaml", {"TEMPO_OTLP": tempo.endpoint}))
    export_runs(two_thousand.folder / "copies", endpoint=collector.endpoint)
    collector.stop()
    assert len(two_thousand.gate("--from", tempo.url, "--since=1h", "--wait", code=0)) == 2000


def test_the_same_through_the_archive_is_green(tmp_path, running, two_thousand):
    (archive := tmp_path / "archive").mkdir()
    collector = running(Collector(tmp_path, "file-archive.yaml", {"ARCHIVE_DIR": str(archive)}))
    export_runs(two_thousand.folder / "copies", endpoint=collector.endpoint)
    collector.stop()
    assert len(two_thousand.gate(archive, code=0)) == 2000


def test_a_share_of_the_fleet_campaign():
    outcomes = fleet_campaign.run_fleets(range(40))
    assert outcomes.total() == 2000
    assert outcomes["not green"] > outcomes["no fault, and the originals' result"] > 100
