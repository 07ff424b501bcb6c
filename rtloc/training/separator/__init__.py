"""Training separation's network."""
