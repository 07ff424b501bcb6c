"""The hearing aid on a live stream, and its remote controls."""
