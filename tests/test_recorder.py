"""The Recorder."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBasedTraceIdRatio

from skillspec_otel import InputError, Recorder, current_run, export_runs, import_runs
from skillspec_otel.runs import skillspec
from skillspec_otel.wire.identity import trace_id_of
from tests.support.command import cli, python
from tests.support.hosts import Host, lines
from tests.support.peers import ROOT, peer
from tests.support.runs import aligner_status, contents
from tests.support.servers import free_port


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def spec(tmp_path):
    peer("skillspec")
    return shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", tmp_path)


def sending_to(jaeger, **batching):
    return BatchSpanProcessor(OTLPSpanExporter(f"{jaeger.endpoint}/v1/traces"), **batching)


def harness(host, spec, run_id="run-1", *, last_event="evidence_attached"):
    """One run inside a host's span, with every kind of call."""
    recorder = host.recorder(trace_dir=host.folder / "local", harness_version="9")

    @recorder.step("tool.call", "spec-search")
    def search(query):
        host.tracer.start_span("GET").end()
        return query

    with host.tracer.start_as_current_span("request"), recorder.run(run_id, task="review-42") as run:
        decision = run.decide(spec, "-- review this")
        with run.phase("gather"):
            run.record("requirement_satisfied", requirement="list_changes")
        with run.turn("turn-3"):
            with run.step("model.invoke", "model-x") as step:
                run.observe("prompt.apply", "review-prompt")
                step.update(version="2026-09", data={"stop": "end"})
            assert search("private") == "private"
            run.evaluate("search_efficiency/v2", 0.3, target=1, weight=2)
        run.record(last_event)
        run.record("route_fulfilled", id=decision.route)
    assert recorder.flush()
    return run, decision


@pytest.mark.parametrize(("last_event", "verdict"), [("evidence_attached", "pass"), ("native_search", "fail")])
def test_a_harness_comes_back_through_jaeger_with_its_verdict(tmp_path, host, jaeger, spec, last_event, verdict):
    host.provider.add_span_processor(sending_to(jaeger))
    run, _ = harness(host, spec, f"run-{verdict}", last_event=last_event)
    (back,) = import_runs(from_url=jaeger.url, run=run.id, out=tmp_path / "out").runs
    assert contents(back.path) == contents(run.path)
    assert aligner_status(spec, back.path) == verdict


def test_another_process_can_score_it_later(tmp_path, host, jaeger, spec):
    host.provider.add_span_processor(sending_to(jaeger))
    harness(host, spec, "scored")
    python("Recorder().evaluate('scored', 'user_rating/v1', 1, target=1)", OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.endpoint)
    (back,) = import_runs(from_url=jaeger.url, run="scored", out=tmp_path / "out").runs
    assert lines(back, "rsi.late.jsonl")[0]["harness_rsi.evaluation"]["name"] == "user_rating/v1"


def test_the_decision_that_the_harness_gets(host, spec):
    _, decision = harness(host, spec)
    assert decision.route == "read_repository"
    assert decision.forbid == ("native_search_as_answer",)
    assert decision.phases[0].requires == ("list_changes",)


def test_the_items_that_it_records(host, spec):
    header, prompt, model, tool, score = lines(harness(host, spec)[0])
    assert header == {
        "trace_id": "run-1",
        "schema_version": "2",
        "scope_boundary": "harness/v3",
        "task_id": "review-42",
        "harness_version": "9",
    }
    assert (prompt["parent_id"], prompt["subject"]["version"]) == (model["item_id"], "1.10")
    assert (model["parent_id"], model["subject"]["version"], model["harness_rsi.scope"]) == ("turn-3", "2026-09", "out")
    assert tool["subject"]["version"].startswith("sha256:")
    assert "harness_rsi.scope" not in score
    assert "private" not in str(tool)


def test_its_spans_nest_with_the_hosts(host, spec):
    harness(host, spec)
    names = {span.context.span_id: span.name for span in host.spans()}
    parents = {span.name: span.parent and names[span.parent.span_id] for span in host.spans()}
    expected = {"skillspec.run": "request", "turn-3": "skillspec.run", "GET": "tool.call", "skillspec.pointer": None}
    assert parents.items() >= expected.items()


