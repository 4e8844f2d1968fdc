"""Other instrumentation's spans to RSI items, by one mapping for live and stored spans."""
