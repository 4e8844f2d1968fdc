# The Collector of compose.yaml: every span goes to both Jaeger and Tempo.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

exporters:
  otlp_grpc:
    endpoint: ${env:JAEGER_OTLP:-127.0.0.1:14317}
    tls: {insecure: true}
    sending_queue:
      batch: {sizer: bytes, min_size: 1000000, max_size: 3000000, flush_timeout: 200ms}
  otlp_http:
    endpoint: ${env:TEMPO_OTLP:-http://127.0.0.1:14318}
    sending_queue:
      batch: {sizer: bytes, min_size: 1000000, max_size: 3000000, flush_timeout: 200ms}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc, otlp_http]}
