"""Send SkillSpec and harness RSI traces through OpenTelemetry, and get them back byte for byte."""
