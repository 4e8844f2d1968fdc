"""Harnesses that are already instrumented. The spans here are written by hand, after each convention's documents."""

import json

import pytest

from skillspec_otel import current_run
from tests.support.hosts import Host, lines

RULES = "Review with care."
DIALECTS = {
    "GenAI": [
        ("invoke_agent reviewer", {"gen_ai.operation.name": "invoke_agent"}),
        (
            "chat m",
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": "m",
                "gen_ai.usage.input_tokens": 9,
                "gen_ai.system_instructions": json.dumps([{"type": "text", "content": RULES}]),
            },
        ),
        ("execute_tool spec-search", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "spec-search"}),
    ],
    "OpenInference": [
        ("agent", {"openinference.span.kind": "CHAIN"}),
        (
            "llm",
            {
                "openinference.span.kind": "LLM",
                "llm.model_name": "m",
                "llm.input_messages.0.message.role": "system",
                "llm.input_messages.0.message.content": RULES,
            },
        ),
        ("tool", {"openinference.span.kind": "TOOL", "tool.name": "spec-search"}),
    ],
    "OpenLLMetry": [
        ("review.workflow", {"traceloop.span.kind": "workflow"}),
        (
            "openai.chat",
            {
                "llm.request.type": "chat",
                "gen_ai.request.model": "m",
                "gen_ai.prompt.0.role": "system",
                "gen_ai.prompt.0.content": RULES,
            },
        ),
        ("search.tool", {"traceloop.span.kind": "tool", "traceloop.entity.name": "spec-search"}),
    ],
}
EXPECTED = [("model.invoke", "m", "out"), ("prompt.apply", "instructions", "in"), ("tool.call", "spec-search", "in")]


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.provider.shutdown()


def act(host, top, *children):
    """Attributes are set after each span starts, as some libraries do."""
    with host.tracer.start_as_current_span(top[0]) as span, host.tracer.start_as_current_span("bookkeeping"):
        span.set_attributes(top[1])
        for name, attributes in children:
            with host.tracer.start_as_current_span(name) as child:
                child.set_attributes(attributes)


def labels(items):
    return [(item["kind"], item.get("subject", {}).get("id"), item.get("harness_rsi.scope")) for item in items]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_live_and_afterwards_give_the_same_items(host, dialect):
    act(host, *DIALECTS[dialect])
    (stored,) = host.back("afterwards", boundary=host.boundary)
    header, *afterwards = lines(stored)
    assert (stored.status, labels(afterwards)) == ("unsealed", EXPECTED)
    assert header["scope_boundary"] == header["boundary_applied_afterwards"] == "harness/v3"

    host.exporter.clear()
    host.provider.add_span_processor(host.recorder().span_processor())
    act(host, *DIALECTS[dialect])
    (back,) = host.back(boundary=host.boundary)
    _, model, prompt, tool = lines(back)
    assert (back.status, labels([model, prompt, tool])) == ("complete", EXPECTED)
    assert (prompt["parent_id"], prompt["subject"]) == (model["item_id"], afterwards[1]["subject"])
    assert prompt["subject"]["version"].startswith("sha256:")
    twin = next(span for span in host.spans() if span.name == "model.invoke")
    assert f"{twin.parent.span_id:016x}" == model["item_id"]
    assert not any("usage" in key or RULES in str(value) for key, value in twin.attributes.items())


def test_an_open_run_is_used_and_an_agent_span_opens_one(host):
    host.provider.add_span_processor((recorder := host.recorder()).span_processor())
    top, *_ = DIALECTS["GenAI"]
    with recorder.run("mine") as run, run.turn("turn-1"):
        act(host, ("plain", {}), ("my.lookup 1", {}))
    with host.tracer.start_as_current_span(top[0], attributes=top[1]):
        current_run().evaluate("a/v1", 1, target=1)
    mine, opened = host.back()
    assert [(item["kind"], item["parent_id"]) for item in lines(mine)[1:]] == [("tool.call", "turn-1")]
    assert (opened.status, lines(opened)[1]["kind"]) == ("complete", "evaluation")


def test_claude_code_and_labels_that_are_there(host):
    act(
        host,
        ("claude_code.interaction", {}),
        ("claude_code.llm_request", {"model": "m", "input_tokens": 5}),
        ("claude_code.tool", {"tool_name": "Skill", "skill_name": "repository-review"}),
        ("claude_code.tool", {"tool_name": "Bash"}),
        ("claude_code.tool.execution", {}),
        ("claude_code.tool", {"tool_name": "spec-search", "harness_rsi.scope": "out"}),
        ("judge", {"evaluations.0.evaluation.name": "helpful/v1", "evaluations.0.evaluation.score": 4}),
    )
    *items, score = lines(host.back(boundary=host.boundary)[0])[1:]
    assert labels(items) == [
        ("model.invoke", "m", "out"),
        ("skill.load", "repository-review", "in"),
        ("tool.call", "Bash", None),
        ("tool.call", "spec-search", "out"),
    ]
    assert score["harness_rsi.evaluation"] == {"name": "helpful/v1", "value": 4, "target": 5}