def test_200_concurrent_runs_in_threads_and_in_asyncio_come_back_unmixed(host):
    recorder = host.recorder()

    @recorder.step("tool.call", "sync")
    def work():
        current_run().record("row", owner=current_run().id)

    @recorder.step("tool.call", "async")
    async def work_async():
        await asyncio.sleep(0)
        await asyncio.to_thread(work)

    def in_thread(number):
        with recorder.run(f"thread-{number}"):
            for _ in range(3):
                work()

    async def in_task(number):
        async with recorder.run(f"task-{number}"):
            await asyncio.gather(work_async(), work_async(), work_async())

    async def all_tasks():
        await asyncio.gather(*map(in_task, range(200)))

    with ThreadPoolExecutor(200) as threads:
        list(threads.map(in_thread, range(200)))
    asyncio.run(all_tasks())
    runs = host.back()
    assert [run.status for run in runs] == ["complete"] * 400
    for run in runs:
        assert [row["owner"] for row in lines(run, "execution.jsonl")] == [run.run_id] * 3
        assert len({item.get("parent_id") for item in lines(run)[1:]}) == (4 if "task" in run.run_id else 1)


def test_many_threads_in_one_run(host):
    with host.recorder(trace_dir=host.folder).run("shared") as run, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: (run.record("row", n=n), run.observe("tool.call", "t")), range(1000)))
    assert contents(host.back()[0].path) == contents(run.path)


def test_export_fills_what_an_overflowing_queue_lost(tmp_path, jaeger):
    provider = TracerProvider()
    provider.add_span_processor(sending_to(jaeger, max_queue_size=64, max_export_batch_size=64))
    with Recorder(tracer_provider=provider, trace_dir=tmp_path, strict=True).run("flood") as run:
        for number in range(20_000):
            run.observe("tool.call", "t", data=number)
    provider.shutdown()
    assert import_runs(from_url=jaeger.url, run="flood", out=tmp_path / "out").runs[0].status in ("incomplete", "open")
    export_runs(run.path, endpoint=jaeger.endpoint)
    assert import_runs(from_url=jaeger.url, run="flood", out=tmp_path / "out").ok
    assert contents(tmp_path / "out" / "flood") == contents(run.path)


@pytest.mark.parametrize("sampler", [ParentBasedTraceIdRatio(0.1), ALWAYS_OFF])
def test_every_run_of_a_sampling_host_comes_back(tmp_path, jaeger, sampler):
    host, run_ids = Host(tmp_path, sampler=sampler), [f"sampled-{id(sampler)}-{n}" for n in range(100)]
    host.provider.add_span_processor(sending_to(jaeger))
    recorder = host.recorder()
    for run_id in run_ids:
        with host.tracer.start_as_current_span("request"), recorder.run(run_id) as run:
            run.observe("tool.call", "t")
    host.provider.shutdown()
    assert sum(span.name == "request" for span in host.spans()) < 40
    assert [run.status for run in import_runs(from_url=jaeger.url, run=run_ids, out=tmp_path / "out").runs] == [
        "complete"
    ] * 100


def test_after_kill_9_the_run_is_open_and_export_makes_it_whole(tmp_path, jaeger):
    program = """
        recorder = Recorder(trace_dir=sys.argv[1], mask="internal-[0-9]+")
        with recorder.run("killed") as run:
            run.record("first", message="internal-77")
            recorder.flush()
            run.record("forbid_violated")
            os.kill(os.getpid(), 9)
    """
    python(program, tmp_path, code=-9, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.endpoint)
    assert import_runs(from_url=jaeger.url, run="killed", out=tmp_path / "out").runs[0].status == "open"
    export_runs(tmp_path / "killed", endpoint=jaeger.endpoint)
    (back,) = import_runs(from_url=jaeger.url, run="killed", out=tmp_path / "out").runs
    assert [row.get("message", row["event"]) for row in lines(back, "execution.jsonl")] == [
        "[MASKED]",
        "forbid_violated",
    ]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_its_own_provider_is_not_global_and_keeps_a_burst(tmp_path, jaeger, protocol):
    program = """
        from opentelemetry import trace
        with Recorder().run(sys.argv[1]) as run:
            for _ in range(5000):
                run.observe("tool.call", "t", data="x" * 2000)
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    """
    endpoint = f"http://{jaeger.grpc}" if protocol == "grpc" else jaeger.endpoint
    environ = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "9",
    }
    python(program, run_id := f"own-{protocol[:4]}", **environ)
    assert import_runs(from_url=jaeger.url, run=run_id, service="skillspec", out=tmp_path).ok


