"""Recording a harness live, through the OpenTelemetry SDK."""
