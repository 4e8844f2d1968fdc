"""HTTP to one server, with TLS, proxies and retries. It follows no redirect, so no credential reaches another host."""

import math
import os
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from skillspec_otel.backends.deadline import POOLS_WITH_DEADLINES, answer_within
from skillspec_otel.backends.retry import Retries, TryAgainError
from skillspec_otel.backends.settings import Target, split_credentials
from skillspec_otel.model.errors import BackendError, InputError
from skillspec_otel.model.version import __version__

CONNECTIONS = 8
_RETRYABLE = (429, 502, 503, 504)
_LONGEST_REFUSAL_BYTES = 4096
_TITLE = re.compile("<title>([^<]*)", re.IGNORECASE)


class Connection:
    def __init__(self, target: Target, retries: Retries) -> None:
        self.target = target
        self._retries = retries
        self._pool = _pool(target)
        self._pool.pool_classes_by_scheme = POOLS_WITH_DEADLINES

    def request[T](
        self,
        url: str,
        handle: Callable[[BaseHTTPResponse], T],
        *,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        most_s: float = math.inf,
    ) -> T:
        """GET, or POST `body`. `handle` reads the answer, and is tried again too if the connection breaks."""
        all_headers = {"user-agent": f"skillspec-otel/{__version__}", **dict(self.target.headers), **(headers or {})}

        def attempt() -> T:
            limit_s = min(self.target.time_for_request_s(), most_s)
            try:
                with answer_within(limit_s, self.target.give_up_at):
                    response = self._pool.request(
                        "GET" if body is None else "POST",
                        url,
                        body=body,
                        headers=all_headers,
                        redirect=False,
                        preload_content=False,
                        timeout=limit_s,
                    )
                with response:
                    if response.status in _RETRYABLE or (response.status == 413 and _retry_after_s(response)):
                        error = self.refusal(response, "Wait for it to recover, and try again")
                        raise TryAgainError(error, answered=True, after_s=_retry_after_s(response))
                    return handle(response)
            except exceptions.SSLError as failure:
                advice = "Check the scheme and port, and give its CA (OTEL_EXPORTER_OTLP_CERTIFICATE, or --ca-cert)"
                raise BackendError(
                    self.target.shown, f"TLS failed: {self.target.redact(str(failure))}", advice
                ) from None
            except exceptions.HTTPError as failure:
                self.target.time_for_request_s()  # if that is why it failed, say so
                error = BackendError(
                    self.target.shown, _unreachable(failure), "Check that it is running at this address"
                )
                raise TryAgainError(error, answered=False) from None

        return self._retries.run(attempt, self.target.give_up_at)

    def refusal(self, response: BaseHTTPResponse, advice: str, kind: type[BackendError] = BackendError) -> BackendError:
        status = response.status
        if 300 <= status < 400:
            there = self.target.redact(response.headers.get("location", "").partition("?")[0].rpartition("@")[2])
            advice = "Give the final address, and credentials if this is a login: redirects are not followed"
            return kind(self.target.shown, f"it redirects (HTTP {status}) to {there or 'no address'}", advice)
        if status in (401, 403):
            advice = "Check the credentials and the tenant"
        is_protobuf = "protobuf" in response.headers.get("content-type", "")
        said = self.target.redact(words_in(response.read(_LONGEST_REFUSAL_BYTES), is_protobuf=is_protobuf))
        return kind(self.target.shown, f"it answered HTTP {status}{said and f': {said}'}", advice)

    def close(self) -> None:
        self._pool.clear()


def words_in(body: bytes, *, is_protobuf: bool = False) -> str:
    """What a server says in an answer: its text, a web page's title, or the message of OTLP's `Status`."""
    if is_protobuf:
        from google.protobuf.message import DecodeError
        from google.rpc.status_pb2 import Status

        with suppress(DecodeError):
            body = Status.FromString(body).message.encode() or body
    text = "".join(c if c.isprintable() else " " for c in body.decode(errors="ignore")).strip()
    if text.startswith("<"):
        text = title[1] if (title := _TITLE.search(text)) else ""
    return text.rstrip(". ")


def _unreachable(failure: exceptions.HTTPError) -> str:
    if isinstance(failure, exceptions.NewConnectionError):
        return f"cannot connect: {getattr(failure.__cause__, 'strerror', None) or 'no route to it'}"
    if isinstance(failure, exceptions.ProxyError):
        return "cannot connect through the proxy"
    if isinstance(failure, exceptions.TimeoutError):
        return "it did not answer in time"
    return "the connection broke, or the port does not speak HTTP (4317 is gRPC's)"


def _retry_after_s(response: BaseHTTPResponse) -> float | None:
    with suppress(exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response)
    return None


def _tls(target: Target) -> ssl.SSLContext:
    place = target.ca_file
    try:
        context = ssl.create_default_context(cafile=target.ca_file)
        if place := target.client_certificate_file:
            context.load_cert_chain(place, target.client_key_file)
    except OSError as error:
        raise InputError(place, f"cannot load the certificate: {error.strerror}", "Give a PEM file") from None
    return context


def _pool(target: Target) -> urllib3.PoolManager:
    parts = urlsplit(target.url)
    options = {"retries": False, "timeout": target.timeout_s, "maxsize": CONNECTIONS}
    if parts.scheme == "https":
        options["ssl_context"] = _tls(target)  # type: ignore[assignment]
    if any(name.lower() == f"{parts.scheme}_proxy" for name in os.environ):
        from urllib.request import getproxies, proxy_bypass  # slow to import

        if (proxy := getproxies().get(parts.scheme)) and not proxy_bypass(unquote(parts.netloc)):
            proxy, credentials = split_credentials(proxy, f"{parts.scheme.upper()}_PROXY")
            proxy_headers = {f"proxy-{name}": value for name, value in credentials.items()}
            return urllib3.ProxyManager(proxy, proxy_headers=proxy_headers, **options)  # type: ignore[arg-type]
    return urllib3.PoolManager(**options)  # type: ignore[arg-type]
