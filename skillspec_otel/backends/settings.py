"""Where and how to send. This is the one reading of the OTEL_* variables, for the commands and the Recorder alike."""

# Slow to import, and work on files needs neither. Python 3.14 does not know this setting.
__lazy_modules__ = ["base64", "urllib.parse"]

import math
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from skillspec_otel.model.errors import BackendError, InputError
from skillspec_otel.model.spans import Attributes
from skillspec_otel.model.text import first_words

Exporter = Literal["otlp", "console", "none"]
EXPORTER_VARIABLE = "OTEL_TRACES_EXPORTER"
PROTOCOLS = ("http/protobuf", "http/json", "grpc")
BACKENDS = ("jaeger", "tempo", "zipkin", "phoenix", "mlflow")

_NO_LIMIT_S = 86_400.0
_FEWEST_MILLISECONDS = 100
_SPAN_LIMITS = ("OTEL_ATTRIBUTE", "OTEL_SPAN_ATTRIBUTE", "OTEL_SPAN_EVENT", "OTEL_EVENT")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_GRPC_BY_DNS = re.compile(r"dns:(?:///)?([^/]*[^/\d][^/]*)")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?:-.*)?")

_HEADERS_OF_PLACES = ("x-mlflow-experiment-id", "x-project-name")


class Target(Struct, frozen=True, kw_only=True):
    """A server, and what it takes to talk to it. Only `shown` may be printed."""

    url: str
    headers: tuple[tuple[str, str], ...] = ()
    ca_file: str | None = None
    client_certificate_file: str | None = None
    client_key_file: str | None = None
    timeout_s: float = 10.0
    """For one request and its whole answer."""
    give_up_at: float = math.inf
    """The time by which all requests must be done, in seconds since 1970."""

    @property
    def shown(self) -> str:
        return self.url.partition("?")[0]

    @property
    def seconds_left(self) -> float:
        return self.give_up_at - time.time()

    def time_for_request_s(self) -> float:
        """Raises BackendError once the deadline has passed."""
        if (left_s := self.seconds_left) <= 0:
            raise BackendError(self.shown, "the deadline passed before all was done", "Check it, or raise --deadline")
        return min(left_s, self.timeout_s)

    def has_origin_of(self, other: Target) -> bool:
        ours, theirs = (
            urlsplit(url.lower().replace("//127.0.0.1:", "//localhost:", 1)) for url in (self.url, other.url)
        )
        return ours[:2] == theirs[:2]

    def __repr__(self) -> str:
        return f"Target({self.shown})"

    def redact(self, text: str) -> str:
        """A server's words, without any credential of ours that it echoes."""
        query = urlsplit(self.url).query
        secrets = [word for name, value in self.headers if name not in _HEADERS_OF_PLACES for word in value.split()]
        secrets += re.findall("=([^&]+)", query)
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "[MASKED]") if len(secret) > 3 else text
        return first_words(text, 300)


class SendSettings(Struct, frozen=True):
    target: Target
    protocol: str
    compression: str

    @property
    def is_json(self) -> bool:
        return self.protocol == "http/json"


class QuerySettings(Struct, frozen=True):
    target: Target
    kind: str | None = None
    """One of BACKENDS, or None to find out."""
    projects: tuple[str, ...] | None = None
    """Phoenix's projects or MLflow's experiments, by name or id; None for all."""


def split_credentials(url: str, place: str) -> tuple[str, dict[str, str]]:
    """The URL without its `user:password@`, and the header that stands for those."""
    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        is_valid = False
    if not is_valid or "@" in parts.path:
        advice = "Write it like http://localhost:4318, with any special character in a password percent-encoded"
        raise InputError(place, "it is not an http or https URL", advice)
    credentials, _, host = parts.netloc.rpartition("@")
    bare = parts._replace(netloc=host, fragment="").geturl()
    return bare, basic_auth(unquote(credentials)) if credentials else {}


def basic_auth(user_and_password: str) -> dict[str, str]:
    pair = user_and_password if ":" in user_and_password else f"{user_and_password}:"
    return {"authorization": f"Basic {b64encode(pair.encode()).decode()}"}


def checked_headers(headers: Mapping[str, str], place: str) -> tuple[tuple[str, str], ...]:
    for number, (name, value) in enumerate(headers.items(), 1):
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise InputError(place, f"header {number} is not valid in HTTP", "Use printable ASCII, on one line")
    return tuple({name.lower(): value for name, value in headers.items()}.items())


