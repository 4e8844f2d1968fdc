"""What the body of a 2xx answer to OTLP/HTTP says. Servers put anything there, so it is a yes unless it says no."""

import re
from contextlib import suppress
from typing import Any

import msgspec

_ALL_ACCEPTED = b"\n\0"  # an empty partial_success, which is the Collector's yes
_WORDS_OF_REFUSAL = re.compile(
    r"\b(?:sign|log)[ -]?in\b|unauthori[sz]ed|unauthenticated|authentication|forbidden|denied|not found"
    r"|\binvalid\b|\bexpired\b|^\W*(?:error|fail|reject)",
    re.IGNORECASE,
)
_MEMBERS_WITH_WORDS = ("message", "msg", "detail", "status")


class NotAcceptedError(ValueError):
    pass


def rejected_spans_in(body: bytes) -> tuple[int, str]:
    """How many the server did not take, and why. Raises NotAcceptedError on a web page or words of refusal."""
    if not body or body == _ALL_ACCEPTED:
        return 0, ""
    text = body.decode("utf-8-sig", errors="replace").strip()
    if body.startswith(b"{") or (text.startswith("{") and text.endswith("}")):  # protobuf can begin with "\n{"
        try:
            return _rejected_in_json(msgspec.json.decode(text))
        except ValueError, TypeError, AttributeError, RecursionError:
            raise NotAcceptedError from None
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    with suppress(DecodeError):
        if (reply := ExportTraceServiceResponse.FromString(body)).HasField("partial_success"):
            return reply.partial_success.rejected_spans, reply.partial_success.error_message
    if text.startswith("<") or _WORDS_OF_REFUSAL.search(text):
        raise NotAcceptedError
    return 0, ""


def _rejected_in_json(answer: dict[str, Any]) -> tuple[int, str]:
    words = [answer[name] for name in _MEMBERS_WITH_WORDS if isinstance(answer.get(name), str)]
    says_no = answer.get("error") or answer.get("errors") or answer.get("success") is False or answer.get("ok") is False
    if says_no or any(map(_WORDS_OF_REFUSAL.search, words)):
        raise NotAcceptedError
    partial = answer.get("partialSuccess") or answer.get("partial_success") or {}
    rejected = partial.get("rejectedSpans") or partial.get("rejected_spans") or 0
    return int(rejected), str(partial.get("errorMessage") or partial.get("error_message") or "")
