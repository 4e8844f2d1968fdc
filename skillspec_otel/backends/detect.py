"""Works out which backend a URL is."""

from skillspec_otel.backends.connection import Connection
from skillspec_otel.backends.jaeger import Jaeger
from skillspec_otel.backends.mlflow import MLflow
from skillspec_otel.backends.phoenix import Phoenix
from skillspec_otel.backends.query import Backend
from skillspec_otel.backends.retry import Retries
from skillspec_otel.backends.settings import QuerySettings
from skillspec_otel.backends.tempo import Tempo
from skillspec_otel.backends.zipkin import Zipkin
from skillspec_otel.model.errors import BackendError, InputError, RejectedError
from skillspec_otel.system.scratch import Scratch

_KINDS = (Jaeger, Zipkin, Phoenix, MLflow, Tempo)  # Tempo's answer is the least its own
_USUAL_PORTS = "Jaeger 16686, Tempo 3200, Zipkin 9411, Phoenix 6006, MLflow 5000"


def connect(settings: QuerySettings, scratch: Scratch) -> Backend:
    backend = _detected(settings, scratch)
    if settings.projects is not None and not backend.word_for_project:
        raise InputError("--project", f"{backend.name} has no projects or experiments", "Use --service or --where")
    return backend


def _detected(settings: QuerySettings, scratch: Scratch) -> Backend:
    connection = Connection(settings.target, Retries())
    refusal = None
    for kind in (kind for kind in _KINDS if settings.kind in (None, kind.name.lower())):
        backend = kind(connection, scratch, settings.projects)
        try:
            # One that the user names is still asked, since that also tells which of its APIs it has.
            if backend.is_there() or settings.kind:
                return backend
        except RejectedError as error:  # a gateway may refuse every path but those that it needs to let through
            if settings.kind:
                return backend
            refusal = error
    raise refusal or BackendError(
        settings.target.shown,
        "it does not answer as Jaeger, Tempo, Zipkin, Phoenix or MLflow does",
        "Give the address of its query API, with no path but a gateway's prefix, or name it with --backend. "
        f"The usual ports: {_USUAL_PORTS}",
    )
