"""Microphones in, estimates out: devices, the live loop, and where its results go."""
