"""What `doctor` can say without sending anything: the settings in force, and what is wrong with them."""

import os
from typing import Literal

from msgspec import Struct

from skillspec_otel.backends import settings
from skillspec_otel.model.errors import InputError
from skillspec_otel.runs.skillspec import INSTALL, find_skillspec
from skillspec_otel.system.processes import run_program
from skillspec_otel.system.time_limits import time_limit_s
from skillspec_otel.wire import keys
from skillspec_otel.wire.masking import resource_to_send
from skillspec_otel.wire.policy import Policy

_VERSION_LIMIT_S = 10.0


class Check(Struct):
    name: str
    status: Literal["ok", "warning", "failed"]
    found: str
    mend: str = ""


def configuration(sending: settings.SendSettings) -> dict[str, str]:
    target = sending.target
    resource = resource_to_send(settings.resource_settings(os.environ), Policy())
    shown = {
        "endpoint": target.shown,
        "protocol": sending.protocol,
        "compression": sending.compression,
        "timeout": f"{target.timeout_s:g} s",
        "headers": ", ".join(f"{name}={keys.MASK}" for name, _ in target.headers),
        "CA": target.ca_file,
        "client certificate": target.client_certificate_file,
        "resource": ", ".join(f"{key}={value}" for key, value in resource.items()),
    }
    return {name: value for name, value in shown.items() if value}


def local_checks() -> list[Check]:
    checks = [_check_aligner(), *_check_exporter()]
    for name, limit in settings.span_limits(os.environ).items():
        least = keys.MAX_STRING_BYTES if "LENGTH" in name else keys.MAX_EVENTS
        if limit < least:
            found = f"{name}={limit} cuts what a Recorder sends through the host's tracer"
            checks.append(Check("SDK limits", "warning", found, f"Raise it to {least}"))
    if settings.is_sdk_disabled(os.environ):
        checks.append(Check("SDK", "warning", "OTEL_SDK_DISABLED is set, so a Recorder sends nothing", "Unset it"))
    return checks


def _check_aligner() -> Check:
    if not (program := find_skillspec()):
        return Check("aligner", "warning", "skillspec was not found, so no run can be begun or judged here", INSTALL)
    try:
        version = run_program([program, "--version"], limit_s=time_limit_s(_VERSION_LIMIT_S)).output
    except InputError as error:
        return Check("aligner", "warning", f"{error.place}: {error.problem}", error.next_step)
    return Check("aligner", "ok", f"{version.decode(errors='replace').strip()} at {program}")


def _check_exporter() -> list[Check]:
    try:
        exporter = settings.chosen_exporter(os.environ)
    except InputError as error:
        return [Check("exporter", "warning", f"{error.place}: {error.problem}", error.next_step)]
    if exporter == "otlp":
        return []
    found = f"{settings.EXPORTER_VARIABLE} is {exporter}, so nothing goes to the endpoint unless --endpoint names it"
    return [Check("exporter", "warning", found, "Unset it, or set it to otlp")]
