"""How badly the background's spatial covariance explains each band.

A steady masker fills one direction of each bin's two-channel space. A talker from elsewhere shows in the other, even
when too weak to change the level.
"""

from typing import Any

import numpy as np

from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import TINY, into_bands
from rtloc.grid import BINS, Floats
from rtloc.jit.compile import part, record
from rtloc.jit.simd import WIDTH, Vector, ema_update, load, log, minimum, store

_LOADING = 3e-4  # of the trace, added to the diagonal
_CLIP = 4.0  # a frame moves the covariance as if it were at most this surprising
_MEANS = (1 / BIN_WEIGHTS.sum(axis=0)).astype(np.float32)

# The covariance's rows: left power, right power, and the real and imaginary part of left times conjugate right.
STATE = record(covariance=(4, BINS), surprise=(BINS,))


@part
def novelty(s: Any, spectrum: Floats, power: Floats, rate: float, settled: bool) -> Vector:
    """Each band's log mean of x' inverse(R) x / 2, which is near 0 for the background. R then moves at `rate`."""
    for k in range(0, BINS, WIDTH):
        a, b = load(spectrum, (0, 0, k)), load(spectrum, (0, 1, k))
        c, d = load(spectrum, (1, 0, k)), load(spectrum, (1, 1, k))
        left, right, real, imaginary = load(power, (0, k)), load(power, (1, k)), a * c + b * d, b * c - a * d

        # R is divided by its trace first, so that its determinant fits float32 at any level.
        scale = 1.0 / (load(s.covariance, (0, k)) + load(s.covariance, (1, k)) + (left + right) * 1e-6)
        r_left, r_right = load(s.covariance, (0, k)) * scale + _LOADING, load(s.covariance, (1, k)) * scale + _LOADING
        r_real, r_imaginary = load(s.covariance, (2, k)) * scale, load(s.covariance, (3, k)) * scale
        form = r_right * left + r_left * right - 2.0 * (r_real * real + r_imaginary * imaginary)
        determinant = r_left * r_right - r_real * r_real - r_imaginary * r_imaginary
        surprise = minimum(0.5 * form * scale / determinant, 1e3) + 1e-3
        store(s.surprise, k, surprise)

        weight = minimum(_CLIP / surprise + (not settled), 1.0)
        ema_update(s.covariance, (0, k), left * weight, rate)
        ema_update(s.covariance, (1, k), right * weight, rate)
        ema_update(s.covariance, (2, k), real * weight + TINY * 1e-6, rate)
        ema_update(s.covariance, (3, k), imaginary * weight + TINY * 1e-6, rate)
    return log(into_bands(s.surprise) * load(_MEANS, 0))
