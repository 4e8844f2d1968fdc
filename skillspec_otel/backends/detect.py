"""Works out which backend a URL is."""

from __future__ import annotations

from skillspec_otel.backends.connection import Connection
from skillspec_otel.backends.jaeger import Jaeger
from skillspec_otel.backends.query import Backend
from skillspec_otel.backends.retry import Retries
from skillspec_otel.backends.settings import Target
from skillspec_otel.backends.tempo import Tempo
from skillspec_otel.backends.zipkin import Zipkin
from skillspec_otel.model.errors import BackendError, RejectedError
from skillspec_otel.system.scratch import Scratch


def connect(target: Target, scratch: Scratch) -> Backend:
    connection = Connection(target, Retries())
    refusal = None
    for kind in Jaeger, Zipkin, Tempo:
        backend = kind(connection, scratch)
        try:
            if backend.is_there():
                return backend
        except RejectedError as error:  # a gateway may refuse every path but its own backend's
            refusal = error
    raise refusal or BackendError(
        target.shown,
        "it does not answer as Jaeger, Tempo or Zipkin does",
        "Give its query address, with any path prefix. The usual ports: Jaeger 16686, Tempo 3200, Zipkin 9411",
    )
