"""The mapping's edges, on spans that are written by hand; and the coding agents' own traces, as they were captured."""

import json
from collections import Counter

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.trace import Link, StatusCode, set_span_in_context

from skillspec_otel import import_runs
from tests.support.command import cli
from tests.support.hosts import Host, lines
from tests.support.peers import shared

OPERATION = "gen_ai.operation.name"
AGENT = {OPERATION: "invoke_agent"}
CHAT = {OPERATION: "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 9}
SCORE = {"gen_ai.evaluation.name": "helpful/v1", "gen_ai.evaluation.score.value": 4}


def tool(name, arguments=None):
    return {OPERATION: "execute_tool", "gen_ai.tool.name": name} | (
        {"gen_ai.tool.call.arguments": arguments} if arguments else {}
    )


@pytest.fixture(params=["live", "stored"])
def host(request, tmp_path):
    host = Host(tmp_path)
    host.opened = []
    if request.param == "live":
        host.provider.add_span_processor(host.recorder().span_processor(on_run=host.opened.append))
    yield host
    host.provider.shutdown()


def act(host, attributes, *children, name="span"):
    """A child is its attributes, or a tuple of those and its own children. Attributes come just before the end."""
    with host.tracer.start_as_current_span(name) as span:
        for child in children:
            act(host, *(child if isinstance(child, tuple) else [child]))
        span.set_attributes(attributes)
    return span


def runs_of(host):
    return sorted(map(lines, host.back(boundary=host.boundary)), key=lambda run: run[1]["time"])


def subjects(run):
    return [item.get("subject", {}).get("id") for item in run[1:]]


def test_each_outermost_agent_is_a_run_and_calls_with_none_are_one_more(host):
    act(host, {}, (AGENT, (AGENT, CHAT)), (AGENT, tool("a")), tool("b"), ({}, tool("c")))
    assert list(map(subjects, runs_of(host))) == [["m"], ["a"], ["b", "c"]]
    assert {run.id for run in host.opened} <= {run[0]["trace_id"] for run in runs_of(host)}


def test_layers_of_one_call_are_one_item_with_what_each_knows(host):
    act(
        host,
        AGENT,
        ({OPERATION: "chat", "gen_ai.usage.cost": 0.5}, ({}, CHAT)),
        (tool("a"), tool("a"), ({}, tool("b"))),
    )
    ((_, model, outer, inner),) = runs_of(host)
    assert (model["subject"], model["input_tokens"], model["cost_usd"]) == ({"id": "m"}, 9, 0.5)
    assert (inner["subject"]["id"], inner["parent_id"]) == ("b", outer["item_id"])


def test_a_call_names_an_earlier_one_only_if_their_arguments_are_known_to_be_the_same(host):
    arguments = ['{"a":1,"b":2}', '{"a":2}', '{"b": 2, "a": 1}', None, None, *["[Scrubbed due to 'auth']"] * 2]
    act(host, AGENT, *(tool("t", each) for each in arguments), tool("u", arguments[0]))
    ((_, *calls),) = runs_of(host)
    assert [call.get("same_arguments_as") for call in calls] == [None, None, calls[0]["item_id"], *[None] * 5]


def test_a_task_on_every_span_goes_into_the_header(host):
    task = {"harness_rsi.task.id": "review-42", "session.id": "s1"}
    act(host, AGENT | task, CHAT | task, tool("a") | task)
    (run,) = runs_of(host)
    assert (run[0]["task_id"], run[0]["conversation_id"], subjects(run)) == ("review-42", "s1", ["m", "a"])


def test_scores_on_a_linked_span_reach_the_run(host):
    with host.tracer.start_as_current_span("agent", attributes=AGENT):
        judged = act(host, CHAT)
    labeled = {"gen_ai.evaluation.name": "safe/v1", "gen_ai.evaluation.score.label": "fail"}
    for score in SCORE, labeled:
        host.tracer.start_span("judge", attributes=score, links=[Link(judged.get_span_context())]).end()
    ((_, model, *scores),) = runs_of(host)
    assert [(each["parent_id"], each["harness_rsi.evaluation"]["value"]) for each in scores] == [
        (model["item_id"], 4),
        (model["item_id"], 0),
    ]


@pytest.mark.parametrize("encoding", ["json", "protobuf"])
def test_a_score_in_a_log_record_reaches_its_own_run_once(host, encoding):
    with host.tracer.start_as_current_span("batch"):
        act(host, AGENT, tool("a"))
        judged = act(host, AGENT, CHAT).get_span_context()
    logs = LogsData()
    record = (
        logs.resource_logs.add()
        .scope_logs.add()
        .log_records.add(trace_id=judged.trace_id.to_bytes(16), span_id=judged.span_id.to_bytes(8))
    )
    for key, value in SCORE.items():
        record.attributes.add(key=key, value={"string_value": str(value)})
    as_json = {
        "traceId": record.trace_id.hex(),
        "spanId": record.span_id.hex(),
        "attributes": [{"key": key, "value": {"stringValue": str(value)}} for key, value in SCORE.items()],
    }
    as_json = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [as_json]}]}]}).encode()
    (path := host.folder / "logs").write_bytes(as_json if encoding == "json" else logs.SerializeToString())
    for _ in range(2):
        runs = import_runs([host.saved(), path], out=host.folder / "out", boundary=host.boundary).runs
    shown = [cli("show", run.path).stdout for run in runs]
    assert sorted((text.count("score helpful/v1: 4"), "model.invoke" in text) for text in shown) == [
        (0, False),
        (1, True),
    ]


