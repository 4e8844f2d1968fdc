"""OTLP/HTTP."""

import zlib

from urllib3 import BaseHTTPResponse

from skillspec_otel.backends.acknowledgements import NotAcceptedError, rejected_spans_in
from skillspec_otel.backends.connection import Connection, words_in
from skillspec_otel.backends.retry import Retries
from skillspec_otel.backends.sender import Sender, TooLargeError
from skillspec_otel.backends.settings import SendSettings
from skillspec_otel.model.errors import BackendError, RejectedError

_WINDOW_BITS = {"gzip": 31, "deflate": 15}
_LONGEST_ANSWER_BYTES = 2**16
_MLFLOW_HEADER = "x-mlflow-experiment-id"
_CHECK_THE_ADDRESS = "Check that this is an OTLP/HTTP endpoint, such as port 4318"
_GIVE_HEADERS = "give the headers that it needs in --otlp-header or OTEL_EXPORTER_OTLP_HEADERS"
_ADVICE = {
    404: f"Mend what it names, if anything. {_CHECK_THE_ADDRESS}",
    405: _CHECK_THE_ADDRESS,
    415: "Use --protocol http/protobuf, and no compression but gzip",
}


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
        if not 200 <= response.status < 300:
            raise self._failure(response)
        body, target = response.read(_LONGEST_ANSWER_BYTES), self.settings.target
        try:
            self.check_accepted(*rejected_spans_in(body))
        except NotAcceptedError:
            said = target.redact(words_in(body))
            problem = f"it answered HTTP {response.status}, but with an error or a login page{said and f': {said}'}"
            raise BackendError(target.shown, problem, f"{_CHECK_THE_ADDRESS}, and {_GIVE_HEADERS}") from None

    def _failure(self, response: BaseHTTPResponse) -> Exception:
        status = response.status
        advice = _ADVICE.get(status, "Mend what it names, or see its log for why")
        refusal = self._connection.refusal(response, advice, RejectedError if status == 400 else BackendError)
        if status == 413 or (status == 400 and "too large" in refusal.problem):  # the second is the Collector's
            return TooLargeError(refusal.problem)
        said = refusal.problem.lower()
        if "already exists in another experiment" in said:
            advice = (
                "MLflow keeps a run in one experiment. Send these runs to the one that has them, or only newer runs"
            )
        elif "experiment" in said:
            advice = f"MLflow needs an experiment's numeric id: add --header {_MLFLOW_HEADER}=0 for the default one"
        elif status in (401, 403):
            advice = f"Check the credentials and the tenant, and {_GIVE_HEADERS}"
        else:
            return refusal
        return BackendError(refusal.place, refusal.problem, advice)
