"""`init`: works out every change first, so that a file which it cannot read leaves all of them unmade."""

import os
import shutil
from pathlib import Path

import tomlkit
from msgspec import Struct

from skillspec_otel.agents import hook_settings
from skillspec_otel.agents.events import Agent
from skillspec_otel.agents.known import AGENTS
from skillspec_otel.agents.project_draft import BOUNDARY_FILE, STARTER_BOUNDARY, drafted_settings
from skillspec_otel.backends.settings import checked_headers, send_settings
from skillspec_otel.model.errors import file_errors
from skillspec_otel.model.project_file import PROJECT_FILE, project_folder
from skillspec_otel.project import endpoint_in, load_settings, read_text, user_file
from skillspec_otel.system.output import replacing


class Change(Struct):
    path: str
    before: str
    after: str
    """Empty if the file goes."""
    is_private: bool = False

    def make(self) -> None:
        with file_errors(self.path, "write"):
            if not self.after:
                os.unlink(self.path)
                return
            if self.is_private:
                os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            mode = 0o600 if self.is_private else os.stat(self.path).st_mode if os.path.exists(self.path) else None
            with replacing(self.path) as file:
                file.write(self.after.encode())
            if mode is not None:
                os.chmod(self.path, mode)


def top_of_project() -> str:
    """That of the nearest project's file, or else of the repository, which is where agents look for settings."""
    here = Path.cwd()
    return project_folder() or str(next((top for top in (here, *here.parents) if (top / ".git").exists()), here))


def agents_in_use(top: str) -> list[Agent]:
    """Those that the project has settings for, or else those that are installed."""
    with_settings = [agent for agent in AGENTS.values() if Path(top, f".{agent.program}").is_dir()]
    return with_settings or [agent for agent in AGENTS.values() if shutil.which(agent.program)]


def changes_to_set_up(
    top: str, agents: list[Agent], endpoint: str | None, protocol: str | None, headers: dict[str, str]
) -> list[Change]:
    load_settings(top)  # which raises if a file is broken
    changes = [settings := _as_it_is(os.path.join(top, PROJECT_FILE))]
    settings.after = drafted_settings(settings.before, top)
    if not settings.before and not os.path.exists(boundary := os.path.join(top, BOUNDARY_FILE)):
        changes.append(Change(boundary, "", STARTER_BOUNDARY))
    for agent in agents:
        changes.append(hooks := _as_it_is(agent.settings_file(top)))
        hooks.after = hook_settings.with_hook(hooks.before, hooks.path, agent)
    if endpoint is not None:
        changes.append(_storing(endpoint, protocol, headers))
    return [change for change in changes if change.after != change.before]


def changes_to_remove(top: str, agents: list[Agent]) -> list[Change]:
    changes = [_as_it_is(agent.settings_file(top)) for agent in agents]
    for change in changes:
        change.after = hook_settings.without_hook(change.before, change.path)
    return [change for change in changes if change.after != change.before]


def _storing(endpoint: str, protocol: str | None, headers: dict[str, str]) -> Change:
    """With what the variables say of that endpoint, since Claude Code hides them from hooks."""
    is_theirs = endpoint_in(os.environ) in ("", endpoint)
    sending = send_settings(os.environ if is_theirs else {}, endpoint, protocol)
    change = _as_it_is(user_file())
    document = tomlkit.parse(change.before)
    if document.get("endpoint") != endpoint:  # the old one's credentials must not reach the new one
        for name in "protocol", "otlp-headers", "otlp_headers":
            document.pop(name, None)
    document["endpoint"] = endpoint
    if protocol or sending.protocol != "http/protobuf":
        document["protocol"] = sending.protocol
    if all_headers := sending.target.headers + checked_headers(headers, "--header"):
        document["otlp-headers"] = dict(all_headers)
    return Change(change.path, change.before, tomlkit.dumps(document), is_private=True)


def _as_it_is(path: str) -> Change:
    text = read_text(path) if os.path.exists(path) else ""
    return Change(path, text, text)