def test_a_child_that_outlives_its_agent_is_still_in_its_run(host):
    with host.tracer.start_as_current_span("agent", attributes=AGENT) as agent:
        act(host, tool("a"))
    host.tracer.start_span("stream", set_span_in_context(agent), attributes=CHAT).end()
    assert list(map(subjects, runs_of(host))) == [["a", "m"]]


def test_a_failure_in_an_attribute_or_a_status_gives_its_type_and_no_message(host):
    with host.tracer.start_as_current_span("agent", attributes=AGENT):
        act(host, tool("a") | {"error.type": "asyncio.TimeoutError"})
        with host.tracer.start_as_current_span("b", attributes=tool("b")) as span:
            span.set_status(StatusCode.ERROR, "KeyError: a secret")
    assert [item["error_type"] for item in runs_of(host)[0][1:]] == ["TimeoutError", "KeyError"]


VERCEL = [
    {"ai.operationId": "ai.streamText", "ai.telemetry.functionId": "helper"},
    {
        "ai.operationId": "ai.streamText.doStream",
        "ai.model.id": "m",
        "ai.usage.inputTokens": 9,
        "ai.prompt.messages": '[{"role":"system","content":"Be brief."}]',
    },
    {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "span"},
]
MLFLOW = [
    {"mlflow.spanType": '"AGENT"'},
    {
        "mlflow.spanType": '"CHAT_MODEL"',
        "mlflow.chat.tokenUsage": '{"input_tokens": 9}',
        "mlflow.spanInputs": '{"model":"m","messages":[{"role":"system","content":"Be brief."}]}',
    },
    {"mlflow.spanType": '"TOOL"'},
]


@pytest.mark.parametrize(("spans", "agent"), [(VERCEL, "helper"), (MLFLOW, "span")])
def test_vercel_and_mlflow(host, spans, agent):
    act(host, *spans)
    (run,) = runs_of(host)
    assert (subjects(run), run[1]["input_tokens"]) == (["m", f"{agent}/instructions", "span"], 9)


