"""OTLP/gRPC."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from skillspec_otel.backends.retry import Retries, TryAgainError
from skillspec_otel.backends.sender import Sender, TooLargeError
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.model.errors import BackendError, RejectedError, file_errors

_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_Code = grpc.StatusCode
_UNREACHED = (_Code.UNAVAILABLE, _Code.DEADLINE_EXCEEDED, _Code.CANCELLED)
_RETRYABLE = (*_UNREACHED, _Code.ABORTED, _Code.OUT_OF_RANGE, _Code.DATA_LOSS)
# In the words of gRPC's libraries for Go and C, Java, .NET and Rust.
_TOO_LARGE = re.compile("larger than max|exceeds (?:the )?maximum.*size|too large", re.IGNORECASE)
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
# gRPC's own backoff would otherwise outlast ours.
_OPTIONS = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 1000)]


class GrpcSender(Sender):
    def __init__(self, settings: SendSettings, retries: Retries) -> None:
        super().__init__(settings, retries)
        target, compression = settings.target, _COMPRESSIONS.get(settings.compression)
        url = urlsplit(target.url)
        if url.scheme == "https":
            files = (target.ca_file, target.client_key_file, target.client_certificate_file)
            credentials = grpc.ssl_channel_credentials(*map(_read, files))
            self._channel = grpc.secure_channel(url.netloc, credentials, _OPTIONS, compression)
        else:
            self._channel = grpc.insecure_channel(url.netloc, _OPTIONS, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, ExportTraceServiceResponse] = self._channel.unary_unary(
            _EXPORT, response_deserializer=ExportTraceServiceResponse.FromString
        )

    def post(self, body: bytes) -> None:
        partial = self.retries.run(lambda: self._attempt(body), self.settings.target.give_up_at).partial_success
        self.check_accepted(partial.rejected_spans, partial.error_message)

    def close(self) -> None:
        self._channel.close()

    def _attempt(self, body: bytes) -> ExportTraceServiceResponse:
        target = self.settings.target
        try:
            return self._export(body, timeout=target.time_for_request_s(), metadata=target.headers)
        except grpc.RpcError as failure:
            code, after_s = failure.code(), _retry_delay_s(failure)
            problem = f"gRPC failed with {code.name}: {target.redact(failure.details() or '')}"
            advice = "Check that it serves OTLP/gRPC here, the credentials, and the scheme: http:// means no TLS"
            if code == _Code.RESOURCE_EXHAUSTED:  # Tempo, up to 2.10, throttles with this and no RetryInfo
                if after_s is None and _TOO_LARGE.search(problem):
                    raise TooLargeError(problem) from None
                advice = "Raise its limit, or try again later"
            error = (RejectedError if code == _Code.INVALID_ARGUMENT else BackendError)(target.shown, problem, advice)
            if code in _RETRYABLE or code == _Code.RESOURCE_EXHAUSTED:
                raise TryAgainError(error, answered=code not in _UNREACHED, after_s=after_s) from None
            raise error from None


def _read(path: str | None) -> bytes | None:
    with file_errors(path, "read"):
        return Path(path).read_bytes() if path else None


def _retry_delay_s(failure: grpc.RpcError) -> float | None:
    """The wait that the server asks for, in either of the places where servers put it."""
    trailers = dict(failure.trailing_metadata() or ())  # type: ignore[arg-type,var-annotated]
    details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
    infos = [detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR)]
    info = trailers.get("google.rpc.retryinfo-bin", infos[0] if infos else None)
    return None if info is None else float(RetryInfo.FromString(info).retry_delay.ToNanoseconds() / 1e9)
