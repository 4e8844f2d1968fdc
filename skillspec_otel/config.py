"""Turns the options that the command line and the Python functions share into what the jobs take."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from skillspec_otel.backends.settings import Target, basic_auth, checked_headers, split_credentials
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.times import Moment, parse_moment

if TYPE_CHECKING:
    from skillspec_otel.export.exporter import ExportOptions
    from skillspec_otel.ingest.index import Labeller
    from skillspec_otel.ingest.read import Source

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_QUERY_TIMEOUT_S = 120.0


class Access(TypedDict, total=False):
    """What a backend's query API needs. The OTLP exporter's credentials are for another server, and are never used."""

    headers: Mapping[str, str] | None
    token: str | None
    user: str | None
    tenant: str | None
    ca_cert: PathLike | None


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


def as_strings(one_or_many: Paths | None) -> tuple[str, ...]:
    many = [one_or_many] if isinstance(one_or_many, str | os.PathLike) else one_or_many or ()
    return tuple(dict.fromkeys(os.fspath(each) for each in many))


def check_names(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def query_target(url: str, access: Access) -> Target:
    url, headers = split_credentials(url, "the backend's URL")
    if user := access.get("user"):
        headers |= basic_auth(user)
    if token := access.get("token"):
        headers["authorization"] = f"Bearer {token.strip()}"
    if tenant := access.get("tenant"):
        headers["x-scope-orgid"] = tenant
    return Target(
        url=url,
        headers=checked_headers({**headers, **(access.get("headers") or {})}, "the backend's headers"),
        ca_file=next(iter(as_strings(access.get("ca_cert"))), None),
        timeout_s=_QUERY_TIMEOUT_S,
    )


def source_of(files: Paths | None, labeller: Labeller | None = None, **options: Unpack[Telemetry]) -> Source:
    from skillspec_otel.ingest.read import Source
    from skillspec_otel.ingest.selection import Selection

    check_names(options, Telemetry)
    now_ns = time.time_ns()
    selection = Selection(
        run_ids=as_strings(options.get("run")),
        trace_ids=tuple(map(_trace_id, as_strings(options.get("trace")))),
        since_ns=parse_moment(options.get("since"), now_ns, "--since"),
        until_ns=parse_moment(options.get("until"), now_ns, "--until"),
        service=options.get("service"),
        skill=options.get("skill"),
        where=tuple((options.get("where") or {}).items()),
    )
    if selection.since_ns and selection.until_ns and selection.since_ns >= selection.until_ns:
        raise InputError("--since", "it is not before --until", "Swap them")
    backend = query_target(url, options) if (url := options.get("from_url")) else None
    wait_s = options.get("wait") or 0
    return Source(files=as_strings(files), backend=backend, selection=selection, wait_s=wait_s, labeller=labeller)


def export_options(
    content: Literal["full", "none"], mask: str | Iterable[str], profile: str, *, restamp: bool
) -> ExportOptions:
    from skillspec_otel.backends.settings import resource_settings, traceparent
    from skillspec_otel.export.exporter import ExportOptions
    from skillspec_otel.wire.masking import Policy

    if profile not in ("events", "attributes"):
        raise InputError("profile", f"{profile!r} is not a choice", "Use 'events' or 'attributes'")
    return ExportOptions(
        policy=Policy(content, tuple(sorted(as_strings(mask)))),
        span_events=profile == "events",
        restamp=restamp,
        resource=resource_settings(os.environ),
        link=traceparent(os.environ),
    )


def _trace_id(text: str) -> str:
    if not re.fullmatch("(0x)?[0-9a-f]{1,32}", text := text.strip().lower()):
        raise InputError("--trace", f"{text!r} is not a trace id", "Give its 32 hex digits, or use --run for a run id")
    return text.removeprefix("0x").zfill(32)
