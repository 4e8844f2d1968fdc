# To Jaeger. Batches are sized in bytes, by the exporter. Do not add the `batch` processor: it counts spans, so its
# batches pass gRPC's 4 MiB and are dropped after the sender has been told that all is well.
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

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc]}
