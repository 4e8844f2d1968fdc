"""Adds our hook to a coding agent's settings, or takes it out, and leaves all else in them as it is."""

import json
import os
import re
import shlex
import shutil
import sys
from typing import Any

from skillspec_otel.agents.events import Agent
from skillspec_otel.agents.hook import ONLY_IF_SET_UP
from skillspec_otel.model.errors import InputError

_OUR_COMMAND = re.compile(r"""skillspec[-_]otel(?:\.exe)?["']? hook\b""")
_EXPORTING_COMMAND = re.compile(r'cd "\$CLAUDE_PROJECT_DIR" && skillspec-otel export ')
_TIMEOUT_S = 3  # should the hook hang before it has set its own limit; Codex allows no more at a session's end


def hook_command(agent: Agent) -> str:
    """With no path if that will do, so that a team can share the settings. It exits 0 even if we are not installed."""
    is_in_virtual_environment = sys.prefix != sys.base_prefix
    arguments = f"hook {agent.name}{f' {ONLY_IF_SET_UP}' if agent.has_hooks_per_user else ''} || exit 0"
    found = shutil.which("skillspec-otel")
    # An agent is seldom started with our virtual environment active.
    if found and not (is_in_virtual_environment and found.startswith(sys.prefix + os.sep)):
        return f"skillspec-otel {arguments}"
    return f"{shlex.quote(sys.executable.replace(os.sep, '/'))} -P -m skillspec_otel {arguments}"


def has_hook(text: str) -> bool:
    return _OUR_COMMAND.search(text) is not None


def names_a_python(text: str) -> bool:
    """Such a hook does nothing on any other machine."""
    return "-m skillspec_otel hook " in text


def with_hook(text: str, path: str, agent: Agent) -> str:
    """An event that has our hook keeps it as the user left it. A hook that only exports is replaced."""
    settings = _parsed(text, path)
    hooks = settings.setdefault("hooks", {})
    _remove(hooks, _EXPORTING_COMMAND)
    ours = {"type": "command", "command": hook_command(agent), "timeout": _TIMEOUT_S}
    for event in agent.hook_events:
        groups = hooks.setdefault(event, [])
        if not any(_runs(hook, _OUR_COMMAND) for group in groups for hook in group.get("hooks", ())):
            groups.append({"hooks": [ours]})
    return _written(settings, text, path)


def without_hook(text: str, path: str) -> str:
    """Empty if nothing else was in it."""
    settings = _parsed(text, path)
    if not _remove(settings.get("hooks", {}), _OUR_COMMAND):
        return text
    if not settings["hooks"]:
        del settings["hooks"]
    return _written(settings, text, path) if settings else ""


def _remove(hooks: dict[str, Any], command: re.Pattern[str]) -> bool:
    """With the groups and the events that this leaves empty. Returns whether there was any."""
    has_removed = False
    for event, groups in list(hooks.items()):
        for group in [group for group in groups if any(_runs(hook, command) for hook in group.get("hooks", ()))]:
            group["hooks"], has_removed = [hook for hook in group["hooks"] if not _runs(hook, command)], True
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del hooks[event]
    return has_removed


def _runs(hook: object, command: re.Pattern[str]) -> bool:
    return isinstance(hook, dict) and command.search(str(hook.get("command"))) is not None


def _parsed(text: str, path: str) -> dict[str, Any]:
    try:
        settings = json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        advice = "Mend it, and try again. JSON allows no comments and no comma after a last item"
        raise InputError(f"{path}, line {error.lineno}", f"it is not valid JSON ({error.msg})", advice) from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict) or not all(map(_is_list_of_groups, hooks.values())):
        raise InputError(path, "its `hooks` are not lists of groups by event", "Mend it, and try again")
    return dict(settings)


def _is_list_of_groups(groups: object) -> bool:
    return isinstance(groups, list) and all(type(g) is dict and type(g.get("hooks", [])) is list for g in groups)


def _written(settings: dict[str, Any], before: str, path: str) -> str:
    if settings == _parsed(before, path):
        return before
    indent = re.search(r"\n([ \t]+)", before)
    text = json.dumps(settings, indent=indent[1] if indent else 2, ensure_ascii=False)
    text += "\n" if before.endswith("\n") or not before else ""
    return text.replace("\n", "\r\n") if "\r\n" in before else text
