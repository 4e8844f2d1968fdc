# An archive of runs, and of nothing else, in files. Read it with: skillspec-otel import FOLDER --out runs
# Without `append` the exporter empties its file at each start.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

processors:
  filter/runs_only:
    trace_conditions:
      - >-
        span.attributes["skillspec.format"] == nil and
        span.attributes["harness_rsi.scope"] == nil and
        span.attributes["harness_rsi.kind"] == nil

exporters:
  file:
    path: ${env:ARCHIVE_DIR:-.}/spans.jsonl
    append: true

service:
  pipelines:
    traces: {receivers: [otlp], processors: [filter/runs_only], exporters: [file]}
