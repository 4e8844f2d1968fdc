"""The Recorder under real hosts' tracer providers."""

import os
import subprocess

import pytest

from skillspec_otel import import_runs
from tests.support.hosts import lines
from tests.support.peers import ROOT, python_with
from tests.support.runs import contents
from tests.support.stand_ins import StandIn


def record(project, host, *mended, task="review the auth change"):
    """Returns what the program logged, and a folder with the requests that it sent."""
    (sent := project.folder / "sent").mkdir()
    with StandIn() as backend:
        environ = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "HOME": str(project.folder), "TASK": task}
        environ |= {"OTEL_EXPORTER_OTLP_ENDPOINT": backend.endpoint, "DD_TRACE_AGENT_URL": backend.endpoint}
        environ |= {
            f"DD_{part}_ENABLED": "false"
            for part in ("INSTRUMENTATION_TELEMETRY", "REMOTE_CONFIGURATION", "CRASHTRACKING")
        }
        environ["DD_DOGSTATSD_URL"] = f"unix://{project.folder}/none"
        python = python_with("frameworks-older-sdk" if host == "logfire" else "frameworks")
        command = [python, ROOT / "tests/hosts/record.py", host, project.spec, project.runs, *mended]
        done = subprocess.run(command, env=environ, cwd=project.folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for number, request in enumerate(request for request in backend.requests if request.path.endswith("/v1/traces")):
        (sent / str(number)).write_bytes(request.body)
    assert (project.runs / "run-42/execution.jsonl").exists()
    return done.stderr, sent


@pytest.mark.parametrize("host", ["sdk", "logfire", "phoenix", "langfuse", "ddtrace"])
def test_a_run_comes_back_whole(project, host):
    logged, sent = record(project, host, "mended")
    (run,) = import_runs(sent, out=project.folder / "back").runs
    assert (run.status, "skillspec-otel" in logged) == ("complete", False)
    assert contents(run.path) == contents(project.runs / "run-42")
    assert [item["kind"] for item in lines(run)[1:]] == ["tool.call", "model.invoke"][: 1 if host == "ddtrace" else 2]


@pytest.mark.parametrize("host", ["langfuse", "ddtrace"])
def test_a_host_that_would_lose_runs_is_warned_of(project, host):
    logged, _ = record(project, host)
    assert 'send="direct"' in logged


def test_logfire_finds_nothing_to_scrub_in_our_own_words(project):
    _, sent = record(project, "logfire", task="review this")
    assert [run.status for run in import_runs(sent, out=project.folder / "back").runs] == ["complete"]


def test_a_run_that_logfire_scrubbed_says_so(project):
    _, sent = record(project, "logfire")
    report = import_runs(sent, out=project.folder / "back")
    assert {run.status for run in report.runs} == {"incomplete"}
    assert "Logfire" in " ".join(report.notes)
