"""Turns the options that the command line and the Python functions share into what the work takes.

An option that is None was not given. One that is empty, as from a shell variable that is not set, was: it is refused or
chooses nothing, and never falls back to a default that the user did not ask for.

What only some commands need is imported where it is used, since loading all of it would double their time to start.
"""

import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack, cast

from msgspec.structs import replace

from skillspec_otel import project
from skillspec_otel.backends import settings
from skillspec_otel.backends.settings import QuerySettings, SendSettings, Target
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.project_file import project_folder
from skillspec_otel.model.times import Moment, parse_moment

if TYPE_CHECKING:
    from skillspec_otel.conventions.boundary import Boundary
    from skillspec_otel.export.exporter import ExportOptions
    from skillspec_otel.ingest.source import Source
    from skillspec_otel.wire.policy import Policy

type Patterns = str | Iterable[str]
type PathLike = str | os.PathLike[str]
type Paths = PathLike | Iterable[PathLike]

DEFAULT_DEADLINE_S = 3600.0
TOKEN_VARIABLE, USER_VARIABLE = "SKILLSPEC_OTEL_TOKEN", "SKILLSPEC_OTEL_USER"
_QUERY_TIMEOUT_S = 120.0


class Access(TypedDict, total=False):
    """What a backend needs from those who call it. `send_settings` says when it goes to the OTLP endpoint too."""

    backend: str | None
    """The kind of query API, if it should not be detected."""
    headers: Mapping[str, str] | None
    token: str | None
    user: str | None
    tenant: str | None
    ca_cert: PathLike | None
    deadline: float | None
    """In seconds, for all the sending or all the pulling."""


class Sending(NamedTuple):
    """The options that say where spans go, and with what."""

    to: PathLike | None = None
    endpoint: str | None = None
    protocol: str | None = None
    otlp_headers: Mapping[str, str] | None = None
    access: Access = Access()
    query_url: str | None = None
    """The query API that the same command calls, if any."""


class Telemetry(Access, total=False):
    """Which backend to pull from, and which runs to take from it or from files."""

    from_url: str | None
    project: str | Iterable[str] | None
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


def access_among(options: Mapping[str, Any]) -> Access:
    return cast(Access, {name: options[name] for name in Access.__annotations__})


def paths_or_default(paths: Paths | None) -> tuple[str, ...]:
    from skillspec_otel.runs.find import DEFAULT_FOLDER, default_paths

    if paths is not None:
        return tuple(checked_path(path, "PATH") for path in as_strings(paths))
    # An agent makes its runs wherever it happens to stand, and a gate must not pass on some of them.
    walk = project.walk_project(top) if (top := project_folder()) else iter(())
    in_project = (os.path.join(folder, DEFAULT_FOLDER) for folder, folders, _ in walk if ".skillspec" in folders)
    return tuple(map(os.path.relpath, filter(os.path.isdir, in_project))) or default_paths()


def destination(sending: Sending) -> str | SendSettings:
    """Where spans go: a file, `-` for standard output, or a backend. An option beats the OTEL_* variables."""
    if sending.to is not None and sending.endpoint is not None:
        raise InputError("--to", "a file does not go with --endpoint", "Choose a file or a backend")
    if sending.to is not None:
        from skillspec_otel.runs.overwriting import check_is_no_runs_file

        check_is_no_runs_file(checked_path(sending.to, "--to"), "--to")
        return os.fspath(sending.to)
    exporter = "otlp" if sending.endpoint is not None else settings.chosen_exporter(os.environ)
    if exporter == "none":
        advice = "Give --endpoint or --to, or set it to otlp"
        raise InputError(settings.EXPORTER_VARIABLE, "it is none, so nothing would be sent", advice)
    return "-" if exporter == "console" else send_settings(sending)


def send_settings(sending: Sending) -> SendSettings:
    """Credentials for a query API go to the endpoint only if that is the same server, as with Phoenix and MLflow."""
    environ = project.with_users_endpoint(os.environ, sending.endpoint)
    chosen = settings.send_settings(environ, sending.endpoint, sending.protocol)
    target, headers = chosen.target, dict(chosen.target.headers)
    if sending.query_url is None:
        headers |= _headers_in(sending.access)
        target = replace(target, ca_file=_ca_file_in(sending.access) or target.ca_file)
    elif (query := query_settings(sending.query_url, sending.access).target).has_origin_of(target):
        # One server may take one key for reading and another for writing.
        headers |= {name: value for name, value in query.headers if name != "authorization" or name not in headers}
        target = replace(target, ca_file=target.ca_file or query.ca_file)
    headers.update(settings.checked_headers(sending.otlp_headers or {}, "--otlp-header"))
    give_up_at = _give_up_at(sending.access.get("deadline"))
    return replace(chosen, target=replace(target, headers=tuple(headers.items()), give_up_at=give_up_at))


def is_endpoint_set() -> bool:
    """Whether the user has named one, and has not turned sending off."""
    is_named = bool(project.endpoint_in(project.with_users_endpoint(os.environ)))
    return is_named and settings.chosen_exporter(os.environ) == "otlp"


def query_settings(url: str, access: Access, projects: str | Iterable[str] | None = None) -> QuerySettings:
    """The OTLP exporter's credentials are never used here."""
    url, headers = settings.split_credentials(url, "the backend's URL")
    headers |= _headers_in(Access(token=os.environ.get(TOKEN_VARIABLE), user=os.environ.get(USER_VARIABLE)))
    if (kind := access.get("backend")) not in (None, *settings.BACKENDS):
        raise InputError("--backend", f"{kind!r} is not a choice", f"Use one of {', '.join(settings.BACKENDS)}")
    target = Target(
        url=url,
        headers=tuple((headers | _headers_in(access)).items()),
        ca_file=_ca_file_in(access),
        timeout_s=_QUERY_TIMEOUT_S,
        give_up_at=_give_up_at(access.get("deadline")),
    )
    return QuerySettings(target, kind, None if projects is None else as_strings(projects))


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
    if url is None and (options.get("project") is not None or options.get("backend") is not None):
        raise InputError("--project and --backend", "they say how to pull from a backend", "Add --from URL")
    return Source(
        backend=None if url is None else query_settings(url, options, options.get("project")),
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


def _headers_in(access: Access) -> dict[str, str]:
    headers = settings.basic_auth(user) if (user := access.get("user")) else {}
    if token := access.get("token"):
        headers["authorization"] = f"Bearer {token.strip()}"
    if tenant := access.get("tenant"):
        headers["x-scope-orgid"] = tenant
    return dict(settings.checked_headers({**headers, **(access.get("headers") or {})}, "the backend's headers"))


def _ca_file_in(access: Access) -> str | None:
    return os.fspath(ca_cert) if (ca_cert := access.get("ca_cert")) else None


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
