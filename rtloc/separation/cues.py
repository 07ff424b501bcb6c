"""The cues that separation observes in each time-frequency unit, and the ITDs from which it starts."""

from collections.abc import Iterable

import numpy as np

from rtloc.dsp.peaks import local_maxima
from rtloc.grid import RATE, Floats
from rtloc.jit.simd import WIDTH
from rtloc.separation import em
from rtloc.separation.stft import Spectra, squared

DELAYS = np.arange(-15, 15.5, 0.5)
"""The candidate ITDs, in samples at 16 kHz by which the left ear leads."""
_CLEAR_PEAK = 0.25  # relative to the highest peak; the reflections of a single talker rarely reach this
_TINY = np.float32(1e-30)
_LEAST_POWER = 1e-10  # relative to the mean power; a weaker unit is rounding noise, or digital silence


def _normalised(spectra: Spectra) -> tuple[Spectra, Floats, Floats]:
    """Return the units as vectors of length 1, each ear's power, and which units hold any sound."""
    power = squared(spectra)
    both = power[0] + power[1]
    has_signal = both > max(_LEAST_POWER * both.mean(), _TINY)
    return spectra * (has_signal / np.sqrt(both + _TINY)), power + (both * np.float32(1e-6) + _TINY), has_signal


def whitening(spectra: Spectra) -> Spectra:
    """Compute each bin's whitening matrix (2, 2, bins) for the units' vectors (Sawada et al. 2011).

    At low frequencies all sources' vectors are nearly parallel, and whitening spreads them out.
    """
    vectors = _normalised(spectra)[0].transpose(1, 0, 2)
    values, axes = np.linalg.eigh(vectors @ vectors.conj().mT)
    scale = 1 / np.sqrt(values / (values[:, 1:] + _TINY) + np.float32(1e-4))
    return (axes * scale[:, None]).conj().transpose(2, 1, 0)


def unit_cues(spectra: Spectra, whiten: Spectra) -> Floats:
    """Compute the cues (bins, 6, frames) that `em` names. Units of weight 0 pad the frames to whole SIMD vectors."""
    _, bins, frames = spectra.shape
    padded = np.zeros((bins, em.UNIT_CUES, frames + -frames % WIDTH), np.float32)
    cues = padded[..., :frames]
    (left, right), power, cues[:, em.WEIGHT] = _normalised(spectra)
    cues[:, em.PHASE] = np.angle(left * right.conj())
    cues[:, em.LEVEL] = 10 * np.log10(power[0] / power[1])
    first, second = (row[0, :, None] * left + row[1, :, None] * right for row in whiten)
    first_power = squared(first)
    cross = first * second.conj()
    scale = 1 / (first_power + squared(second) + _TINY)
    cues[:, em.LEFT] = first_power * scale
    cues[:, em.REAL] = cross.real * scale
    cues[:, em.IMAGINARY] = cross.imag * scale
    return padded


def phase_shifts(frequencies: Floats, delays: Floats) -> Floats:
    """The phase (bins, ...) by which the left ear leads at each of some delays (...)."""
    return np.multiply.outer(2 * np.pi * frequencies / RATE, delays)


def phat(cues: Floats, frequencies: Floats, weights: Floats | float = 1.0) -> Floats:
    """Compute GCC-PHAT (Knapp and Carter 1976) as (..., delays, frames), with `weights` (..., bins, frames)."""
    shifts = phase_shifts(frequencies, DELAYS).T.astype(np.float32)
    scale = weights * cues[:, em.WEIGHT]
    even, odd = (wave(shifts) @ (wave(cues[:, em.PHASE]) * scale) for wave in (np.cos, np.sin))
    return even + odd


def phat_peaks(cues: Floats, frequencies: Floats, least: int, most: int = 0, known: Iterable[float] = ()) -> Floats:
    """Return the `known` delays, and then the highest other peaks of the GCC-PHAT histogram.

    The result has at least `least` delays, and up to `most` if the further peaks are clear. A frame with high peaks
    counts for more in the histogram.
    """
    votes = (np.maximum(phat(cues, frequencies), 0).astype(float) ** 3).sum(axis=1)
    clear = _CLEAR_PEAK * votes.max()
    found = list(known)
    votes = local_maxima(votes)
    while True:
        votes[(np.abs(DELAYS[:, None] - found) <= 2).any(axis=1)] = -1
        if len(found) >= (max(least, most) if votes.max() > clear else least):
            return np.array(found)
        found.append(DELAYS[votes.argmax()])
