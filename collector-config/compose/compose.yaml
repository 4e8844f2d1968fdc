# A Collector, Jaeger, Tempo and Grafana for trying things out: docker compose up
# Not started by our tests, which have no Docker engine. Ports are on loopback, because Grafana needs no login here.
services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    environment:
      OTLP_GRPC: 0.0.0.0:4317
      OTLP_HTTP: 0.0.0.0:4318
      JAEGER_OTLP: jaeger:4317
      TEMPO_OTLP: http://tempo:4318
    volumes: ["./collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on: [jaeger, tempo]
  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports: ["127.0.0.1:16686:16686"]
  tempo:
    image: grafana/tempo:2.9.0
    command: ["-config.file=/etc/tempo.yaml"]
    volumes: ["./tempo-server.yml:/etc/tempo.yaml:ro"]
    ports: ["127.0.0.1:3200:3200"]
  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Admin
    volumes: ["./grafana-datasources.yml:/etc/grafana/provisioning/datasources/traces.yml:ro"]
    ports: ["127.0.0.1:3000:3000"]
