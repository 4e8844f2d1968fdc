"""Sending OTLP, and querying Jaeger, Tempo and Zipkin."""
