"""A binaural generalized eigenvalue (GEV, or maximum SNR) beamformer (Warsitz and Haeb-Umbach 2007).

It splits the sound into two beams that add up to it. The first has the highest ratio of target to interference, and the
second is the remainder. Each beam is projected back to both ears, so what it holds keeps its ITD and ILD.
"""

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp.covariance import CROSS_IMAGINARY, CROSS_REAL, ENTRIES, LEFT_POWER, RIGHT_POWER, add_observation
from rtloc.grid import Floats
from rtloc.jit.compile import kernel, subkernel

type Matrix = tuple[complex, complex, complex, complex]
"""2 by 2, row by row."""


@subkernel
def power(value: complex) -> float:
    """The squared magnitude."""
    return value.real * value.real + value.imag * value.imag


@subkernel
def _unit_trace(covariance: Floats, loading: float) -> tuple[float, float, complex]:
    """Scale a covariance to a trace of 1 and load its diagonal. Returns the left power, right power and cross term."""
    scale = 1 / (np.float64(covariance[LEFT_POWER]) + covariance[RIGHT_POWER] + 1e-60)
    return (
        covariance[LEFT_POWER] * scale + loading,
        covariance[RIGHT_POWER] * scale + loading,
        complex(covariance[CROSS_REAL], covariance[CROSS_IMAGINARY]) * scale,
    )


@subkernel
def gev_projection(target: Floats, interference: Floats, loading: float) -> tuple[Matrix, float]:
    """Return the matrix that gives the first beam, and that beam's SNR divided by the second beam's.

    The matrix projects on the first eigenvector of the `target` covariance times the inverse of the `interference`
    covariance. Where the two are alike, it tends to half the identity. `loading` is the diagonal loading of each, as a
    share of its trace.
    """
    # With target [[a, c], [c*, b]] and interference [[d, f], [f*, e]], the adjugate stands in for the inverse. The
    # product of the two matrices has the diagonal `top`, `bottom`, and the eigenvalues `half_trace` +- `radius`.
    a, b, c = _unit_trace(target, loading)
    d, e, f = _unit_trace(interference, loading)
    top, bottom = a * e - c * f.conjugate(), b * d - c.conjugate() * f
    half_trace = 0.5 * (top.real + bottom.real)
    determinant = (a * b - power(c)) * (d * e - power(f))
    radius = np.sqrt(max(half_trace * half_trace - determinant, 0.0))
    scale = 0.5 / max(radius, 0.05 * half_trace)
    corner = 0.5 + (top - half_trace) * scale
    matrix = corner, (c * d - a * f) * scale, (c * e - b * f).conjugate() * scale, 1 - corner
    return matrix, (half_trace + radius) ** 2 / determinant


def gev_beam(spectra: NDArray[np.complex64], weights: Floats, loading: float) -> tuple[NDArray[np.complex64], Floats]:
    """Return the first beam of `spectra` (2, bins, frames), and each bin's ratio of the two beams' SNRs.

    `weights` (2, bins, frames) say how much each time-frequency unit counts for the target's covariance, and for the
    interference's.
    """
    beam = np.empty(spectra.shape, np.complex64)
    contrast = np.empty(spectra.shape[1], np.float32)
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
