"""A host program's tracer, with its spans kept in memory."""

import json
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from skillspec_otel import Recorder, import_runs

BOUNDARY = """\
id: harness/v3
components:
  - {kind: skill.load, subject: "repository-*", scope: in}
  - {kind: tool.call, subject: spec-search, scope: in, version: {file: search.py}}
  - {kind: prompt.apply, scope: in, version: 1.10}
  - {kind: model.invoke, scope: out}
kinds:
  "my.lookup*": tool.call
evaluations:
  helpful/v1: {target: 5}
"""


class Host:
    def __init__(self, folder, **provider_options):
        self.folder, self.boundary, self.exporter = folder, folder / "boundary.yaml", InMemorySpanExporter()
        self.boundary.write_text(BOUNDARY)
        (folder / "search.py").write_text("def search(): ...")
        self.provider = TracerProvider(**provider_options)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("host")

    def recorder(self, **options):
        return Recorder(self.boundary, tracer_provider=self.provider, **{"strict": True, **options})

    def spans(self):
        return self.exporter.get_finished_spans()

    def saved(self):
        (path := self.folder / "spans.pb").write_bytes(encode_spans(self.spans()).SerializeToString())
        return path

    def back(self, out="out", **options):
        return import_runs(self.saved(), out=self.folder / out, **options).runs


def lines(run, name="rsi.jsonl"):
    return [json.loads(line) for line in Path(run.path, name).read_text().splitlines()]
