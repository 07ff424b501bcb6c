"""The short-time spectrum of both ears, and its magnitude in the gammatone bands."""

import numpy as np
from numpy.typing import NDArray

from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.grid import BANDS, BINS, FFT_SIZE, HOP, WINDOW_LENGTH, Floats
from rtloc.jit.compile import kernel, subkernel
from rtloc.jit.fft import fft
from rtloc.jit.simd import WIDTH, broadcast, load, sqrt, store

WINDOW = np.hanning(WINDOW_LENGTH + 1)[:-1].astype(np.float32)
TINY = 1e-18  # the power of a bin far below any recording


@subkernel
def transform(samples: Floats, work: NDArray[np.complex64], spectrum: Floats) -> None:
    """Apply a Hann window to `samples` (2, 320), and write bins 1 to 256 of their FFT to `spectrum`.

    `spectrum` is (ear, real or imaginary, bins). The two ears go through one complex FFT, as its real and imaginary
    part. `work` is (2, 512) of scratch, which must start as zeros.
    """
    for n in range(WINDOW_LENGTH):
        work[0, n] = complex(samples[0, n] * WINDOW[n], samples[1, n] * WINDOW[n])
    fft(work[0], work[1], 0.5)
    for k in range(BINS):
        positive, negative = work[1, k + 1], work[1, FFT_SIZE - 1 - k]
        spectrum[0, 0, k] = positive.real + negative.real
        spectrum[0, 1, k] = positive.imag - negative.imag
        spectrum[1, 0, k] = positive.imag + negative.imag
        spectrum[1, 1, k] = negative.real - positive.real


@subkernel
def bin_power(spectrum: Floats, ear: int, first: int) -> Floats:
    """Return the power of 32 bins of one ear, starting at bin `first`."""
    real, imaginary = load(spectrum, (ear, 0, first)), load(spectrum, (ear, 1, first))
    return real * real + imaginary * imaginary + TINY


@subkernel
def into_bands(values: Floats, weights: Floats) -> Floats:
    """Sum an even number of `values` through `weights` (values, bands), such as each band's power response."""
    even = odd = broadcast(0.0)
    for k in range(0, len(values), 2):
        even += load(weights, k) * values[k]
        odd += load(weights, k + 1) * values[k + 1]
    return even + odd


@subkernel
def band_magnitudes(spectrum: Floats, power: Floats, out: Floats) -> None:
    """Write each ear's `power` (2, bins) and its band magnitudes, `out` (2, bands)."""
    for ear in range(2):
        for first in range(0, BINS, WIDTH):
            store(power, (ear, first), bin_power(spectrum, ear, first))
        store(out, ear, sqrt(into_bands(power[ear], BIN_WEIGHTS)))


@kernel
def _magnitudes(padded: Floats, work: NDArray[np.complex64], spectrum: Floats, power: Floats, out: Floats) -> None:
    for t in range(len(out)):
        transform(padded[:, t * HOP : t * HOP + WINDOW_LENGTH], work, spectrum)
        band_magnitudes(spectrum, power, out[t])


def magnitudes_of(sound: Floats) -> Floats:
    """The band magnitudes (hops, 2, bands) of a whole 16 kHz sound (2, samples), framed as the engine frames it."""
    out = np.empty((sound.shape[1] // HOP, 2, BANDS), np.float32)
    padded = np.ascontiguousarray(np.pad(sound, ((0, 0), (HOP, 0))), np.float32)
    work = np.zeros((2, FFT_SIZE), np.complex64)
    _magnitudes(padded, work, np.empty((2, 2, BINS), np.float32), np.empty((2, BINS), np.float32), out)
    return out


def band_power_of(sound: Floats) -> Floats:
    """Return the power (hops, bands) of a whole 16 kHz sound (2, samples), summed over the ears."""
    return np.square(magnitudes_of(sound)).sum(axis=1)
