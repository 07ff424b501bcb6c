"""Training the hearing aid's network."""
