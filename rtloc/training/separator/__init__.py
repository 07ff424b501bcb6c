"""Training the separator's network."""
