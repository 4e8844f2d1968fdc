"""Runs to spans: once, or following them as they grow."""