@pytest.fixture
def _forking_among_threads(monkeypatch):
    """Python warns any program that does so, and the Recorder's own provider has a thread."""
    monkeypatch.setenv("PYTHONWARNINGS", "error,ignore:This process (pid=:DeprecationWarning")


@pytest.mark.usefixtures("_forking_among_threads")
def test_forked_workers(tmp_path, jaeger):
    program = """
        import multiprocessing
        recorder = Recorder(strict=True)

        def own_run(number):
            with recorder.run(f"worker-{number}") as run:
                run.record("row")

        def parents_run(_):
            current_run().record("forbid_violated")

        own_run("parent")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(own_run, range(4))
        with recorder.run("forking"), multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(parents_run, [0])
    """
    python(program, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.endpoint, OTEL_SERVICE_NAME="forks")
    runs = import_runs(from_url=jaeger.url, since="1h", service="forks", out=tmp_path).runs
    assert [run.status for run in runs] == ["masked"] + ["complete"] * 6
    assert runs[0].withheld == ["unrecorded_evidence"]
    assert lines(runs[1], "execution.jsonl")[0]["event"] == "forbid_violated"


@pytest.mark.parametrize("is_after_the_end", [False, True])
@pytest.mark.parametrize(
    "in_child",
    [
        "run.record('native_search')",
        "run.decision('input_received', input='x')",
        "run.record('note', value=circle)",
        "run.phase('gather').__enter__()",
    ],
)
@pytest.mark.usefixtures("_forking_among_threads")
def test_evidence_from_a_forked_process_leaves_the_directory_unproven_too(tmp_path, in_child, is_after_the_end):
    program = f"""
        circle = []
        circle.append(circle)

        def fork():
            if not (child := os.fork()):
                {in_child}
                os._exit(0)
            os.waitpid(child, 0)

        with Recorder(trace_dir=sys.argv[1]).run("run") as run:
            if not {is_after_the_end}:
                fork()
            run.observe("tool.call", "t", data=circle)  # the parent's own mark must not wipe out the child's
        if {is_after_the_end}:
            fork()
    """
    python(program, tmp_path / "runs", OTEL_TRACES_EXPORTER="none")
    (sent,) = export_runs(tmp_path / "runs/run", to=tmp_path / "spans").runs
    assert (sent.withheld, sent.masked) == (["unrecorded_evidence"], ["unrecorded_item"])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_parents_seal_says_so_though_no_span_of_the_child_arrives(host, spec):
    with host.recorder(trace_dir=host.folder / "runs").run("run") as run:
        run.decide(spec, "review this")
        if not (child := os.fork()):
            run.record("native_search")  # into its own copy of the host's memory
            os._exit(0)
        os.waitpid(child, 0)
        run.record("route_fulfilled", id="read_repository")
    for source in run.path, host.saved():
        (judged,) = cli("align", source, "--spec", spec, "--allow-unproven", "--json", code=3).json["runs"]
        assert (judged["verdict"], judged["reason"]) == ("unproven", "masked")


@pytest.mark.usefixtures("_forking_among_threads")
def test_a_forked_child_can_fork_again():
    program = """
        import signal
        # First, so that a child that hangs in a later hook is ended.
        os.register_at_fork(after_in_child=lambda: signal.alarm(20))
        with Recorder().run():
            if not os.fork():
                os._exit(os.waitstatus_to_exitcode(os.wait()[1]) % 256 if os.fork() else 0)
            assert os.wait()[1] == 0
    """
    assert python(program, OTEL_TRACES_EXPORTER="none").returncode == 0


