"""The hook as a command: it never harms the agent, and it ships each record once, to the user's destination or none."""

import json
import os
import subprocess
import threading
from collections import Counter

import pytest

from skillspec_otel.agents import health, notes
from skillspec_otel.model.errors import BackendError
from tests.support.agents import Agent, gate, items_of, unreported
from tests.support.command import COMMAND, cli
from tests.support.gating import HARMLESS, written
from tests.support.runs import append_rows
from tests.support.spans import read_spans
from tests.support.stand_ins import StandIn

pytestmark = pytest.mark.usefixtures("own_home")


def hook(*arguments, given, **options):
    given = given if isinstance(given, bytes) else json.dumps(given).encode()
    done = subprocess.run([*COMMAND, "hook", *arguments], input=given, capture_output=True, timeout=30, **options)
    assert (done.returncode, done.stdout) == (0, b"")
    assert b"Traceback" not in done.stderr
    return done.stderr.decode()


@pytest.mark.parametrize(
    "given",
    [b"", b"{", b"[]", b"\xff\xfe\0", b"[" * 10**5, b'{"session_id":1,"hook_event_name":"Stop"}'],
    ids=range(6),
)
def test_bad_input_is_told_to_doctor_and_not_to_the_agent(tmp_path, given):
    assert hook("codex", given=given).startswith("skillspec-otel hook: ")
    assert "its last problem" in cli("doctor", cwd=tmp_path).stdout


@pytest.mark.parametrize("arguments", [[], ["claude"], ["codex", "--tu=x"], ["codex", "--to"], ["codex", "--to=-"]])
def test_a_mistyped_command_does_not_block_the_agent(tmp_path, arguments):
    assert hook(*arguments, given=Agent(tmp_path).payload("Stop"))


def test_odd_fields_cost_no_later_call(project):
    agent = Agent(project.folder)
    run = agent.begin()
    odd = [None, 7, "\ud800\0", [], {"command": 7}, {"command": "skillspec progress \ud800\0 --input '"}, {"\ud800": 1}]
    for value in odd:
        fields = dict.fromkeys(["tool_input", "tool_response", "tool_calls", "transcript_path", "token_usage"], value)
        for event, tool in ("PostToolUse", "Bash"), ("PostToolUse", value), ("PostToolBatch", ""), ("New", ""):
            agent.tell(event, tool_name=tool, **fields)
    agent.call("WebSearch", query="a")
    agent.finish(run)
    assert unreported(gate(project.folder, code=1)[0]) == {"native_search_as_answer"}


def test_a_note_that_cannot_be_read_leaves_its_turn_observed_only_in_part(project):
    agent = Agent(project.folder)
    run = agent.begin()
    agent.tell("PreToolUse", token_usage={"input_tokens": float("nan")})
    agent.finish(run)
    assert gate(project.folder)[0]["observation"]["status"] == "in_part"