def with_path(url: str, path: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/") + path).geturl()


def _pairs(text: str, place: str) -> dict[str, str]:
    pairs = {}
    for number, pair in enumerate(filter(str.strip, text.split(",")), 1):
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise InputError(place, f"entry {number} is not NAME=VALUE", "Write a comma inside a value as %2C")
        pairs[unquote(name.strip())] = unquote(value.strip())
    return pairs


def chosen_exporter(environ: Mapping[str, str]) -> Exporter:
    """Where spans go when no option says. Of a list, OTLP counts before the console."""
    names = {name.strip().lower() for name in environ.get(EXPORTER_VARIABLE, "").split(",")} - {""}
    if not names or "otlp" in names:
        return "otlp"
    if "console" in names:
        return "console"
    if names == {"none"}:
        return "none"
    problem = f"{environ[EXPORTER_VARIABLE]!r} is not supported"
    raise InputError(EXPORTER_VARIABLE, problem, "Use otlp, console or none. A Collector can forward OTLP to any other")


def send_settings(environ: Mapping[str, str], endpoint: str | None = None, protocol: str | None = None) -> SendSettings:
    def setting(name: str, default: str = "") -> tuple[str, str]:
        names = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
        return next(((environ[n].strip(), n) for n in names if environ.get(n, "").strip()), (default, names[1]))

    def choice(value: str, place: str, choices: tuple[str, ...]) -> str:
        if value.lower() not in choices:
            raise InputError(place, f"{value!r} is not supported", f"Use one of {', '.join(choices)}")
        return value.lower()

    protocol, place = setting("PROTOCOL", PROTOCOLS[0]) if protocol is None else (protocol, "--protocol")
    protocol = choice(protocol, place, PROTOCOLS)
    default_url = "http://localhost:4317" if protocol == "grpc" else "http://localhost:4318"
    url, place = setting("ENDPOINT", default_url) if endpoint is None else (endpoint, "--endpoint")
    if by_dns := _GRPC_BY_DNS.fullmatch(url.strip()):
        if protocol != "grpc":
            raise InputError(place, "it is an address for gRPC", "Add --protocol grpc, or write it as an http URL")
        url = by_dns[1]  # which gRPC resolves by DNS in any case
    if protocol == "grpc" and "://" not in url and setting("INSECURE")[0].lower() != "true":
        url = f"https://{url}"
    url, credentials = split_credentials(url, place)
    if protocol != "grpc" and "TRACES" not in place and not urlsplit(url).path.rstrip("/").endswith("/v1/traces"):
        url = with_path(url, "/v1/traces")
    headers, headers_place = setting("HEADERS")
    target = Target(
        url=url,
        headers=checked_headers(_pairs(headers, headers_place) | credentials, headers_place),
        ca_file=setting("CERTIFICATE")[0] or None,
        client_certificate_file=setting("CLIENT_CERTIFICATE")[0] or None,
        client_key_file=setting("CLIENT_KEY")[0] or None,
        timeout_s=_timeout_s(*setting("TIMEOUT", "10000")),
    )
    return SendSettings(target, protocol, choice(*setting("COMPRESSION", "none"), ("none", "gzip", "deflate")))


def _timeout_s(text: str, place: str) -> float:
    if not re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        raise InputError(place, f"{text!r} is not a number of milliseconds", "Write it like 10000")
    # The specification says milliseconds, and 0 for no limit. Python's SDK reads seconds, and its users write those.
    number = float(text)
    if number == 0:
        return _NO_LIMIT_S
    return number / 1000 if number >= _FEWEST_MILLISECONDS else number


def resource_settings(environ: Mapping[str, str]) -> Attributes:
    resource = _pairs(environ.get("OTEL_RESOURCE_ATTRIBUTES", ""), "OTEL_RESOURCE_ATTRIBUTES")
    if service := environ.get("OTEL_SERVICE_NAME", "").strip():
        resource["service.name"] = service
    return resource


def is_sdk_disabled(environ: Mapping[str, str]) -> bool:
    return environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def span_limits(environ: Mapping[str, str]) -> dict[str, int]:
    """The limits on attributes and events that are set for a host's SDK, by variable."""
    limits = {
        name: value for name, value in environ.items() if name.startswith(_SPAN_LIMITS) and name.endswith("_LIMIT")
    }
    return {name: int(value) for name, value in sorted(limits.items()) if value.isdecimal()}


def traceparent(environ: Mapping[str, str]) -> tuple[str, str] | None:
    """The trace and span that started this process. A malformed value is ignored, as W3C Trace Context says."""
    found = _TRACEPARENT.fullmatch(environ.get("TRACEPARENT", "").strip())
    return (found[1], found[2]) if found else None
