"""The improvement loop over RSI traces."""
