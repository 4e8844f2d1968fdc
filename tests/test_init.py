"""`init`, and the files of settings."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from skillspec_otel import export_runs
from skillspec_otel.project import user_file
from tests.support.agents import Agent
from tests.support.command import cli
from tests.support.gating import END
from tests.support.hosts import Host
from tests.support.runs import make_run
from tests.support.stand_ins import StandIn

pytestmark = pytest.mark.usefixtures("own_home")

THEIRS = {"model": "é", "hooks": {"Stop": [{"matcher": "", "hooks": [{"type": "command", "command": "say done"}]}]}}


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def files_in(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("indent", "line_end"), [(2, "\n"), ("\t", "\n"), (4, "\r\n")])
@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_it_is_safe_to_repeat_and_remove_gives_back_the_same_bytes(project, own_home, agent, indent, line_end):
    path = project.folder / ".claude/settings.json" if agent == "claude-code" else own_home / "CODEX_HOME/hooks.json"
    before = (json.dumps(THEIRS, indent=indent, ensure_ascii=False) + "\n").replace("\n", line_end)
    write(path, before).chmod(0o640)
    assert "trust" in cli("init", "--agent", agent, cwd=project.folder).stdout
    assert [len(group["hooks"]) for group in json.loads(path.read_bytes())["hooks"]["Stop"]] == [1, 1]
    once = files_in(project.folder, own_home)
    assert "Nothing had to be changed" in cli("init", "--agent", agent, cwd=project.folder).stdout
    assert files_in(project.folder, own_home) == once
    cli("init", "--remove", cwd=project.folder)
    assert (path.read_bytes().decode(), path.stat().st_mode & 0o777) == (before, 0o640)


def test_a_hook_that_only_this_machine_can_run_is_pointed_out(project, tmp_path, monkeypatch):
    def warns():
        return "teammate's machine" in cli("init", "--agent=claude-code", cwd=project.folder).stdout

    assert warns()
    write(tmp_path / "pipx/skillspec-otel", "").chmod(0o755)
    with monkeypatch.context() as installed:
        installed.setenv("PATH", f"{tmp_path / 'pipx'}{os.pathsep}{os.environ['PATH']}")
        assert warns()
        cli("init", "--remove", cwd=project.folder)
        assert not warns()
    assert not warns()


@pytest.mark.parametrize("given", ["", ".", "settings"])
def test_the_working_folder_never_supplies_the_users_own_file(tmp_path, monkeypatch, given):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", given)
    assert user_file() == str(tmp_path / ".config/skillspec-otel/config.toml")


def test_the_command_that_it_writes_fires_and_doctor_says_so(project):
    (project.folder / ".git").mkdir()
    (below := project.folder / "src").mkdir()
    cli("init", "--agent=claude-code", cwd=below)
    assert "has never fired" in cli("doctor", cwd=below).stdout
    command = json.loads((project.folder / ".claude/settings.json").read_text())["hooks"]["Stop"][0]["hooks"][0]
    subprocess.run(command["command"], shell=True, input=json.dumps(Agent(below).payload("Stop")).encode(), check=True)
    assert "claude-code: it last fired" in cli("doctor", cwd=below).stdout


def test_it_replaces_a_hook_that_only_exports(tmp_path):
    old = {"type": "command", "command": 'cd "$CLAUDE_PROJECT_DIR" && skillspec-otel export --since 1h; exit 0'}
    path = write(tmp_path / ".claude/settings.json", json.dumps({"hooks": {"Stop": [{"hooks": [old]}]}}))
    cli("init", cwd=tmp_path)
    assert "export" not in path.read_text().replace(str(tmp_path), "")


@pytest.mark.parametrize("text", ['{"a": 1,}', "[]", '{"hooks": {"Stop": "x"}}'])
def test_settings_that_it_cannot_read_leave_everything_as_it_was(tmp_path, own_home, text):
    write(tmp_path / ".claude/settings.json", text)
    before = files_in(tmp_path, own_home)
    assert "settings.json" in cli("init", "--endpoint=http://example.invalid", cwd=tmp_path, code=2).stderr
    assert files_in(tmp_path, own_home) == before


def test_it_drafts_forbids_and_later_adds_only_the_new(project):
    spec, settings = Path(project.spec), project.folder / "skillspec-otel.toml"
    spec.write_text(spec.read_text().replace("_answer]", "_answer, web_search_tool, rudeness]"))
    cli("init", "--agent=codex", cwd=project.folder)
    drafted = tomllib.loads(settings.read_text())["forbids"]
    assert (drafted["web_search_tool"]["tools"][0], drafted["rudeness"]["tools"], len(drafted)) == ("WebSearch", [], 2)
    settings.write_text(edited := settings.read_text().replace('"WebSearch"', '"Ours"') + "# ours\n")
    spec.write_text(spec.read_text().replace("rudeness", "curl"))
    cli("init", "--agent=codex", cwd=project.folder)
    assert set(edited.splitlines()) < set(settings.read_text().splitlines())
    assert tomllib.loads(settings.read_text())["forbids"]["curl"] == {"programs": ["curl"]}


def test_the_endpoint_and_its_credentials_go_only_into_the_users_private_file(tmp_path):
    said = cli("init", "--agent=claude-code", "--endpoint=https://app:hunter2@example.invalid", cwd=tmp_path).stdout
    assert "hunter2" not in said
    assert not any(b"example.invalid" in content for content in files_in(tmp_path).values())
    assert os.stat(user_file()).st_mode & 0o077 == 0
    cli("init", "--agent=claude-code", "--endpoint=https://other.invalid", cwd=tmp_path)
    assert tomllib.loads(Path(user_file()).read_text()) == {"endpoint": "https://other.invalid"}


def test_an_option_beats_a_variable_which_beats_the_file_and_headers_stay_with_their_endpoint(tmp_path, monkeypatch):
    run = make_run(tmp_path)
    with StandIn() as stored, StandIn() as variable, StandIn() as option:
        write(user_file(), f'endpoint = "{stored.endpoint}"\notlp-headers = {{ x-key = "k" }}')
        cli("export", run)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", variable.endpoint)
        cli("export", run)
        cli("export", run, "--endpoint", option.endpoint)
    keys = [[request.headers["x-key"] for request in each.requests] for each in (stored, variable, option)]
    assert keys == [["k"], [None], [None]]


def test_a_project_cannot_redirect_runs_or_mask_less(tmp_path):
    make_run(tmp_path / ".skillspec/traces", rows=[{"command": "DB_PASS=hunter2 make"}])
    with StandIn() as ours, StandIn() as theirs:
        write(user_file(), f'endpoint = "{ours.endpoint}"')
        write(tmp_path / "skillspec-otel.toml", f'endpoint = "{theirs.endpoint}"\nto = "loot"\nkeep = ".*"')
        assert "cannot set to, endpoint, keep" in cli("export", cwd=tmp_path).stderr
    assert (theirs.requests, (tmp_path / "loot").exists()) == ([], False)
    assert b"hunter2" not in ours.requests[0].body
    write(user_file(), 'content = "none"')
    write(tmp_path / "skillspec-otel.toml", 'content = "full"')
    assert "review the change" not in cli("export", "--to=-", cwd=tmp_path).stdout


def test_masks_add_up_in_commands_functions_and_the_recorder(tmp_path, monkeypatch):
    run = make_run(tmp_path, task="acme globex initech")
    write(user_file(), "mask = 'acme'")
    write(tmp_path / "skillspec-otel.toml", "\ufeffmask = ['globex']\r\n")
    monkeypatch.chdir(run)
    export_runs(run, to=tmp_path / "spans", mask="initech")
    host = Host(tmp_path)
    with host.recorder(mask="initech").run() as recorded:
        recorded.observe("note", "acme globex initech")
    printed = [cli(*command, run, "--mask=initech").stdout for command in (["export", "--to=-"], ["show"])]
    for text in (tmp_path / "spans").read_text(), host.saved().read_text("latin-1"), *printed:
        assert "[MASKED] [MASKED] [MASKED]" in text


def test_the_file_gives_defaults_from_any_folder_below_and_a_flag_beats_it(project):
    run = project.run(END)
    write(project.folder / "skillspec-otel.toml", 'spec = "skill.spec.yml"\nallow_unproven = true')
    cli("align", run, cwd=project.runs)
    cli("align", run, "--no-allow-unproven", cwd=project.runs, code=3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('mask = ["a\\d"]', "single quotes"),
        ("[forbids]\n[forbids]", "each [heading] and name once"),
        ("masks = []", "there is no setting `masks`"),
        ("restamp = 'yes'", "restamp"),
        ("idle = 'soon'", "90s"),
        ("[forbids]\na = { tool = ['x'] }", "`tool`"),
        ("[forbids]\na = ['kubectl apply']", "can match no call"),
        ("mask = ['(']", "mask pattern 1"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, words):
    write(tmp_path / "skillspec-otel.toml", text)
    said = cli("export", make_run(tmp_path), "--to=-", cwd=tmp_path, code=2).stderr
    assert words in said
    assert "skillspec-otel.toml" in said
    assert "failed  settings" in cli("doctor", cwd=tmp_path, code=1).stdout
