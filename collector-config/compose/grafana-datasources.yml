apiVersion: 1
datasources:
  - {name: Tempo, type: tempo, access: proxy, url: "http://tempo:3200", isDefault: true}
  - {name: Jaeger, type: jaeger, access: proxy, url: "http://jaeger:16686"}
