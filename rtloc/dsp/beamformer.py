"""Splitting two ears' sound into two beams that add up to it: the one that favours a wanted sound most, and the rest.

A covariance is four numbers: the left power, the right power, and the real and imaginary part of left times conjugate
right. Each beam is heard at both ears, so whatever it holds keeps its interaural cues.
"""

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp.covariance import CROSS_IMAGINARY, CROSS_REAL, ENTRIES, LEFT_POWER, RIGHT_POWER, add_observation
from rtloc.grid import Floats
from rtloc.jit.compile import kernel, subkernel

Matrix = tuple[complex, complex, complex, complex]
"""2 by 2, row by row."""


@subkernel
def power(value: complex) -> float:
    """The squared magnitude."""
    return value.real * value.real + value.imag * value.imag


@subkernel
def _unit_trace(covariance: Floats, loading: float) -> tuple[float, float, complex]:
    scale = 1 / (np.float64(covariance[LEFT_POWER]) + covariance[RIGHT_POWER] + 1e-60)
    return (
        covariance[LEFT_POWER] * scale + loading,
        covariance[RIGHT_POWER] * scale + loading,
        complex(covariance[CROSS_REAL], covariance[CROSS_IMAGINARY]) * scale,
    )


@subkernel
def gev_projection(target: Floats, interference: Floats, loading: float) -> tuple[Matrix, float]:
    """The matrix that gives the first beam, and its ratio of wanted to rest over that of the second.

    It projects on the first eigenvector of wanted times the inverse of rest. Where the two covariances are alike, it
    tends to half the identity. `loading` times its trace is added to each one's diagonal.
    """
    a, b, c = _unit_trace(target, loading)
    d, e, f = _unit_trace(interference, loading)
    top, bottom = a * e - c * f.conjugate(), b * d - c.conjugate() * f
    middle = 0.5 * (top.real + bottom.real)
    product = (a * b - power(c)) * (d * e - power(f))
    radius = np.sqrt(max(middle * middle - product, 0.0))
    scale = 0.5 / max(radius, 0.05 * middle)
    corner = 0.5 + (top - middle) * scale
    matrix = corner, (c * d - a * f) * scale, (c * e - b * f).conjugate() * scale, 1 - corner
    return matrix, (middle + radius) ** 2 / product




def gev_beam(spectra: NDArray[np.complex64], weights: Floats, loading: float) -> tuple[NDArray[np.complex64], Floats]:
    """The first beam of `spectra` (2, bins, frames), and each bin's contrast between the two beams.

    `weights` (2, bins, frames) say how much each unit counts for the wanted sound's covariance, and for the rest's.
    """
    beam, contrast = np.empty(spectra.shape, np.complex64), np.empty(spectra.shape[1], np.float32)
    _gev_beam(np.ascontiguousarray(spectra), weights, loading, np.empty((2, ENTRIES)), beam, contrast)
    return beam, contrast


@kernel
def _gev_beam(
    spectra: NDArray[np.complex64],
    weights: Floats,
    loading: float,
    covariances: Floats,
    beam: NDArray[np.complex64],
    contrast: Floats,
) -> None:
    for f in range(spectra.shape[1]):
        for which in range(2):
            for entry in range(ENTRIES):
                covariances[which, entry] = 0
            for t in range(spectra.shape[2]):
                add_observation(covariances[which], spectra[0, f, t], spectra[1, f, t], weights[which, f, t])
        matrix, contrast[f] = gev_projection(covariances[0], covariances[1], loading)
        for t in range(spectra.shape[2]):
            for ear in range(2):
                beam[ear, f, t] = matrix[2 * ear] * spectra[0, f, t] + matrix[2 * ear + 1] * spectra[1, f, t]
