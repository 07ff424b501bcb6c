"""Levels and ratios, A-weighted."""

from functools import cache

import numpy as np
from scipy import fft

from rtloc.grid import RATE, Floats

_FFT_SIZE = 2048


@cache
def _a_weights() -> Floats:
    """The power gain of IEC 61672's A-weighting at each FFT bin; 1 at 1 kHz."""

    def gain(f: Floats) -> Floats:
        square = np.square(f)
        return square**4 / (
            (square + 20.6**2) ** 2 * (square + 107.7**2) * (square + 737.9**2) * (square + 12194**2) ** 2
        )

    return gain(fft.rfftfreq(_FFT_SIZE, 1 / RATE)) / gain(np.array([1000.0]))


def a_weighted_power(sound: Floats) -> float:
    """The A-weighted mean square of 16 kHz `sound`, (samples,) or (ears, samples)."""
    length = sound.shape[-1]
    pieces = np.pad(sound.reshape(-1, length), ((0, 0), (0, -length % _FFT_SIZE))).reshape(-1, _FFT_SIZE)
    return float(2 * np.square(np.abs(fft.rfft(pieces))).sum(axis=0) @ _a_weights() / (_FFT_SIZE * sound.size))


def at_level(sound: Floats, decibels: float) -> Floats:
    """`sound` scaled to an A-weighted level in dB re full scale. Silence stays as it is."""
    power = a_weighted_power(sound)
    return sound * np.float32(np.sqrt(10 ** (decibels / 10) / power)) if power > 1e-30 else sound
