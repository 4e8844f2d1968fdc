"""Sends spans over OTLP and believes only a clear yes. The stock exporters report several kinds of loss as success."""

from __future__ import annotations

from abc import ABC, abstractmethod

from skillspec_otel.backends.retry import PATIENCE_S, Retries
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.formats.common import halves, requests
from skillspec_otel.model.errors import BackendError, RejectedError
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted


class TooLargeError(Exception):
    pass


class Sender(ABC):
    def __init__(self, settings: SendSettings, retries: Retries) -> None:
        self.settings = settings
        self.retries = retries
        self._failure: BackendError | None = None

    def send(self, spans: list[Span]) -> None:
        """Raises BackendError unless every span was accepted. Once the backend is down, it fails at once."""
        if self._failure:
            raise self._failure
        try:
            self._send(spans)
        except BackendError as error:
            self._failure = None if isinstance(error, RejectedError) else error
            raise

    def _send(self, spans: list[Span]) -> None:
        for share, body in requests(spans, self.encode):
            try:
                self.post(body)
            except TooLargeError:
                if len(share) == 1:
                    problem = f"it refuses even one span, of {len(body):,} bytes, as too large"
                    raise RejectedError(self.settings.target.shown, problem, "Allow requests of 256 KiB") from None
                for half in halves(share):
                    self._send(half)

    def check_accepted(self, rejected_spans: int, message: str) -> None:
        if rejected_spans:
            target = self.settings.target
            problem = f"it rejected {counted(rejected_spans, 'span')}: {target.redact(message) or 'it gave no reason'}"
            raise RejectedError(
                target.shown, problem, "Mend the cause (--restamp, if they are too old), and export again"
            )

    @abstractmethod
    def encode(self, spans: list[Span]) -> bytes: ...

    @abstractmethod
    def post(self, body: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def open_sender(settings: SendSettings, patience_s: float = PATIENCE_S) -> Sender:
    if settings.protocol == "grpc":
        from skillspec_otel.backends.send_grpc import GrpcSender

        return GrpcSender(settings, Retries(patience_s))
    from skillspec_otel.backends.send_http import HttpSender

    return HttpSender(settings, Retries(patience_s))
