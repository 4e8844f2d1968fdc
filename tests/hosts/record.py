"""Records one run under a real host: python record.py HOST SPEC TRACE_DIR [mended]

It runs in an environment that has the host. Spans go to OTEL_EXPORTER_OTLP_ENDPOINT, which is a server of the test's.
The lines that mend a host are those of docs/frameworks.md.
"""

import os
import sys

from opentelemetry import trace

from skillspec_otel import Recorder

host, spec, trace_dir, *is_mended = sys.argv[1:]
url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
recorder = Recorder(trace_dir=trace_dir, send="direct" if host == "ddtrace" and is_mended else "auto")

if host == "sdk":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    provider.add_span_processor(recorder.span_processor())
elif host == "logfire":
    import logfire

    def keep_ours(match):
        return match.value if any(str(part).startswith(("skillspec.", "harness_rsi.")) for part in match.path) else None

    logfire.configure(
        send_to_logfire=False,
        console=False,
        metrics=False,
        scrubbing=logfire.ScrubbingOptions(callback=keep_ours) if is_mended else None,
        additional_span_processors=[recorder.span_processor()],
    )
elif host == "phoenix":
    from phoenix.otel import register

    provider = register(endpoint=f"{url}/v1/traces", verbose=False)
    provider.add_span_processor(recorder.span_processor(), replace_default_processor=False)
elif host == "langfuse":
    from langfuse import Langfuse
    from langfuse.span_filter import is_default_export_span

    def should_export(span):
        return is_default_export_span(span) or span.instrumentation_scope.name == "skillspec-otel"

    Langfuse(
        public_key="made-up",
        secret_key="made-up",
        base_url=url,
        should_export_span=should_export if is_mended else None,
    )
    trace.get_tracer_provider().add_span_processor(recorder.span_processor())
elif host == "ddtrace":
    from ddtrace.opentelemetry import TracerProvider

    trace.set_tracer_provider(TracerProvider())

tracer = trace.get_tracer("app")
with tracer.start_as_current_span("request"), recorder.run("run-42") as run:
    run.decide(spec, os.environ["TASK"])
    with run.phase("gather"):
        run.record("requirement_satisfied", requirement="list_changes")
    run.observe("tool.call", "search", data={"q": os.environ["TASK"]})
    with tracer.start_as_current_span(
        "chat", attributes={"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    ):
        pass
recorder.flush()