def test_it_does_not_wait_for_input_that_never_ends():
    with subprocess.Popen([*COMMAND, "hook", "codex"], stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 0


def test_a_state_folder_that_cannot_be_made_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    assert hook("codex", given=Agent(tmp_path).payload("Stop"), env=os.environ | {"XDG_STATE_HOME": f"{tmp_path}/file"})


def test_broken_settings_ship_nothing_and_lose_nothing(project):
    agent, spans = Agent(project.folder), project.folder / "spans"
    agent.begin()
    agent.call("WebSearch", query="a")
    (project.folder / "skillspec-otel.toml").write_text("masks = ['acme']")
    assert "there is no setting" in hook("claude-code", f"--to={spans}", given=agent.payload("Stop"))
    assert not spans.exists()
    (project.folder / "skillspec-otel.toml").write_text("mask = ['review']")
    Agent(project.folder, "--to", spans).tell("Stop")
    assert b"review this" not in spans.read_bytes()
    assert health.last_problem(notes.state_folder()) is None


def test_a_backend_that_hangs_is_left_and_the_next_turn_makes_up_for_it(project):
    agent, is_back = Agent(project.folder), threading.Event()
    run = agent.begin()
    with StandIn(lambda _: (200 if is_back.wait(60) else 500, b"")) as backend:
        hook("claude-code", "--endpoint", backend.endpoint, given=agent.payload("SessionEnd"))
        is_back.set()
        backend.requests.clear()
        Agent(project.folder, "--endpoint", backend.endpoint).tell("Stop")
    assert run.name.encode() in b"".join(request.body for request in backend.requests)


def test_a_run_in_a_subfolder_is_sent_after_an_outage_of_any_length_by_any_session(project, tmp_path_factory):
    (project.folder / "pkg/web").mkdir(parents=True)
    with StandIn(lambda _: (503, b"")) as backend:
        agent = Agent(project.folder, "--endpoint", backend.endpoint)
        run = agent.begin(within="pkg/web")
        with pytest.raises(BackendError):
            agent.finish(run)
        written(run, 9 * 86_400)
        backend.respond = lambda _: (200, b"")
        backend.requests.clear()
        Agent(tmp_path_factory.mktemp("elsewhere"), "--endpoint", backend.endpoint).tell("Stop")
    assert run.name.encode() in b"".join(request.body for request in backend.requests)


def test_five_turns_send_each_record_once(project):
    agent = Agent(project.folder, "--to", spans := project.folder / "spans")
    run = agent.begin()
    append_rows(run, {"event": "native_search"}, {"event": "stats_collected", "total_tokens": 500})
    for _ in range(5):
        append_rows(run, HARMLESS)
        agent.tell("Stop")
        agent.tell("UserPromptSubmit", prompt="go on")
    sent = read_spans(spans)
    events = Counter(event["name"].rpartition(".")[2] for span in sent for event in span.get("events", ()))
    assert (events["native_search"], events["stats_collected"], events["route_fulfilled"]) == (1, 1, 5)
    assert sum(not span.get("parentSpanId") for span in sent) == 1
    assert [(each["status"], each["reason"]) for each in gate(project.folder, "spans")] == [("complete", None)]


def test_it_ships_to_the_stored_endpoint_with_its_headers_and_else_nowhere(project, monkeypatch):
    agent = Agent(project.folder)
    agent.finish(agent.begin())
    assert not os.path.exists(os.path.join(notes.state_folder(), "folders"))
    with StandIn() as backend:
        with monkeypatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%2Cb")
            cli("init", "--agent=claude-code", "--endpoint", backend.endpoint, cwd=project.folder)
        agent.tell("Stop")
    assert {request.headers["x-team"] for request in backend.requests} == {"a,b"}


def test_what_a_killed_agent_did_last_is_recorded_when_the_next_one_starts(project):
    killed = Agent(project.folder)
    run = killed.begin()
    killed.shell("sleep 0")
    folder = notes.session_folder(notes.state_folder(), "claude-code", killed.session)
    os.utime(folder, (os.stat(folder).st_mtime - 60,) * 2)
    Agent(project.folder).tell("SessionStart", source="startup")
    assert items_of(run)[-1]["programs"] == ["sleep"]
    assert gate(project.folder)[0]["observation"]["status"] == "cut_off"


def test_half_a_line_from_a_hook_that_was_killed_is_written_again(project):
    agent = Agent(project.folder)
    run = agent.begin()
    with (run / "rsi.jsonl").open("a") as items:
        items.write('{"trace_id":"run-')
    agent.finish(run)
    assert gate(project.folder, ".", "--require-observed", code=0)


def test_a_users_hook_does_nothing_in_a_folder_that_was_not_set_up(tmp_path):
    payload = Agent(tmp_path).payload("PreToolUse")
    hook("codex", "--only-if-set-up", given=payload)
    assert not os.path.exists(notes.state_folder())
    (tmp_path / "skillspec-otel.toml").touch()
    hook("codex", "--only-if-set-up", given=payload)
    assert os.path.exists(notes.state_folder())
