"""The demo's spec and ledger, and a decision that skillspec 0.2.2 made on them, for machines without it."""
