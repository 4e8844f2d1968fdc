"""Checking a path to a backend: probes, and reading back what was sent."""
