"""What `doctor` says of the files of settings, and of the hooks."""

import os
import re
from collections.abc import Iterator

from skillspec_otel.agents import health, notes
from skillspec_otel.agents.hook_settings import has_hook
from skillspec_otel.agents.known import AGENTS
from skillspec_otel.conventions.boundary import load_boundary
from skillspec_otel.doctor.local import Check
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.project_file import PROJECT_FILE, project_folder
from skillspec_otel.model.times import format_time
from skillspec_otel.project import load_settings, read_text


def project_checks() -> Iterator[Check]:
    top, state = project_folder(), notes.state_folder()
    try:
        settings = load_settings()
        if settings.boundary:
            load_boundary(settings.boundary)
        yield from (Check("settings", "warning", note) for note in settings.notes)
        if top:
            yield Check("settings", "ok", os.path.join(top, PROJECT_FILE))
        yield from _hook_checks(top or os.getcwd(), state)
    except InputError as error:
        yield Check("settings", "failed", f"{error.place}: {error.problem}", error.next_step)
    if problem := health.last_problem(state):
        yield Check("hook", "warning", f"its last problem: {problem}", "Once that is mended, the next turn catches up")


def _hook_checks(top: str, state: str) -> Iterator[Check]:
    for agent in AGENTS.values():
        path = agent.settings_file(top)
        is_set = (
            (project_folder(top) or not agent.has_hooks_per_user) and os.path.isfile(path) and has_hook(read_text(path))
        )
        if fired_ns := health.last_firing_ns(state, agent.name, top):
            found = f"it last fired at {format_time(fired_ns // 10**9 * 10**9)}"
            yield Check("hook", "ok", f"{agent.name}: {found}{'' if is_set else ', but is not set up now'}")
        elif is_set:
            found = f"{agent.name}: it is set up, but has never fired here"
            is_off = re.search(r'"disableAllHooks"\s*:\s*true', read_text(path))
            yield Check(
                "hook",
                "warning",
                found,
                f"Take disableAllHooks out of {path}" if is_off else agent.how_to_trust.rstrip("."),
            )
