"""Settings in files: a project's `skillspec-otel.toml`, and the user's own.

A project's file comes with a repository, which may be anybody's. It cannot say where runs or tokens go, or mask less.
"""

__lazy_modules__ = ["urllib.parse"]  # slow to import, and only a send needs it

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Struct, field

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.project_file import PROJECT_FILE, project_folder
from skillspec_otel.model.times import parse_duration_s
from skillspec_otel.wire.policy import Policy

_MOST_BYTES = 2**20
_LISTS = ("spec", "allow", "mask", "keep")
_ONLY_THE_USERS = ("endpoint", "protocol", "otlp-headers", "keep")
_IN_NO_FILE = (
    *("from", "header", "otlp-header", "token", "user", "tenant", "ca-cert", "verify", "publish", "with"),
    *("to", "out", "state", "junit", "markdown", "html", "reports", "update-baseline"),
)
_NOT_SEARCHED = ("node_modules", "venv", "__pycache__", ".git", ".venv", ".skillspec")
_OTLP = "OTEL_EXPORTER_OTLP"


class Breakers(Struct, frozen=True, forbid_unknown_fields=True):
    """What breaks one forbid. Each name may be a pattern, such as `mcp__browser__*`."""

    tools: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """A name that can match nothing would make its forbid look kept."""
        wrong = [name for name in self.tools if "(" in name] + [
            name for name in self.programs if re.search(r"[\s/(]", name)
        ]
        if wrong:
            raise ValueError(
                f"{wrong[0]!r} can match no call, since only the bare names of tools and programs are recorded"
            )


class Settings(Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True):
    spec: list[str] = []
    spec_history: bool = False
    allow_unproven: bool = False
    allow: list[str] = []
    max_fail_rate: str | float | None = None
    baseline: str | None = None
    require_observed: bool = False
    boundary: str | None = None
    mask: list[str] = []
    content: Literal["full", "none"] = "full"
    profile: Literal["events", "attributes"] = "events"
    restamp: bool = False
    idle: str | None = None
    forbids: dict[str, Breakers] = {}

    endpoint: str | None = None
    protocol: str | None = None
    otlp_headers: dict[str, str] = {}
    keep: list[str] = []

    notes: list[str] = field(name="(notes)", default_factory=list)
    """What was left out of the project's file."""

    @property
    def idle_s(self) -> float | None:
        return None if self.idle is None else parse_duration_s(self.idle)


def user_file() -> str:
    """In one place on every system, as git's is. Loading platformdirs would add an eighth to every command's start."""
    given = os.environ.get("XDG_CONFIG_HOME", "")
    # A relative path would let the folder that we run in, which may be anybody's, supply the user's own settings.
    folder = given if os.path.isabs(given) else os.path.join(os.path.expanduser("~"), ".config")
    return os.path.join(folder, "skillspec-otel", "config.toml")


def load_settings(start: str = ".") -> Settings:
    """The project's beat the user's, but masks add up. Raises InputError."""
    users, projects, notes = _read(user_file()), {}, list[str]()
    if folder := project_folder(start):
        path = os.path.join(folder, PROJECT_FILE)
        projects = _read(path, leaving_out=_IN_NO_FILE + _ONLY_THE_USERS, notes=notes)
    merged = users | projects | {"mask": users.get("mask", []) + projects.get("mask", []), "(notes)": notes}
    if users.get("content") == "none":
        merged["content"] = "none"
    return msgspec.convert(merged, Settings)


def walk_project(top: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, less what is built or installed there."""
    for folder, folders, files in os.walk(top):
        yield folder, sorted(folders), files
        folders[:] = [name for name in sorted(folders) if name not in _NOT_SEARCHED]


def with_users_endpoint(environ: Mapping[str, str], endpoint: str | None = None) -> Mapping[str, str]:
    """The variables, over what the user's file says. Its protocol and headers are for its own endpoint and no other."""
    users = msgspec.convert(_read(user_file()), Settings)
    chosen = endpoint or endpoint_in(environ) or users.endpoint
    if not users.endpoint or chosen != users.endpoint:
        return environ
    headers = ",".join(f"{quote(name)}={quote(value)}" for name, value in users.otlp_headers.items())
    from_file = {f"{_OTLP}_ENDPOINT": chosen, f"{_OTLP}_PROTOCOL": users.protocol or "", f"{_OTLP}_HEADERS": headers}
    return from_file | {name: value for name, value in environ.items() if value.strip()}


def endpoint_in(environ: Mapping[str, str]) -> str:
    return environ.get(f"{_OTLP}_TRACES_ENDPOINT", "").strip() or environ.get(f"{_OTLP}_ENDPOINT", "").strip()


def read_text(path: str) -> str:
    with file_errors(path, "read"), open(path, "rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(path, "it is larger than 1 MiB", "Check that it is the right file")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(path, "it is not UTF-8 text", "Save it as UTF-8") from None


def _read(path: str, leaving_out: tuple[str, ...] = (), notes: list[str] | None = None) -> dict[str, Any]:
    if not os.path.isfile(path):
        return {}
    import tomllib

    try:
        given = {name.replace("_", "-"): value for name, value in tomllib.loads(read_text(path)).items()}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "Mend that line. Write each [heading] and name once, and a regular expression between single quotes"
        raise InputError(path, f"it is not valid TOML: {error}", advice) from None
    if notes is not None and (refused := [name for name in leaving_out if given.pop(name, None) is not None]):
        notes.append(
            f"{path} cannot set {', '.join(refused)}, which is ignored. Addresses, credentials, output paths and "
            "`keep` come only from options, variables and your own file of settings."
        )
    return _checked(_in_full(given, os.path.dirname(path)), path)


def _in_full(given: dict[str, Any], folder: str) -> dict[str, Any]:
    """With short forms spelled out, and paths that start from the file's own folder."""
    given |= {name: [given[name]] for name in _LISTS if isinstance(given.get(name), str)}
    if isinstance(forbids := given.get("forbids"), dict):
        forbids |= {name: {"tools": both, "programs": both} for name, both in forbids.items() if isinstance(both, list)}

    def from_here(path: object) -> object:
        return os.path.normpath(os.path.join(folder, os.path.expanduser(path))) if isinstance(path, str) else path

    given |= {name: from_here(given[name]) for name in ("boundary", "baseline") if name in given}
    return given | ({"spec": list(map(from_here, given["spec"]))} if isinstance(given.get("spec"), list) else {})


def _checked(given: dict[str, Any], path: str) -> dict[str, Any]:
    try:
        settings = msgspec.convert(given, Settings)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "there is no setting").replace("$.", "")
        page = "agents.md" if "`forbids" in problem else "settings.md"
        raise InputError(path, problem.replace("forbids[...]", "[forbids]"), f"Mend it; see docs/{page}") from None
    try:
        Policy(patterns=tuple(settings.mask), keep=tuple(settings.keep))
    except InputError as error:
        raise InputError(f"{path}, {error.place}", error.problem, error.next_step) from None
    if settings.idle is not None and settings.idle_s is None:
        raise InputError(path, f"idle is {settings.idle!r}", 'Write it like "90s" or "5m"')
    return given
