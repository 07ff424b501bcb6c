"""Separating talkers by where they are. docs/separation.md explains the methods."""
