"""How close a sound comes to a reference. Sounds are (frames, 2) at 16 kHz. SDR and STOI are means over the ears."""

from collections.abc import Iterable

import numpy as np
from scipy import fft, linalg, signal

from rtloc.evaluation.scores import margin_of_mean, with_interval
from rtloc.grid import RATE, Floats

_TAPS = 512
_WORST = 1e-6  # the signal-to-distortion ratio of silence: -60 dB


def sdr(reference: Floats, estimate: Floats) -> float:
    """Compute BSS-eval's signal-to-distortion ratio in dB (Vincent et al. 2006), which allows a filter of 512 taps."""
    size = fft.next_fast_len(len(reference) + _TAPS, real=True)
    spectra = [fft.rfft(sound.T.astype(float), size) for sound in (reference, estimate)]
    auto, cross = (fft.irfft(each * spectra[0].conj(), size)[:, :_TAPS] for each in spectra)  # the correlations
    auto[:, 0] *= 1 + 1e-10
    explained = np.array([c @ linalg.solve_toeplitz(a, c) for a, c in zip(auto, cross, strict=True)])
    distortion = np.maximum(np.square(estimate, dtype=float).sum(axis=0) - explained, 1e-30)
    return float(np.mean(10 * np.log10(explained / distortion + _WORST)))


def stoi(reference: Floats, estimate: Floats) -> float:
    """Short-time objective intelligibility (Taal et al. 2011), from 0 to 1."""
    import pystoi

    return float(np.mean([pystoi.stoi(reference[:, ear], estimate[:, ear], RATE) for ear in range(2)]))


def level_within(reference: Floats, mixture: Floats) -> float:
    """Measure the gain in dB with which a sound comes through in a mixture. The lowest that it gives is -60 dB."""
    return float(20 * np.log10(max(np.sum(mixture * reference) / np.sum(reference**2), 1e-3)))


def time_difference(sound: Floats) -> float:
    """Measure the ITD in microseconds, positive if the left ear leads, from 200 to 1500 Hz."""
    hertz, cross = signal.csd(sound[:, 1], sound[:, 0], RATE, nperseg=512)
    lags = np.arange(-1000.0, 1001, 5)
    weighted = cross / np.sqrt(np.abs(cross) + 1e-30) * ((hertz > 200) & (hertz < 1500))
    return float(lags[(np.exp(-2e-6j * np.pi * np.outer(lags, hertz)) @ weighted).real.argmax()])


def level_difference(sound: Floats) -> float:
    """Measure the ILD in decibels, positive if the left ear is louder."""
    left, right = np.square(sound, dtype=float).sum(axis=0) + 1e-30
    return float(10 * np.log10(left / right))


def mean_of(name: str, values: Iterable[float]) -> dict[str, float]:
    """A mean with its 95% interval, as three columns."""
    numbers = np.fromiter(values, float)
    half = margin_of_mean(numbers)
    return with_interval(name, numbers.mean(), numbers.mean() - half, numbers.mean() + half)
