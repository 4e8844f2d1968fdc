"""A run comes back byte for byte."""

import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from skillspec_otel import export_runs, import_runs
from tests.support.command import cli
from tests.support.peers import peer, shared
from tests.support.runs import aligner_status, append_rows, compact, contents, corpus_runs, make_run
from tests.support.spans import assert_corpus_is_in, attributes, exported, imported
from tests.support.stand_ins import StandIn


def test_the_corpus_comes_back_through_a_pipe(tmp_path):
    spans = cli("export", shared("corpus"), "--to", "-").stdout
    assert cli("import", "-", "--out", tmp_path, "--json", input=spans).statuses == ["complete"] * 57
    assert_corpus_is_in(tmp_path)


def test_the_corpus_comes_back_through_jaeger_with_its_verdicts(tmp_path, jaeger, corpus_specs):
    cli("export", shared("corpus"), "--endpoint", jaeger.endpoint)
    cli("import", "--from", jaeger.url, *(f"--run={run.name}" for run in corpus_runs()), "--wait", "--out", tmp_path)
    assert_corpus_is_in(tmp_path)
    for run_id, known in json.loads(shared("corpus/verdicts.json").read_text()).items():
        assert aligner_status(corpus_specs / known["spec"] / "skill.spec.yml", tmp_path / run_id) == known["status"]


@pytest.mark.parametrize("options", [{"profile": "attributes"}, {"restamp": True}])
def test_other_profiles_need_no_flag_on_import(tmp_path, options):
    export_runs(shared("corpus"), to=tmp_path / "spans", **options)
    import_runs(tmp_path / "spans", out=tmp_path / "out")
    assert_corpus_is_in(tmp_path / "out")


# Keys that we know, with values of any type, find more faults than random keys do.
KNOWN = "event phase run_id schema seq evidence kind ref at_unix_ms ts message ready reduction_percent route data"
KEYS = st.sampled_from([*KNOWN.split(), "forbid", "route_selection", "skill_id", "id", "*", ""]) | st.text(max_size=8)
TEXT = st.text(st.characters(codec=None), max_size=12) | st.text(max_size=3).map(lambda text: text * 900)
SCALARS = st.none() | st.booleans() | st.integers() | st.integers(-(10**40), 10**40) | st.floats() | TEXT
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=8
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=6)
STYLES = st.fixed_dictionaries(
    {
        "separators": st.sampled_from([(",", ":"), (", ", ": "), (" ,\t", " :")]),
        "ensure_ascii": st.booleans(),
        "sort_keys": st.booleans(),
    }
)


def spelled(value, **style):
    return json.dumps(value, **style).encode(errors="backslashreplace")


@st.composite
def ledgers(draw):
    rows = [spelled(row, **draw(STYLES)) for row in draw(st.lists(OBJECTS, max_size=6))]
    rows += rows[:1] * draw(st.sampled_from([0, 1, 200]))
    ends = [draw(st.sampled_from([b"\n", b"\r\n", b"\n\n", b" \n\t"])) for _ in rows[:8]] + [b"\n"] * len(rows)
    text = b"".join(row + end for row, end in zip(rows, ends, strict=False))
    return draw(st.sampled_from([b"", b"\n", b"\xef\xbb\xbf"])) + (text.rstrip() if draw(st.booleans()) else text)


@st.composite
def event_files(draw):
    files = {}
    for seq, data in enumerate([*draw(st.lists(OBJECTS, max_size=3)), {}], 1):
        kind = "rule_matched" if data else "outcome_recorded"
        event = draw(OBJECTS) | {"run_id": "run-1", "seq": seq, "event": kind, "event_name": kind, "data": data}
        style = draw(STYLES | st.just({"indent": 2, "ensure_ascii": False}))
        name = f"{seq:06}.{draw(st.sampled_from([kind, 'other name']))}.json"
        files[name] = spelled(event, **style) + draw(st.sampled_from([b"", b"\n", b"\r\n"]))
    return files


OUTCOME = {"000001.outcome_recorded.json": b'{"run_id":"run-1","seq":1,"event":"outcome_recorded"}'}


