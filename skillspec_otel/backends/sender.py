"""The one sender. It believes only a clear yes, where the stock exporters report several kinds of loss as success."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from skillspec_otel.backends.retry import Retries
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.formats import otlp_json_writer, otlp_protobuf_writer
from skillspec_otel.formats.common import S, halves, requests
from skillspec_otel.model.errors import RejectedError
from skillspec_otel.model.spans import Span
from skillspec_otel.model.text import counted


class TooLargeError(Exception):
    pass


class Sender(ABC):
    def __init__(self, settings: SendSettings, retries: Retries) -> None:
        self.settings = settings
        self.retries = retries

    def send(self, spans: list[Span]) -> None:
        """Raises BackendError unless every span was accepted."""
        self.send_encoded(spans, otlp_json_writer.encode if self.settings.is_json else otlp_protobuf_writer.encode)

    def send_encoded(self, spans: list[S], encode: Callable[[list[S]], bytes]) -> None:
        """The same for spans of any type, given how to make a request of some in the settings' protocol."""
        for some, body in requests(spans, encode):
            try:
                self.post(body)
            except TooLargeError:
                if len(some) == 1:
                    problem = f"it refuses even one span, of {len(body):,} bytes, as too large"
                    raise RejectedError(self.settings.target.shown, problem, "Allow requests of 256 KiB") from None
                for half in halves(some):
                    self.send_encoded(half, encode)

    def check_accepted(self, rejected_spans: int, message: str) -> None:
        if rejected_spans:
            target = self.settings.target
            problem = f"it rejected {counted(rejected_spans, 'span')}: {target.redact(message) or 'it gave no reason'}"
            raise RejectedError(
                target.shown, problem, "Mend the cause (--restamp, if they are too old), and export again"
            )

    @abstractmethod
    def post(self, body: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
