"""Calibrating any microphones from recordings of speech, with no training."""
