"""A generalized eigenvalue (GEV, or maximum SNR) beamformer for any microphones (Warsitz and Haeb-Umbach 2007).

It splits the sound into two beams that add up to it. The first has the highest ratio of target to interference, and the
second is the remainder. Each beam is projected back to the microphones, so what it holds keeps its ITD and ILD.

A spectrum is (microphones, real or imaginary, frequencies), and a matrix is (microphones, microphones, real or
imaginary, frequencies). Each subkernel works on 32 frequencies at once, from the frequency `f` on.
"""

import numpy as np
from numpy.typing import NDArray

from rtloc.grid import Floats
from rtloc.jit.compile import inlined, kernel, subkernel
from rtloc.jit.layers import padded
from rtloc.jit.simd import WIDTH, Vector, broadcast, load, maximum, store

_SQUARINGS = 5  # they raise the eigenvalues to the power of 32. An odd number leaves the result in work[0]
_TINY = 1e-30

type Complex = tuple[Vector, Vector]


def work_shape(microphones: int) -> tuple[int, ...]:
    """Return the shape of the scratch that `gev_projection` needs."""
    return 3, microphones, microphones, 2, WIDTH


@inlined
def _entry(matrix: Floats, row: int, column: int, f: int) -> Complex:
    return load(matrix, (row, column, 0, f)), load(matrix, (row, column, 1, f))


@inlined
def _set_entry(matrix: Floats, row: int, column: int, f: int, value: Complex) -> None:
    store(matrix, (row, column, 0, f), value[0])
    store(matrix, (row, column, 1, f), value[1])


@subkernel
def multiply_add(total: Complex, a: Complex, b: Complex) -> Complex:
    """Return total + a * b."""
    return total[0] + a[0] * b[0] - a[1] * b[1], total[1] + a[0] * b[1] + a[1] * b[0]


@inlined
def add_observation(covariance: Floats, f: int, retention: float, spectrum: Floats, at: int, weight: Vector) -> None:
    """Scale the covariance by `retention`, and add `weight` times x x', where x starts at the spectrum's bin `at`.

    Only the diagonal and the entries above it are kept.
    """
    for row in range(len(spectrum)):
        weighted = load(spectrum, (row, 0, at)) * weight, load(spectrum, (row, 1, at)) * weight
        for column in range(row, len(spectrum)):
            real, imaginary = _entry(covariance, row, column, f)
            kept = real * retention + _TINY, imaginary * retention + _TINY  # subnormal numbers are slow
            conjugate = load(spectrum, (column, 0, at)), 0.0 - load(spectrum, (column, 1, at))
            _set_entry(covariance, row, column, f, multiply_add(kept, weighted, conjugate))


@inlined
def _trace(matrix: Floats, f: int) -> Vector:
    total = broadcast(_TINY)
    for row in range(len(matrix)):
        total += load(matrix, (row, row, 0, f))
    return total


@inlined
def _loaded(covariance: Floats, f: int, loading: float, out: Floats) -> None:
    """Write the whole covariance with a trace of 1, and then load its diagonal."""
    scale = 1.0 / _trace(covariance, f)
    for row in range(len(out)):
        _set_entry(out, row, row, 0, (load(covariance, (row, row, 0, f)) * scale + loading, broadcast(0.0)))
        for column in range(row + 1, len(out)):
            real, imaginary = _entry(covariance, row, column, f)
            _set_entry(out, row, column, 0, (real * scale, imaginary * scale))
            _set_entry(out, column, row, 0, (real * scale, 0.0 - imaginary * scale))


@inlined
def _add_to_column(matrix: Floats, column: int, source: int, factor: Complex) -> None:
    for row in range(len(matrix)):
        total = multiply_add(_entry(matrix, row, column, 0), _entry(matrix, row, source, 0), factor)
        _set_entry(matrix, row, column, 0, total)


@inlined
def _scale_column(matrix: Floats, column: int, factor: Vector) -> None:
    for row in range(len(matrix)):
        real, imaginary = _entry(matrix, row, column, 0)
        _set_entry(matrix, row, column, 0, (real * factor, imaginary * factor))


