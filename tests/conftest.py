import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.gating import Project
from tests.support.peers import PEERS, peer, shared

pytest_plugins = ["tests.support.servers", "skillspec_otel.testing"]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_environment(tmp_path_factory):
    """No test sees the developer's telemetry settings or state, and all can commit and find the aligner."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("OTEL_", "SKILLSPEC_OTEL_", "TRACEPARENT")):
                patch.delenv(name)
        for name in "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL":
            patch.setenv(name, "test")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("CODEX_HOME", str(tmp_path_factory.mktemp("codex")))
        patch.setenv("PYTHONWARNINGS", "error")  # in the commands that tests run, too
        patch.setenv("PATH", str(PEERS), prepend=os.pathsep)
        yield


@pytest.fixture
def own_home(tmp_path_factory, monkeypatch):
    """For a test that changes the user's settings or the hook's state."""
    home = tmp_path_factory.mktemp("home")
    for name in "XDG_STATE_HOME", "XDG_CONFIG_HOME", "CODEX_HOME":
        monkeypatch.setenv(name, str(home / name))
    return home


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def corpus_specs(tmp_path_factory):
    """A copy of the corpus's specs, because the aligner writes a cache beside each."""
    copy = shutil.copytree(shared("corpus/specs"), tmp_path_factory.mktemp("corpus") / "specs")
    for folder in copy.glob("*/"):
        folder.chmod(0o755)
    return copy


@pytest.fixture(scope="session")
def _trial_week(tmp_path_factory):
    peer("skillspec")
    command = [sys.executable, "-W", "ignore", shared("team-trial/week.py"), shared("corpus/specs")]
    folder = tmp_path_factory.mktemp("week")
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def week(_trial_week, tmp_path, monkeypatch):
    """The working folder: a repository with `skills`, one committed edit, and 70 runs by the real `skillspec`."""
    monkeypatch.chdir(shutil.copytree(_trial_week, tmp_path / "week"))
    return tmp_path / "week"


@pytest.fixture
def browser_page():
    """A tab in real Chromium. An error in a page's script fails the test."""
    from playwright.sync_api import sync_playwright

    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=peer("chromium")).new_page(offline=True)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
