"""Heads, rooms, sounds, and the scenes that are mixed from them."""