@settings(max_examples=150)
@given(event_files(), ledgers(), st.sampled_from(["events", "attributes"]))
@example(OUTCOME, compact({"event": "e", "message": "é€😀\n" * 400_000}).encode(), "events")
@example(OUTCOME, b'{"event":"e","n":' + b"9" * 5000 + b',"f":[1e999,-0.0,-0,1E2,1.10]}\n', "events")
@example(OUTCOME, b'{"deep":' + b"[" * 500 + b"]" * 500 + b"}\n", "events")
@example(OUTCOME, b'{"event":"a","event":"b"}\n"text"\n7\n[1,2]\nnull\n', "events")
@example(OUTCOME, b'[\n  {\n    "event": "a"\n  },\n  {"event": "a"}, 3\n]\n', "events")
@example(OUTCOME, b'{"schema":"\\ud800"}', "events")
@example(OUTCOME, b"[]", "events")
@example(OUTCOME, b"", "events")
def test_generated_runs_come_back(files, ledger, profile):
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run-1")
        (run / "events").mkdir(parents=True)
        for name, content in files.items():
            (run / "events" / name).write_bytes(content)
        (run / "execution.jsonl").write_bytes(ledger)
        (back,) = imported(exported(run, profile=profile), Path(scratch, "out")).runs
        assume(not back.masked_by)  # Hypothesis also draws words from our source, such as "Secret"
        assert back.status == "complete"
        assert contents(back.path, derived=False) == contents(run, derived=False)


def awkward_run(parent, run_id):
    rows = [
        {"event": "a|{b", "message": "\0\x1b  é", "workspace": "", "status": " padded ", "exit_code": -(2**63)},
        {"event": "", "reduction_percent": -0.0, "total_tokens": 2**63, "at_unix_ms": 10**15, "error": None},
        {"event": "stats_collected", "reduction_percent": 1.0, "ts": "2026-10-01T10:23:00.042Z", "ready": False},
        {"event": "x" * 70_000, "message": "y" * 300_000},
        {"event": "twice"},
        {"event": "twice"},
    ]
    run = make_run(parent, run_id, task="<b>&é " * 2000, rows=rows)
    with open(run / "execution.jsonl", "a") as ledger:
        ledger.write('{"event":"nan","reduction_percent":NaN}\r\n')
    event = run / "events" / "000003.forbid_added.json"
    event.write_text(event.read_text().replace('[\n      "native_search_as_answer"\n    ]', "[]"))
    return run


@pytest.mark.parametrize("profile", ["events", "attributes"])
@pytest.mark.parametrize("backend", ["jaeger", "zipkin"])
def test_what_backends_choke_on_comes_back(tmp_path, request, backend, profile):
    server, run = request.getfixturevalue(backend), awkward_run(tmp_path, f"awkward-{profile}")
    export_runs(run, endpoint=server.endpoint, profile=profile)
    (back,) = import_runs(from_url=server.url, run=run.name, wait=30, out=tmp_path / "out").runs
    assert (back.status, back.problems) == ("complete", [])
    assert contents(back.path, derived=False) == contents(run, derived=False)


def test_nothing_sent_is_over_a_limit(tmp_path, running):
    run = awkward_run(tmp_path, "large")
    rng = random.Random(1)
    names = ["message", "command", "tool", "workspace", "status", "executor", "id", "lease_id", "response_id"]
    append_rows(run, *(dict.fromkeys(rng.sample(names, 7), "é" * 1000) for _ in range(600)))
    append_rows(run, *[{"event": "small"}] * 5000, {"message": "z" * 5_000_000})
    server = running(StandIn())
    export_runs(run, endpoint=server.endpoint)
    assert max(len(request.body) for request in server.requests) <= 3 * 2**20
    for request in server.requests:
        for span in TracesData.FromString(request.body).resource_spans[0].scope_spans[0].spans:
            assert span.ByteSize() <= 256 * 2**10
            assert len(span.events) <= 128
            assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano < 4.2e18
            for holder in span, *span.events:
                assert len(holder.attributes) <= 128
                assert len(holder.name.encode()) <= 256
                assert all(len(pair.value.string_value.encode()) <= 2048 for pair in holder.attributes)


