"""Microphones: where they are, which pairs of them to use, and the delays that each direction gives."""
