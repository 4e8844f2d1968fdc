"""What one item costs its caller, beside one span of other libraries with the same attributes. Prints JSON."""

import json
import time
from statistics import median

import logfire
from openinference.instrumentation import OITracer, TraceConfig
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult

from skillspec_otel import Recorder
from tests.support.peers import ROOT

ROUNDS, ITEMS = 15, 2000


class Discard(SpanExporter):
    last = None

    def export(self, spans):
        self.last = spans[-1]
        return SpanExportResult.SUCCESS


def main():
    exporter, provider = Discard(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    logfire.configure(
        local=False, send_to_logfire=False, console=False, additional_span_processors=[SimpleSpanProcessor(Discard())]
    )
    bare = provider.get_tracer("bare")
    inference = OITracer(bare, TraceConfig())
    recorder = Recorder(ROOT / "examples/model-upgrade/boundary.yaml", tracer_provider=provider, strict=True)

    with recorder.run("run-17", task="review-42") as run, run.turn("turn-3"):

        def observe():
            run.observe("tool.call", "spec-search")

        def step():
            with run.step("tool.call", "spec-search"):
                pass

        def block(start, **options):
            def call():
                with start("tool.call", **options):
                    pass

            return call

        observe()
        instant = dict(exporter.last.attributes)
        step()
        timed = dict(exporter.last.attributes)
        cases = {
            "observe": observe,
            "bare instant": lambda: bare.start_span("tool.call", attributes=instant).end(),
            "step": step,
            "bare block": block(bare.start_as_current_span, attributes=timed),
            "Logfire": block(logfire.span, **timed),
            "OpenInference": block(inference.start_as_current_span, openinference_span_kind="tool", attributes=timed),
        }
        seconds = {name: [] for name in cases}
        for _ in range(ROUNDS):
            for name, case in cases.items():
                began = time.perf_counter()
                for _ in range(ITEMS):
                    case()
                seconds[name].append((time.perf_counter() - began) / ITEMS)
    print(json.dumps({name: median(rounds) for name, rounds in seconds.items()}))


if __name__ == "__main__":
    main()
