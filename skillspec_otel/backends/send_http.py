"""OTLP/HTTP."""

from __future__ import annotations

import zlib
from contextlib import suppress

import msgspec
from urllib3 import BaseHTTPResponse

from skillspec_otel.backends.connection import Connection
from skillspec_otel.backends.retry import Retries
from skillspec_otel.backends.sender import Sender, TooLargeError
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.model.errors import BackendError, RejectedError

_WINDOW_BITS = {"gzip": 31, "deflate": 15}
_ALL_ACCEPTED = b"\n\0"  # an empty partial_success, which is the Collector's yes
_LONGEST_ANSWER_BYTES = 2**16


class HttpSender(Sender):
    def __init__(self, settings: SendSettings, retries: Retries) -> None:
        super().__init__(settings, retries)
        self._connection = Connection(settings.target, retries)

    def post(self, body: bytes) -> None:
        headers = {"content-type": "application/json" if self.settings.is_json else "application/x-protobuf"}
        if window_bits := _WINDOW_BITS.get(self.settings.compression):
            body = zlib.compress(body, 3, window_bits)
            headers["content-encoding"] = self.settings.compression
        self._connection.request(self.settings.target.url, self._check, body=body, headers=headers)

    def close(self) -> None:
        self._connection.close()

    def _check(self, response: BaseHTTPResponse) -> None:
        if response.status == 413:
            raise TooLargeError
        if response.status == 400:
            refusal = self._connection.refusal(response, "See its log for why", RejectedError)
            # The Collector's answer to a body over its limit.
            raise TooLargeError if "too large" in refusal.problem else refusal
        if not 200 <= response.status < 300:
            raise self._connection.refusal(response, "Check that this is an OTLP/HTTP endpoint, such as port 4318")
        try:
            answer = _partial_success(response.read(_LONGEST_ANSWER_BYTES), response.headers.get("content-type", ""))
        except (ValueError, TypeError, AttributeError):
            raise BackendError(
                self.settings.target.shown,
                f"it answered HTTP {response.status}, but not as OTLP does: a login page, perhaps",
                "Check that this is an OTLP/HTTP endpoint, such as port 4318, and give any credentials it needs",
            ) from None
        self.check_accepted(*answer)


def _partial_success(body: bytes, content_type: str) -> tuple[int, str]:
    if "html" in content_type.lower() or body.lstrip().startswith(b"<"):
        raise ValueError("a web page")
    if body.strip().lower() in (b"", b"ok") or body == _ALL_ACCEPTED:
        return 0, ""
    if body.startswith(b"{") or "json" in content_type:
        answer = msgspec.json.decode(body)
        if answer.get("error"):
            raise ValueError("an error")
        partial = answer.get("partialSuccess") or answer.get("partial_success") or {}
        rejected = partial.get("rejectedSpans") or partial.get("rejected_spans") or 0
        return int(rejected), str(partial.get("errorMessage") or partial.get("error_message") or "")
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    with suppress(DecodeError):
        if (reply := ExportTraceServiceResponse.FromString(body)).HasField("partial_success"):
            return reply.partial_success.rejected_spans, reply.partial_success.error_message
    raise ValueError("some other message")
