"""The one sender. It reads each answer, where the stock exporters report several kinds of loss as success."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from skillspec_otel.backends.retry import Retries
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.formats.common import EncodedSpan, Writer, halves, requests
from skillspec_otel.formats.otlp_json_writer import OTLP_JSON
from skillspec_otel.formats.otlp_protobuf_writer import OTLP_PROTOBUF
from skillspec_otel.model.errors import RejectedError
from skillspec_otel.model.text import counted


class TooLargeError(Exception):
    """Its text is what the server said."""


def writer_for(settings: SendSettings) -> Writer:
    return OTLP_JSON if settings.is_json else OTLP_PROTOBUF


class Sender(ABC):
    def __init__(self, settings: SendSettings, retries: Retries) -> None:
        self.settings = settings
        self.retries = retries
        self.writer = writer_for(settings)

    def send(self, spans: list[EncodedSpan]) -> None:
        """Raises BackendError unless every span was accepted."""
        self.send_any(spans, self.writer.request)

    def send_any[S](self, spans: list[S], encode: Callable[[list[S]], bytes]) -> None:
        """The same for spans of any type, given how to make a request of some in the settings' protocol."""
        for some, body in requests(spans, encode):
            try:
                self.post(body)
            except TooLargeError as refusal:
                if len(some) == 1:
                    problem = f"it refuses even one span, of {len(body):,} bytes, as too large ({refusal})"
                    raise RejectedError(self.settings.target.shown, problem, "Allow requests of 256 KiB") from None
                for half in halves(some):
                    self.send_any(half, encode)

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
