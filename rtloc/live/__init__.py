"""Microphones in, estimates out: devices, the live loop and the wiring check."""