@pytest.mark.usefixtures("_forking_among_threads")
def test_a_forked_child_that_only_exits_leaves_the_run_alone(tmp_path):
    program = """
        with Recorder(trace_dir=sys.argv[1]).run("run") as run, run.phase("gather"), run.step("tool.call", "t"):
            if not os.fork():
                sys.exit(0)
            os.wait()
    """
    python(program, tmp_path / "runs", OTEL_TRACES_EXPORTER="none")
    (sent,) = export_runs(tmp_path / "runs", to=tmp_path / "spans").runs
    assert (sent.status, sent.records) == ("complete", {"ledger": 2, "rsi": 2})


def test_a_dead_backend_is_said_and_does_not_stop_exit():
    program = """
        recorder = Recorder()
        with recorder.run() as run:
            for _ in range(20_000):
                run.observe("tool.call", "t")
        assert not recorder.flush()
    """
    # Were exit to wait for each of 40 requests, the helper's time limit would end this.
    done = python(program, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert "the backend is not taking spans" in done.stderr


def test_a_hosts_span_limits_show_as_incomplete(tmp_path):
    host = Host(tmp_path, span_limits=SpanLimits(max_event_attributes=2))
    with host.recorder().run() as run:
        run.record("row", message="m")
    assert "COUNT_LIMIT" in host.back()[0].problems[-1]


def test_recording_never_raises_and_a_lost_row_leaves_the_run_unproven(host, caplog):
    circle = []
    circle.append(circle)
    (host.folder / "a file").touch()
    recorder = host.recorder(strict=False, trace_dir=host.folder / "a file")
    with recorder.run("../x") as run:
        run.record("odd", value=object(), keys={None: "\ud800"}, ratio=float("nan"))
        run.record("forbid_violated", value=circle)
        run.evaluate("a/v1", "high", target=1)
        run.decision("no_such_kind")
        with run.step("tool.call", "t", data=circle):
            pass
    recorder.evaluate("run", "a/v1", None, target=1)
    assert len(run.problems) >= 5
    assert "recording failed" in caplog.text
    (back,) = host.back()
    assert (back.status, back.withheld, back.records["ledger"]) == ("masked", ["unrecorded_evidence"], 1)


def test_strict_raises_instead(host):
    with pytest.raises(InputError, match="finite"), host.recorder().run() as run:
        run.evaluate("a/v1", float("inf"), target=1)


def test_the_harnesss_own_exception_passes_through(host):
    circle = []
    circle.append(circle)
    with (
        pytest.raises(KeyError, match="private"),
        host.recorder().run("run") as run,
        run.phase("p"),
        run.step("tool.call", "good"),
        run.step("tool.call", "unrecordable", data=circle),
    ):
        raise KeyError("private")
    assert current_run() is None
    assert not trace.get_current_span().get_span_context().is_valid
    (back,) = host.back()
    assert lines(back)[-1]["error_type"] == "KeyError"
    assert lines(back, "execution.jsonl")[-1]["event"] == "phase_blocked"
    assert b"private" not in host.saved().read_bytes()


def test_nothing_secret_leaves_and_the_directory_keeps_the_original(host, spec):
    key = "sk-" + "Ab1" * 12
    with host.recorder(trace_dir=host.folder).run(f"run-{key}", task=key) as run, run.turn(key), run.phase(key):
        run.decide(spec, f"review with {key}")
        with run.step(key, key, key, name=key, data={"password": "hunter2"}):
            run.evaluate(key, 1, target=1)
    assert not any(secret.encode() in host.saved().read_bytes() for secret in (key, "hunter2"))
    assert b"hunter2" in contents(run.path)["rsi.jsonl"]
    export_runs(run.path, to=host.folder / "again")
    assert [r.status for r in import_runs([host.saved(), host.folder / "again"], out=host.folder / "out").runs] == [
        "masked"
    ]


def test_a_further_decision_starts_a_linked_run(host, spec):
    async def harness():
        async with host.recorder().run("run") as run:
            await run.decide_async(spec, "review this")
            run.record("route_fulfilled", id="read_repository")
            second = await run.decide_async(spec, "any news?")
            run.record("route_fulfilled", id=second.route)
            with pytest.raises(InputError, match="skillspec stopped"):
                run.decide(host.folder / "no-such-spec.yml", "review")
        return second

    assert asyncio.run(harness()).run_id == "run.2"
    assert [(run.run_id, aligner_status(spec, run.path)) for run in host.back()] == [("run", "pass"), ("run.2", "pass")]


def test_a_harness_that_evaluates_the_spec_itself(host, spec):
    with open(spec, "a") as file:
        file.write("  record: [input_received, outcome_recorded]\n")
    selection = skillspec.decide(spec, "hello")[0]["route_selection"]
    with host.recorder().run("run", spec=spec) as run:
        run.decision("input_received", input="hello")
        run.decision("rule_evaluated", rule_id="reviews_read_the_code", matched=False)
        run.decision("outcome_recorded", route="read_repository", route_selection=selection, matched_rules=[])
        run.record("route_fulfilled", id="read_repository")
    (back,) = host.back()
    assert (back.records["decision"], aligner_status(spec, back.path)) == (2, "pass")


def test_a_spec_that_requires_a_trace_needs_a_decision(host, spec):
    with pytest.raises(InputError, match="required, but no decision"), host.recorder().run(spec=spec):
        pass


def test_a_spec_that_requires_a_trace_needs_it_to_go_somewhere(spec, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    with Recorder().run() as run:
        assert run.decide(spec, "review").route == "read_repository"
    assert "tracing is off" in run.problems[0]


def test_a_directory_that_could_not_be_written_is_left_partial(host, monkeypatch):
    with host.recorder(strict=False, trace_dir=host.folder).run("run") as run:
        run.record("first")
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", lambda *_: 0)
            run.record("forbid_violated")
    assert host.back()[0].records["ledger"] == 2
    assert "partial run" in cli("export", run.path, "--to=-", code=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id: a\ncomponents:\n  - {kind: tool.call, scope: inside}", "line 3: scope is 'inside'"),
        ("id: a\ncomponents:\n  - kind: tool.call\n    scpoe: in", "line 4: 'scpoe' is not a key"),
        ("id: a\ncomponents:\n  - {kind: tool.call}", "line 3: scope is missing"),
        ("id: a\ncomponents:\n  - {kind: evaluation, scope: in}", "line 3: an item of kind evaluation takes no label"),
        ("id: a\ncomponents:\n  - {kind: a, scope: in, version: {file: gone.py}}", "line 3: cannot read gone.py"),
        ("id: a\ncomponents:\n  - {kind: a, subject: *, scope: in}", "line 3: it is not valid YAML"),
        ("id: a\nid: b\ncomponents: []", "line 2: id is given twice"),
        ("components: []", "line 1: id is missing"),
    ],
)
def test_a_bad_boundary_is_refused_by_line(tmp_path, text, words):
    (tmp_path / "boundary.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        Recorder(tmp_path / "boundary.yaml")


def test_a_decorated_generator_is_timed_and_is_nobodys_parent(host):
    recorder = host.recorder()

    @recorder.step("model.invoke", "sync")
    def stream():
        yield from "ab"

    @recorder.step("model.invoke", "async")
    async def stream_async():
        yield "c"

    async def harness():
        with recorder.run() as run:
            for word in [*stream(), *[word async for word in stream_async()]]:
                run.observe("word", word)
            for word in stream():
                run.observe("word", word)
                break

    asyncio.run(harness())
    items = lines(host.back()[0])[1:]
    assert [item["subject"]["id"] for item in items] == ["sync", "async", "a", "b", "c", "a", "sync"]
    assert not any("parent_id" in item or "error_type" in item for item in items)


def test_a_provider_that_is_not_the_sdks_own(host):
    class Wrapped:
        def get_tracer(self, *_):
            return SimpleNamespace(start_span=host.provider.get_tracer("wrapped").start_span)

    with Recorder(tracer_provider=Wrapped(), strict=True).run("run") as run:
        run.record("row")
    assert [(run.status, run.trace_id) for run in host.back()] == [("complete", trace_id_of("run"))]
