# To Tempo. Leave its max_attribute_bytes at 2048 or more, and raise max_bytes_per_trace if a run can pass 5 MB.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

exporters:
  otlp_http:
    endpoint: ${env:TEMPO_OTLP:-http://127.0.0.1:14318}
    headers:
      X-Scope-OrgID: ${env:TEMPO_TENANT:-single-tenant} # ignored unless Tempo has multitenancy on
    sending_queue:
      batch: {sizer: bytes, min_size: 1000000, max_size: 3000000, flush_timeout: 200ms}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http]}