@inlined
def _divide(matrix: Floats, divisor: Floats) -> None:
    """Multiply `matrix` by the inverse of `divisor`, by Gauss-Jordan elimination on the columns of both.

    The divisor is positive definite, so its pivots are real and need no search.
    """
    for pivot in range(len(matrix)):
        scale = 1.0 / load(divisor, (pivot, pivot, 0))
        _scale_column(divisor, pivot, scale)
        _scale_column(matrix, pivot, scale)
        for column in range(len(matrix)):
            if column != pivot:
                real, imaginary = _entry(divisor, pivot, column, 0)
                _add_to_column(divisor, column, pivot, (0.0 - real, 0.0 - imaginary))
                _add_to_column(matrix, column, pivot, (0.0 - real, 0.0 - imaginary))


@inlined
def _product_entry(left: Floats, right: Floats, row: int, column: int) -> Complex:
    total = broadcast(0.0), broadcast(0.0)
    for k in range(len(left)):
        total = multiply_add(total, _entry(left, row, k, 0), _entry(right, k, column, 0))
    return total


@inlined
def _square(matrix: Floats, out: Floats) -> None:
    """Write the square of a matrix, scaled to a trace of 1."""
    for row in range(len(out)):
        for column in range(len(out)):
            _set_entry(out, row, column, 0, _product_entry(matrix, matrix, row, column))
    scale = 1.0 / _trace(out, 0)
    for column in range(len(out)):
        _scale_column(out, column, scale)


@inlined
def gev_projection(target: Floats, interference: Floats, f: int, loading: float, work: Floats) -> Vector:
    """Write the matrix that gives the first beam to `work[0]`. Return that beam's SNR over the remainder's mean SNR.

    The matrix projects on the first eigenvector of the `target` covariance times the inverse of the `interference`
    covariance. Repeated squaring finds it. Where the two are alike, it tends to an even share of the identity.
    `loading` is the diagonal loading of each covariance, as a share of its trace.
    """
    projection, other, quotient = work[0], work[1], work[2]
    _loaded(target, f, loading, quotient)
    _loaded(interference, f, loading, other)
    _divide(quotient, other)
    for number in range(_SQUARINGS):
        _square(work[(number - 1) % 2 if number else 2], work[number % 2])
    first = broadcast(0.0)
    for row in range(len(projection)):
        first += _product_entry(projection, quotient, row, row)[0]
    return first * (len(projection) - 1.0) / maximum(_trace(quotient, 0) - first, 1e-7 * first)


@inlined
def first_beam(row: Floats, f: int, spectrum: Floats) -> Complex:
    """Return the first beam at one microphone, from that microphone's `row` (microphones, 2, frequencies)."""
    total = broadcast(0.0), broadcast(0.0)
    for k in range(len(spectrum)):
        weight = load(row, (k, 0, f)), load(row, (k, 1, f))
        total = multiply_add(total, weight, (load(spectrum, (k, 0, f)), load(spectrum, (k, 1, f))))
    return total


def gev_beam(spectra: NDArray[np.complex64], weights: Floats, loading: float) -> tuple[NDArray[np.complex64], Floats]:
    """Return the first beam of `spectra` (microphones, bins, frames), and each bin's ratio of the two beams' SNRs.

    `weights` (2, bins, frames) say how much each time-frequency unit counts for the target's covariance, and for the
    interference's.
    """
    microphones, bins, _ = spectra.shape
    by_bin = spectra.swapaxes(0, 1)
    sums = (by_bin * weights[:, :, None]) @ by_bin.conj().mT
    covariances = np.zeros((2, microphones, microphones, 2, padded(bins)), np.float32)
    covariances[..., :bins] = np.stack([sums.real, sums.imag], axis=-1).transpose(0, 2, 3, 4, 1)
    projections = np.empty(covariances.shape[1:], np.float32)
    contrast = np.empty(padded(bins), np.float32)
    _project(covariances, loading, np.empty(work_shape(microphones), np.float32), projections, contrast)
    matrices = projections[..., :bins].transpose(3, 0, 1, 2).copy().view(np.complex64)[..., 0]
    return (matrices @ by_bin).swapaxes(0, 1), contrast[:bins]


@kernel
def _project(covariances: Floats, loading: float, work: Floats, projections: Floats, contrast: Floats) -> None:
    for f in range(0, len(contrast), WIDTH):
        store(contrast, f, gev_projection(covariances[0], covariances[1], f, loading, work))
        for row in range(len(projections)):
            for column in range(len(projections)):
                _set_entry(projections, row, column, f, _entry(work[0], row, column, 0))
