# To Jaeger, and counts of routes and violations for Prometheus to scrape. They count spans as they pass, so a run
# that is exported twice counts twice. With `export --new` or `--follow`, it counts once.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

connectors:
  count:
    spans:
      skillspec.runs:
        description: Runs, by skill and route.
        conditions: ['name == "skillspec.run"']
        attributes:
          - {key: skillspec.skill.id, default_value: none}
          - {key: skillspec.route, default_value: none}
    spanevents:
      skillspec.violations:
        description: Ledger rows that break a forbid of their run, by skill and event.
        conditions: ['attributes["skillspec.fault"] == "violation"']
        attributes:
          - {key: skillspec.skill.id, default_value: none}
          - key: skillspec.event

processors:
  # An event is counted by its own attributes, and the skill is on its span.
  transform/skill_on_events:
    trace_statements:
      - set(spanevent.attributes["skillspec.skill.id"], span.attributes["skillspec.skill.id"]) where span.attributes["skillspec.skill.id"] != nil
  # The exporter adds a count to the one before only if it starts when that one ended.
  transform/add_up:
    metric_statements:
      - set(datapoint.start_time_unix_nano, 1)
      - set(datapoint.time_unix_nano, 1)

exporters:
  otlp_grpc:
    endpoint: ${env:JAEGER_OTLP:-127.0.0.1:14317}
    tls: {insecure: true}
    sending_queue:
      batch: {sizer: bytes, min_size: 1000000, max_size: 3000000, flush_timeout: 200ms}
  prometheus:
    endpoint: ${env:METRICS:-127.0.0.1:8889}
    metric_expiration: 720h

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc]}
    traces/counted: {receivers: [otlp], processors: [transform/skill_on_events], exporters: [count]}
    metrics: {receivers: [count], processors: [transform/add_up], exporters: [prometheus]}
