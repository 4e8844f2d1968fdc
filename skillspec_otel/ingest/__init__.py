"""Spans to runs: read or pull, index, assemble, store."""
