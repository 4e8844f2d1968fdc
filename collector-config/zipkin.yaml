# To Zipkin, which takes no OTLP itself. One NaN in another service's span can cost a whole batch, so requests are
# not merged.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:OTLP_GRPC:-127.0.0.1:4317}"}
      http: {endpoint: "${env:OTLP_HTTP:-127.0.0.1:4318}"}

exporters:
  zipkin:
    endpoint: ${env:ZIPKIN_SPANS:-http://127.0.0.1:9411/api/v2/spans}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [zipkin]}
