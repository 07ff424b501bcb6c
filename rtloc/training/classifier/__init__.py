"""Training the hearing aid's sound classifier."""
