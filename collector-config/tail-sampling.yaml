# Samples other traces, and never drops a run. A sampling policy alone cannot promise that: a run's spans may come
# minutes after its trace was decided on. So they go round the sampler.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

processors:
  filter/runs_only:
    trace_conditions: ['span.attributes["skillspec.format"] == nil']
  filter/no_runs:
    trace_conditions: ['span.attributes["skillspec.format"] != nil']
  tail_sampling:
    decision_wait: ${env:DECISION_WAIT:-30s}
    policies:
      - name: the host's spans around a run
        type: ottl_condition
        ottl_condition:
          span: ['attributes["skillspec.format"] != nil']
      - name: errors
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: a share of the rest
        type: probabilistic
        probabilistic: {sampling_percentage: "${env:SAMPLING_PERCENT:-10}"}

exporters:
  otlp_grpc:
    endpoint: ${env:JAEGER_OTLP:-127.0.0.1:14317}
    tls: {insecure: true}
    sending_queue:
      batch: {sizer: bytes, min_size: 1000000, max_size: 3000000, flush_timeout: 200ms}

service:
  pipelines:
    traces/runs: {receivers: [otlp], processors: [filter/runs_only], exporters: [otlp_grpc]}
    traces/sampled: {receivers: [otlp], processors: [tail_sampling, filter/no_runs], exporters: [otlp_grpc]}