def test_a_step_and_a_span_of_the_same_call_are_one_item(recorded):
    recorder, tracer = recorded.recorder(), recorded.provider.get_tracer("app")
    with recorder.run() as run:
        with run.step("model.invoke", "m"):
            tracer.start_span("chat", attributes=CHAT).end()
        with tracer.start_as_current_span("tool", attributes=tool("a")):
            recorder.step("tool.call", "a")(str)()
    (captured,) = recorded.runs()
    assert (captured.subjects("model.invoke"), captured.subjects("tool.call")) == (["m"], ["a"])
    assert captured.items[0]["input_tokens"] == 9


@pytest.mark.parametrize(
    ("told_at_its_end", "calls"),
    [(tool("a"), ["a"]), (tool("b"), ["a", "b"]), ({"openinference.span.kind": "CHAIN"}, ["a"])],
    ids=["the same tool", "another tool", "no tool"],
)
def test_a_decorated_tool_in_a_span_that_tells_its_kind_late(recorded, told_at_its_end, calls):
    recorder, tracer = recorded.recorder(), recorded.provider.get_tracer("app")
    with recorder.run(), tracer.start_as_current_span("a") as span:
        recorder.step("tool.call", "a")(str)()
        span.set_attributes(told_at_its_end)
    assert recorded.runs()[0].subjects("tool.call") == calls


def test_a_step_around_several_calls_hides_none(recorded):
    recorder, tracer = recorded.recorder(), recorded.provider.get_tracer("app")
    recorded.provider.add_span_processor(recorder.span_processor())  # a second time, which changes nothing
    with recorder.run() as run, run.step("model.invoke", "retrying") as step:
        for attributes in CHAT | {"error.type": "RateLimit"}, CHAT:
            tracer.start_span("chat", attributes=attributes).end()
    first, second, outer = recorded.runs()[0].items
    assert (first["error_type"], second["parent_id"], "input_tokens" in outer) == ("RateLimit", step.id, False)


def test_a_tool_that_calls_itself_is_several_calls(host):
    act(host, AGENT, (tool("a", "2"), (tool("a", "1"), tool("a", "0"))))
    assert list(map(subjects, runs_of(host))) == [["a"] * 3]


def test_an_agent_that_fails_before_any_call_is_a_run_and_one_that_is_left_early_has_not_failed(host):
    act(host, AGENT)
    act(host, AGENT | {"error.type": "Tripwire"})
    act(host, AGENT | {"error.type": "GeneratorExit"}, CHAT)
    assert [[item.get("error_type") for item in run[1:]] for run in runs_of(host)] == [["Tripwire"], [None]]


def test_calls_that_were_recorded_from_another_trace_are_not_imported_again(tmp_path):
    host = Host(tmp_path)
    host.provider.add_span_processor((recorder := host.recorder()).span_processor())
    never_current = host.tracer.start_span("workflow")
    with recorder.run("mine"):
        host.tracer.start_span("chat", set_span_in_context(never_current), attributes=CHAT).end()
    never_current.end()
    assert [(run.run_id, run.status) for run in host.back(boundary=host.boundary)] == [("mine", "complete")]


def test_the_end_of_a_run_records_a_call_whose_parent_never_ended(recorded):
    recorder, tracer = recorded.recorder(), recorded.provider.get_tracer("app")
    with recorder.run():
        never_ends = tracer.start_span("agent")
        tracer.start_span("chat", set_span_in_context(never_ends), attributes=CHAT).end()
    assert recorded.runs()[0].subjects("model.invoke") == ["m"]


def test_what_was_not_used_is_counted_with_the_setting_that_would_use_it(tmp_path):
    host = Host(tmp_path)
    act(host, AGENT, CHAT, {}, name="agent")
    act(host, {OPERATION: "ponder"}, name="ponder m")
    said = cli("show", host.saved(), code=3).stderr
    assert "3 spans of GenAI or agent instrumentation. `import --boundary FILE`" in said
    said = cli("import", host.saved(), "--out", tmp_path / "out", "--boundary", host.boundary).stderr
    assert "1 span of agent instrumentation, of no kind that we know: ponder m. Name them under `kinds:`" in said


