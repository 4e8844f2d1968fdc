"""Turns the options that the command line and the Python functions share into what the work takes.

An option that is None was not given. One that is empty, as from a shell variable that is not set, was: it is refused or
chooses nothing, and never falls back to a default that the user did not ask for.

What only some commands need is imported where it is used, since loading all of it would double their time to start.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from msgspec.structs import replace

from skillspec_otel import project
from skillspec_otel.backends import settings
from skillspec_otel.backends.settings import SendSettings, Target
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.project_file import project_folder
from skillspec_otel.model.times import Moment, parse_moment

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary
    from skillspec_otel.export.exporter import ExportOptions
    from skillspec_otel.ingest.source import Source
    from skillspec_otel.wire.policy import Policy

Patterns = str | Iterable[str]
PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

DEFAULT_DEADLINE_S = 3600.0
_QUERY_TIMEOUT_S = 120.0


class Access(TypedDict, total=False):
    """What a backend's query API needs. The OTLP exporter's credentials are for another server, and are never used."""

    headers: Mapping[str, str] | None
    token: str | None
    user: str | None
    tenant: str | None
    ca_cert: PathLike | None
    deadline: float | None
    """In seconds, for all the sending or all the pulling."""


class Telemetry(Access, total=False):
    """Which backend to pull from, and which runs to take from it or from files."""

    from_url: str | None
    run: str | Iterable[str] | None
    trace: str | Iterable[str] | None
    since: Moment | None
    until: Moment | None
    service: str | None
    skill: str | None
    where: Mapping[str, str] | None
    wait: float | None


def as_strings(one_or_many: Paths) -> tuple[str, ...]:
    many = [one_or_many] if isinstance(one_or_many, str | os.PathLike) else one_or_many
    return tuple(dict.fromkeys(os.fspath(each) for each in many))


def checked_path(path: PathLike, option: str) -> str:
    if not os.fspath(path):
        raise InputError(option, "the path is empty", "Check the variable that should hold it")
    return os.fspath(path)


def check_names(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def paths_or_default(paths: Paths | None) -> tuple[str, ...]:
    from skillspec_otel.runs.find import DEFAULT_FOLDER, default_paths

    if paths is not None:
        return tuple(checked_path(path, "PATH") for path in as_strings(paths))
    # An agent makes its runs wherever it happens to stand, and a gate must not pass on some of them.
    walk = project.walk_project(top) if (top := project_folder()) else iter(())
    in_project = (os.path.join(folder, DEFAULT_FOLDER) for folder, folders, _ in walk if ".skillspec" in folders)
    return tuple(map(os.path.relpath, filter(os.path.isdir, in_project))) or default_paths()


def destination(
    to: PathLike | None, endpoint: str | None, protocol: str | None, deadline: float | None = None
) -> str | SendSettings:
    """Where spans go: a file, `-` for standard output, or a backend. An option beats the OTEL_* variables."""
    if to is not None and endpoint is not None:
        raise InputError("--to", "a file does not go with --endpoint", "Choose a file or a backend")
    if to is not None:
        from skillspec_otel.runs.overwriting import check_is_no_runs_file

        check_is_no_runs_file(checked_path(to, "--to"), "--to")
        return os.fspath(to)
    exporter = "otlp" if endpoint is not None else settings.chosen_exporter(os.environ)
    if exporter == "none":
        advice = "Give --endpoint or --to, or set it to otlp"
        raise InputError(settings.EXPORTER_VARIABLE, "it is none, so nothing would be sent", advice)
    if exporter == "console":
        return "-"
    sending = send_settings(endpoint, protocol)
    return replace(sending, target=replace(sending.target, give_up_at=_give_up_at(deadline)))


def send_settings(endpoint: str | None, protocol: str | None) -> SendSettings:
    return settings.send_settings(project.with_users_endpoint(os.environ, endpoint), endpoint, protocol)


def is_endpoint_set() -> bool:
    """Whether the user has named one, and has not turned sending off."""
    is_named = bool(project.endpoint_in(project.with_users_endpoint(os.environ)))
    return is_named and settings.chosen_exporter(os.environ) == "otlp"


def query_target(url: str, access: Access) -> Target:
    url, headers = settings.split_credentials(url, "the backend's URL")
    if user := access.get("user"):
        headers |= settings.basic_auth(user)
    if token := access.get("token"):
        headers["authorization"] = f"Bearer {token.strip()}"
    if tenant := access.get("tenant"):
        headers["x-scope-orgid"] = tenant
    ca_cert = access.get("ca_cert")
    return Target(
        url=url,
        headers=settings.checked_headers({**headers, **(access.get("headers") or {})}, "the backend's headers"),
        ca_file=os.fspath(ca_cert) if ca_cert else None,
        timeout_s=_QUERY_TIMEOUT_S,
        give_up_at=_give_up_at(access.get("deadline")),
    )


def source_of(paths: Paths | None, boundary: PathLike | None = None, **options: Unpack[Telemetry]) -> Source:
    """With neither paths nor a backend, it is the default folder of runs."""
    from skillspec_otel.ingest.selection import Selection
    from skillspec_otel.ingest.source import Source

    check_names(options, Telemetry)
    now_ns, run_ids, trace_ids = time.time_ns(), options.get("run"), options.get("trace")
    selection = Selection(
        run_ids=None if run_ids is None else as_strings(run_ids),
        trace_ids=None if trace_ids is None else tuple(map(_trace_id, as_strings(trace_ids))),
        since_ns=parse_moment(options.get("since"), now_ns, "--since"),
        until_ns=parse_moment(options.get("until"), now_ns, "--until"),
        service=options.get("service"),
        skill=options.get("skill"),
        where=tuple((options.get("where") or {}).items()),
    )
    if selection.since_ns and selection.until_ns and selection.since_ns >= selection.until_ns:
        raise InputError("--since", "it is not before --until", "Swap them")
    url = options.get("from_url")
    return Source(
        backend=None if url is None else query_target(url, options),
        boundary=None if boundary is None else _boundary(boundary),
        paths=() if paths is None and url is not None else paths_or_default(paths),
        selection=selection,
        wait_s=options.get("wait"),
    )


def policy_of(
    content: Literal["full", "none"] | None, mask: Patterns | None, keep: Patterns | None, folder: str = "."
) -> Policy:
    """With what the files of settings add, as found from `folder`."""
    from skillspec_otel.wire.policy import Policy, as_patterns

    in_files = project.load_settings(folder)
    patterns = as_patterns([*as_patterns(mask or ()), *in_files.mask])
    return Policy(content or in_files.content, patterns, as_patterns([*as_patterns(keep or ()), *in_files.keep]))


def export_options(
    policy: Policy,
    profile: str,
    *,
    restamp: bool,
    idle: float | None = None,
    final: bool = False,
) -> ExportOptions:
    from skillspec_otel.export.exporter import DEFAULT_IDLE_S, ExportOptions

    if profile not in ("events", "attributes"):
        raise InputError("profile", f"{profile!r} is not a choice", "Use 'events' or 'attributes'")
    return ExportOptions(
        policy=policy,
        span_events=profile == "events",
        restamp=restamp,
        idle_s=DEFAULT_IDLE_S if idle is None else idle,
        final=final,
        resource=settings.resource_settings(os.environ),
        link=settings.traceparent(os.environ),
    )


def _give_up_at(deadline_s: float | None) -> float:
    return time.time() + (DEFAULT_DEADLINE_S if deadline_s is None else deadline_s)


def _boundary(path: PathLike) -> Boundary:
    from skillspec_otel.conventions.boundary import load_boundary

    return load_boundary(path)


def _trace_id(text: str) -> str:
    text = text.strip().lower()
    if not re.fullmatch("(0x)?[0-9a-f]{1,32}", text):
        raise InputError("--trace", f"{text!r} is not a trace id", "Give its 32 hex digits, or use --run for a run id")
    return text.removeprefix("0x").zfill(32)
