"""Training and calibrating the per-band network."""
