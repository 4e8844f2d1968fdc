"""Records, the span type and errors. Imports nothing else of ours."""
