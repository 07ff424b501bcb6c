"""Each band's squared Mahalanobis distance from the background, under the background's spatial covariance.

A steady masker occupies one dimension of each bin's two-channel space. A talker from another direction shows in the
other dimension, even when the talker is too weak to change the level.
"""

from typing import Any

import numpy as np

from rtloc.dsp.covariance import CROSS_IMAGINARY, CROSS_REAL, ENTRIES, LEFT_POWER, RIGHT_POWER, outer_product_at
from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import TINY, into_bands
from rtloc.grid import BINS, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, Vector, ema_update, load, log, minimum, store

_DIAGONAL_LOADING = 3e-4  # this fraction of the trace is added to the diagonal
_CLIP = 4.0  # a hop moves the covariance as if its distance were at most this
_BAND_NORMALISATION = (1 / BIN_WEIGHTS.sum(axis=0)).astype(np.float32)

STATE = record(covariance=(ENTRIES, BINS), distance=(BINS,))


@subkernel
def log_distance(s: Any, spectrum: Floats, power: Floats, alpha: float, settled: bool) -> Vector:
    """Return each band's log mean of x' inverse(R) x / 2, which is near 0 for the background, and update R.

    x is a bin's two-channel spectrum, and R is the background's covariance. Updates are clipped only once `settled`.
    """
    for k in range(0, BINS, WIDTH):
        _, _, real, imaginary = outer_product_at(spectrum, k)
        left, right = load(power, (0, k)), load(power, (1, k))  # unlike the outer product's, these are never 0

        # R is divided by its trace first, so that its determinant fits float32 at any level.
        scale = 1.0 / (
            load(s.covariance, (LEFT_POWER, k)) + load(s.covariance, (RIGHT_POWER, k)) + (left + right) * 1e-6
        )
        r_left = load(s.covariance, (LEFT_POWER, k)) * scale + _DIAGONAL_LOADING
        r_right = load(s.covariance, (RIGHT_POWER, k)) * scale + _DIAGONAL_LOADING
        r_real = load(s.covariance, (CROSS_REAL, k)) * scale
        r_imaginary = load(s.covariance, (CROSS_IMAGINARY, k)) * scale
        quadratic_form = r_right * left + r_left * right - 2.0 * (r_real * real + r_imaginary * imaginary)
        determinant = r_left * r_right - r_real * r_real - r_imaginary * r_imaginary
        distance = minimum(0.5 * quadratic_form * scale / determinant, 1e3) + 1e-3
        store(s.distance, k, distance)

        weight = minimum(_CLIP / distance + (not settled), 1.0)
        ema_update(s.covariance, (LEFT_POWER, k), left * weight, alpha)
        ema_update(s.covariance, (RIGHT_POWER, k), right * weight, alpha)
        ema_update(s.covariance, (CROSS_REAL, k), real * weight + TINY * 1e-6, alpha)
        ema_update(s.covariance, (CROSS_IMAGINARY, k), imaginary * weight + TINY * 1e-6, alpha)
    return log(into_bands(s.distance, BIN_WEIGHTS) * load(_BAND_NORMALISATION, 0))
