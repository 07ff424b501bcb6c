"""Training the tracker's network."""
