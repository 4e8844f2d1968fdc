"""The Recorder's own tracer provider, for a host that has none. It is never global.

It reads the OTEL_* variables as `export` does, and sends with the same sender.
"""

import atexit

# In a forked child the SDK starts a thread pool. Were this imported only then, its own fork hook would come after the
# SDK's, and the child's children would wait for ever on a lock that the hook frees.
import concurrent.futures.thread  # noqa: F401
import os
from base64 import b64decode
from collections.abc import Callable, Mapping
from functools import cache, partial

import msgspec
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from skillspec_otel.backends.send import open_sender
from skillspec_otel.backends.settings import chosen_exporter, resource_settings, send_settings
from skillspec_otel.model.errors import InputError
from skillspec_otel.project import with_users_endpoint
from skillspec_otel.recorder.guard import describe, warn
from skillspec_otel.recorder.queue import Send, SpanQueue
from skillspec_otel.wire.masking import resource_to_send
from skillspec_otel.wire.policy import Policy

_ID_FIELDS = ("traceId", "spanId", "parentSpanId")


class OwnProvider(TracerProvider):
    def __init__(self, environ: Mapping[str, str], policy: Policy) -> None:
        # Limits from the environment are meant for other spans, and would cut records.
        no_limit = SpanLimits.UNSET
        limits = SpanLimits(
            max_attributes=no_limit,
            max_events=no_limit,
            max_span_attributes=no_limit,
            max_event_attributes=no_limit,
            max_attribute_length=no_limit,
            max_span_attribute_length=no_limit,
        )
        super().__init__(ALWAYS_ON, _resource(environ, policy), shutdown_on_exit=False, span_limits=limits)
        self.queue = SpanQueue(partial(_open_destination, environ))
        self.add_span_processor(self.queue)
        atexit.register(self.queue.wait_until_empty)


def own_provider(policy: Policy) -> OwnProvider:
    """One for all Recorders with the same settings, so that exit waits for a dead backend only once."""
    variables = frozenset((name, value) for name, value in os.environ.items() if name.startswith("OTEL_"))
    return _provider_for(variables, Policy(patterns=policy.patterns, keep=policy.keep))


@cache
def _provider_for(variables: frozenset[tuple[str, str]], policy: Policy) -> OwnProvider:
    return OwnProvider(dict(variables), policy)


def _resource(environ: Mapping[str, str], policy: Policy) -> Resource:
    try:
        given = resource_settings(environ)
    except InputError as error:  # the runs matter more than their labels
        warn(describe(error))
        given = {}
    return Resource(resource_to_send(given, policy))


def _open_destination(environ: Mapping[str, str]) -> Send:
    """Raises InputError on settings that `export` would refuse."""
    exporter = chosen_exporter(environ)
    if exporter == "none":
        return lambda spans: None
    if exporter == "console":
        return ConsoleSpanExporter().export
    settings = send_settings(with_users_endpoint(environ))
    return partial(open_sender(settings).send_any, encode=_encoder(as_json=settings.is_json))


def _encoder(*, as_json: bool) -> Callable[[list[ReadableSpan]], bytes]:
    """The SDK's own, since a harness can put any kind of attribute or event on a span of ours while it is current."""
    # A host with a provider of its own never needs these, and they are slow to import.
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    def to_protobuf(spans: list[ReadableSpan]) -> bytes:
        return encode_spans(spans).SerializeToString()

    def to_json(spans: list[ReadableSpan]) -> bytes:
        """OTLP's JSON is protobuf's, but with enums as numbers and ids in hex."""
        request = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
        scopes = (scope for group in request["resourceSpans"] for scope in group["scopeSpans"])
        for span in (span for scope in scopes for span in scope["spans"]):
            for holder in span, *span.get("links", ()):
                holder.update({name: b64decode(holder[name]).hex() for name in _ID_FIELDS if name in holder})
        return msgspec.json.encode(request)

    return to_json if as_json else to_protobuf