def test_thousands_of_events_come_back(tmp_path):
    run = make_run(tmp_path)
    last = json.loads((run / "events" / "000004.outcome_recorded.json").read_text())
    for seq in range(5, 3000):
        (run / "events" / f"{seq:06}.outcome_recorded.json").write_text(json.dumps(last | {"seq": seq}, indent=2))
    (back,) = imported(exported(run), tmp_path / "out").runs
    assert contents(back.path, derived=False) == contents(run, derived=False)


def test_derived_files_are_what_skillspec_itself_writes(tmp_path):
    run = make_run(tmp_path)
    event = run / "events" / "000002.rule_evaluated.json"
    odd = '"z": [1.50, 1e3, 1e16, 1.5e-7, 0.00001, -0, 18446744073709551615, 18446744073709551616], '
    odd += '"é": "\\u00e9\\/\\u001f", '
    text = event.read_text().replace('"matched"', odd + '"matched"').replace('"seq"', '"unknown": 1, "seq"')
    event.write_text(text.replace('"sha256:' + "ab" * 32 + '"', "null"))
    (back,) = imported(exported(run), tmp_path / "out").runs
    subprocess.run([peer("skillspec"), "trace", "compact", run], check=True, capture_output=True)
    assert contents(back.path) == contents(run)


def test_spans_read_as_the_design_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'a' * 32}-{'b' * 16}-01")
    run = make_run(tmp_path)
    append_rows(run, {"event": "requirement_failed", "phase": "check", "requirement": "tests"})
    spans = {span["name"]: span for span in exported(run)}
    root, execution = spans["skillspec.run"], spans["skillspec.execution"]
    assert {name: span.get("parentSpanId") for name, span in spans.items()} == {
        "skillspec.run": None,
        **dict.fromkeys(["skillspec.decision", "skillspec.execution", "skillspec.seal"], root["spanId"]),
        **dict.fromkeys(["skillspec.phase gather", "skillspec.phase check"], execution["spanId"]),
    }
    assert attributes(root).items() >= {"skillspec.skill.id": "test.skill", "skillspec.route": "read"}.items()
    assert root["links"] == [{"traceId": "a" * 32, "spanId": "b" * 16}]
    assert [name for name, span in spans.items() if "status" in span] == [
        "skillspec.run",
        "skillspec.execution",
        "skillspec.phase check",
    ]
    assert attributes(execution)["gen_ai.usage.input_tokens"] == "120"
    evaluated = spans["skillspec.decision"]["events"][1]
    assert evaluated["name"] == "rule_evaluated"
    assert attributes(evaluated).items() >= {"skillspec.seq": "2", "skillspec.rule.id": "r1"}.items()
    assert "skillspec.skill.id" not in attributes(evaluated)
    assert "skillspec.raw" not in json.dumps(spans)


def test_exporting_twice_or_with_workers_gives_the_same_spans(tmp_path):
    for number in range(220):
        make_run(tmp_path / "runs", f"run-{number}")
    cli("export", tmp_path / "runs", "--to", tmp_path / "one", "--jobs", 1)
    cli("export", shutil.copytree(tmp_path / "runs", tmp_path / "copy"), "--to", tmp_path / "two", "--jobs", 2)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


@pytest.mark.parametrize("profile", ["events", "attributes"])
@pytest.mark.parametrize("text", ['{"a": 1.0}', "[1 , 2]", ' "quoted"', "^", "^[", "[" + "1," * 3000 + "1]"])
def test_no_string_on_a_span_is_json_that_a_backend_could_respell(tmp_path, profile, text):
    run = make_run(tmp_path, task=text, rows=[{"event": "a", "message": text, "other": {"text": text}}])
    spans = exported(run, profile=profile)
    strings = [value for span in spans for value in attributes(span).values() if isinstance(value, str)]
    assert [value for value in strings if value.lstrip().startswith(("{", "[", '"'))] == []
    (back,) = imported(spans, tmp_path / "out").runs
    assert contents(back.path, derived=False) == contents(run, derived=False)
