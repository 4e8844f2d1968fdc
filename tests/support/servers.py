"""Real servers, started on loopback."""
