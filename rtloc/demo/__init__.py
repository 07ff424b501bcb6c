"""The packaged clip: a talker who changes place twice, and a louder noise. scripts/make_demo_clip.py makes it."""

from pathlib import Path

CLIP = Path(__file__).with_name("clip.flac")
TRUTH = Path(__file__).with_name("truth.json")
SPEECH = Path(__file__).with_name("speech")
"""A folder with two dry sentences of the same voice at 16 kHz, 0.flac and 1.flac."""
