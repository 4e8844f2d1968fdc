server:
  http_listen_port: 3200
distributor:
  receivers:
    otlp:
      protocols:
        http: {endpoint: "0.0.0.0:4318"}
storage:
  trace:
    backend: local
    wal: {path: /var/tempo/wal}
    local: {path: /var/tempo/blocks}
overrides:
  defaults:
    global: {max_bytes_per_trace: 50000000} # past the default of 5 MB, Tempo discards a long run's spans
