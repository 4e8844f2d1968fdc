"""Opens the sender for a protocol."""

from skillspec_otel.backends.retry import PATIENCE_S, Retries
from skillspec_otel.backends.sender import Sender
from skillspec_otel.backends.settings import SendSettings


def open_sender(settings: SendSettings, patience_s: float = PATIENCE_S) -> Sender:
    # Each stands on a library that is slow to import.
    if settings.protocol == "grpc":
        from skillspec_otel.backends.send_grpc import GrpcSender

        return GrpcSender(settings, Retries(patience_s))
    from skillspec_otel.backends.send_http import HttpSender

    return HttpSender(settings, Retries(patience_s))
