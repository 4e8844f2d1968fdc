"""The GitHub workflows in examples/shipping. Their own steps run here as GitHub would run them, against real Jaeger."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from skillspec_otel import align_runs, export_runs, import_runs
from tests.support.gating import END, VIOLATION, commit, edit
from tests.support.peers import ROOT, peer
from tests.support.runs import append_rows, decide
from tests.support.servers import Jaeger, free_port

FILES = sorted((ROOT / "examples/shipping").glob("github-*.yml"))
JOBS = {name: job for file in FILES for name, job in yaml.safe_load(file.read_text())["jobs"].items()}
ROUTER = "skills/skill-router/skill.spec.yml"


@pytest.fixture
def jaeger(tmp_path_factory, running):
    return running(Jaeger(tmp_path_factory.mktemp("jaeger")))


def run_job(name, url, endpoint=""):
    """Its step that calls us. Returns the exit code and the summary."""
    (step,) = (step for step in JOBS[name]["steps"] if "skillspec-otel " in step.get("run", ""))
    context = {"vars.QUERY_URL": url, "vars.OTLP_ENDPOINT": endpoint, "github.event.pull_request.head.sha": "abc123"}
    own = {
        key: re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context.get(found[1], ""), value)
        for key, value in step["env"].items()
    }
    (summary := Path("../summary.md")).write_text("")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environ = os.environ | own | {"PATH": path, "GITHUB_STEP_SUMMARY": str(summary)}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=environ, capture_output=True)
    return done.returncode, summary.read_text()


def test_they_pass_actionlint():
    assert len(FILES) == 2
    subprocess.run([peer("actionlint"), *FILES], check=True)


@pytest.mark.parametrize("name", JOBS)
def test_one_step_has_the_secrets_and_no_fork_gets_there(name):
    job = JOBS[name]
    assert str(job).count("secrets.") == sum("secrets." in str(step) for step in job["steps"]) == 1
    assert name == "gate" or "head.repo.full_name == github.repository" in job["if"]


def test_the_replay_job(week, jaeger):
    export_runs(endpoint=jaeger.endpoint, verify=jaeger.url)
    (week / "README").write_text("No skill is edited.")
    commit(week)
    assert run_job("replay", f"http://127.0.0.1:{free_port()}") == (0, "")
    for change, code, words in [
        (("\ntitle: ", "\ntitle: New "), 0, "No decision changes in 70"),
        (("prefer: route_from_index", "prefer: manage_router_lifecycle"), 1, "| 11 of 11 | route"),
    ]:
        edit(ROUTER, *change)
        commit(week)
        exit_code, summary = run_job("replay", jaeger.url)
        assert (exit_code, words in summary) == (code, True)


def test_the_agent_job(project, jaeger, monkeypatch):
    (project.folder / "work/skills").mkdir(parents=True)
    monkeypatch.chdir(project.folder / "work")
    run = decide(Path(project.spec).rename("skills/skill.spec.yml"), "review this", ".skillspec/traces")
    append_rows(run, {"event": "evidence_attached"})
    for endpoint in f"http://127.0.0.1:{free_port()}", jaeger.endpoint:
        exit_code, summary = run_job("agent", "", endpoint)
        assert (exit_code, "The gate passes" in summary) == (0, True)
    back = import_runs(from_url=jaeger.url, since="1h", where={"vcs.ref.head.revision": "abc123"}, out="out")
    assert back.runs[0].records["late"] == 1


def test_the_nightly_job(week, jaeger):
    align_runs(spec="skills", spec_history=True, baseline="known-failures.json", update_baseline=True)
    export_runs(endpoint=jaeger.endpoint, verify=jaeger.url)
    exit_code, summary = run_job("gate", jaeger.url)
    assert (exit_code, "Forgiven by --baseline" in summary) == (0, True)
    append_rows(
        run := decide("skills/local-csv-report/skill.spec.yml", "csv report", ".skillspec/traces"), VIOLATION, END
    )
    export_runs(run, endpoint=jaeger.endpoint, verify=jaeger.url)
    exit_code, summary = run_job("gate", jaeger.url)
    assert (exit_code, run.name in summary) == (1, True)