def test_a_span_that_is_sent_as_it_starts_and_again_is_one_item(tmp_path):
    host = Host(tmp_path)
    span = host.tracer.start_span("chat", attributes={OPERATION: "chat"})
    at_start = span.to_json()
    span.set_attributes(CHAT)
    span.end()
    (tmp_path / "spans").write_text(f"{span.to_json()}\n{at_start}\n")
    (run,) = import_runs(tmp_path / "spans", out=tmp_path / "out", boundary=host.boundary).runs
    assert subjects(lines(run)) == ["m"]


def test_a_run_that_is_named_in_two_traces_is_one_however_they_arrive(tmp_path):
    host, declared = Host(tmp_path), {"harness_rsi.trace_id": "session", "harness_rsi.scope": "in"}
    first, second = (act(host, declared, name="tool.call") for _ in range(2))
    for spans in [second], [first, second]:
        (tmp_path / "spans").write_text("\n".join(span.to_json() for span in spans))
        (run,) = import_runs(tmp_path / "spans", out=tmp_path / "out").runs
    assert (len(lines(run)), len(list((tmp_path / "out").iterdir()))) == (3, 1)


@pytest.mark.parametrize(
    ("capture", "model", "models", "tools", "failed"),
    [
        *(
            (
                f"claude-code/{capture}",
                "claude-opus-5-6",
                21,
                {"Bash": 11, "WebSearch": 2, "mcp__tickets__lookup": 2, "Agent": 1},
                2,
            )
            for capture in ("default", "tool-details", "tool-content")
        ),
        (
            "codex/default",
            "gpt-6.3-astra",
            19,
            {"exec_command": 12, "webrun": 2, "mcp__tickets__lookup": 2, "collaborationspawn_agent": 1},
            2,
        ),
    ],
)
def test_a_coding_agents_own_traces(tmp_path, capture, model, models, tools, failed):
    report = import_runs(
        shared(f"agents/{capture}/traces.jsonl"), out=tmp_path, boundary=shared("agents/kit/boundary.yaml")
    )
    items = [item for run in report.runs for item in lines(run)[1:]]
    called = [item for item in items if item["kind"] == "model.invoke"]
    assert (len(called), report.notes, {item["output_tokens"] for item in called}) == (models, [], {40})
    assert Counter(item["subject"]["id"] for item in called).most_common(1)[0][0] == model
    assert Counter(item["subject"]["id"] for item in items if item["kind"] == "tool.call") == tools
    assert sum("error_type" in item for item in items) == failed


def test_every_capture_of_an_agents_own_telemetry_gives_runs_and_no_tools_text(tmp_path):
    boundary = shared("agents/kit/boundary.yaml")
    for number, traces in enumerate(shared("agents").glob("*/*/traces.jsonl")):
        out = tmp_path / str(number)
        assert import_runs([traces, traces.with_name("logs.jsonl")], out=out, boundary=boundary).ok
        assert not any("skillspec decide" in file.read_text() for file in out.rglob("*.json*"))
    assert "skillspec decide" in shared("agents/claude-code/tool-content/traces.jsonl").read_text()


def test_rsi_check_gives_lines_to_paste_and_points_out_a_slip(recorded, tmp_path, caplog):
    def record_under(boundary_text):
        (tmp_path / "b.yaml").write_text(boundary_text)
        with recorded.recorder(tmp_path / "b.yaml").run() as run:
            run.observe("tool.call", "a: [b]*")
        return run.path

    text = "id: b/v1\ncomponents:\n  - {kind: tool_call, scope: in}\n"
    done = cli("rsi", "check", record_under(text), "--boundary", tmp_path / "b.yaml", code=1)
    assert "line 3: is tool_call a slip for tool.call?" in done.stderr
    assert "a slip for tool.call" in caplog.text
    cli("rsi", "check", record_under(text + done.stdout.splitlines()[-1]))
