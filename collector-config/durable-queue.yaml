# A queue on disk, so that what the Collector has accepted outlives its own restart and any outage of the backend.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

extensions:
  file_storage:
    directory: ${env:QUEUE_DIR:-./queue}
    create_directory: true
    fsync: true

exporters:
  otlp_grpc:
    endpoint: ${env:JAEGER_OTLP:-127.0.0.1:14317}
    tls: {insecure: true}
    retry_on_failure: {initial_interval: 1s, max_interval: 10s, max_elapsed_time: 0} # 0: never give up
    sending_queue:
      storage: file_storage
      queue_size: 10000 # requests; when it is full, senders get a 503 and try again

service:
  extensions: [file_storage]
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc]}
