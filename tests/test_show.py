"""`show`."""

import shutil

import pytest

from skillspec_otel import export_runs, show_runs
from tests.support.command import cli
from tests.support.gating import HARMLESS
from tests.support.peers import ROOT
from tests.support.runs import make_run


@pytest.fixture
def three_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for hour, run_id in enumerate(["run-a", "run-b1", "run-ab"]):
        make_run(tmp_path / ".skillspec/traces", run_id, time_ms=1_790_000_000_000 - abs(hour - 1) * 3_600_000)


def test_a_run_as_a_tree(project):
    run = project.run({"event": "requirement_satisfied", "phase": "gather", "requirement": "list_changes"})
    shutil.copy(ROOT / "examples/conformance/mixed-scope.jsonl", run / "rsi.jsonl")
    tree = cli("show", run).stdout
    for words in (
        "rule reviews_read_the_code matched: A review",
        "requirement_satisfied list_changes",
        "[in] prompt.apply triage-prompt@12",
    ):
        assert words in tree


def test_the_same_from_a_backend(project, jaeger):
    export_runs(run := project.run(HARMLESS), endpoint=jaeger.endpoint)
    for choice in ["--run", run.name], [run.name], ["--last"]:
        assert cli("show", "--from", jaeger.url, *choice).stdout == cli("show", run).stdout


def test_several_runs_are_listed(three_runs):
    assert [line.split()[0] for line in cli("show").stdout.splitlines()] == ["RUN", "run-a", "run-ab", "run-b1"]


@pytest.mark.parametrize("in_a_file", [False, True])
@pytest.mark.parametrize(
    ("given", "options", "expected"),
    [
        (["run-a"], {}, ["run-a"]),
        (["run-b"], {}, ["run-b1"]),
        (["run-"], {}, ["run-a", "run-ab", "run-b1"]),
        ([], {"last": True}, ["run-b1"]),
    ],
)
def test_by_id_by_its_start_or_the_last(three_runs, in_a_file, given, options, expected):
    export_runs(to="spans.json")
    shown = show_runs([*given, *["spans.json"] * in_a_file] or None, **options)
    assert (sorted(run.run_id for run in shown.runs), shown.is_list) == (expected, len(expected) > 1)


def test_an_id_that_no_run_has(three_runs):
    assert "no run's id starts so" in cli("show", "run-c", code=2).stderr


def test_no_bad_row_is_hidden_however_long_the_ledger(project):
    def process(command, **more):
        return {"event": "process_started", "command": command, "at_unix_ms": 1_790_000_000_000, **more}

    rows = [process("ls"), process("git push --force"), *(process(f"cat {number}") for number in range(500))]
    rows.insert(300, {"event": "forbid_violated", "id": "force_push", "message": "pushed over main"})
    rows.append(HARMLESS | {"status": "fail", "message": "gh not logged in"})
    tree = cli("show", project.run(*rows), "--lines", "5").stdout
    for words in (
        "2026-09-21 14:13:20 process_started: git push --force",
        "forbid_violated force_push: pushed over main",
        "route_fulfilled read_repository [fail]: gh not logged in",
        "(295 lines left out, with nothing wrong)",
    ):
        assert words in tree
