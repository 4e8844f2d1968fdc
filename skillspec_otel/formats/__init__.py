"""The dialects that spans are stored in."""
