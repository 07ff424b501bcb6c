"""Designing the aid's short FIR filters from the beamformer and the gains, by the window method."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rocket_fft import good_size

from rtloc.aid import beams, fast_gains
from rtloc.aid.beams import BANDS_TO_POINTS, FREQUENCIES, POINTS, interpolate
from rtloc.aid.fitting import AUDIOGRAM_HZ
from rtloc.dsp import limiter
from rtloc.grid import Floats
from rtloc.jit.compile import aligned, aligned_record, subkernel
from rtloc.jit.fft import irfft
from rtloc.jit.layers import padded
from rtloc.jit.simd import WIDTH, exp, store

DELAY_SECONDS = 0.00475  # of the filters and the limiter together; rounded down to samples
# Frequencies above 8 kHz get the gain of this point, which is low enough that resampling does not attenuate it.
_TOP_POINT = int(0.85 * POINTS)


def steering_layout(microphones: int) -> np.dtype[Any]:
    """Lay out what the side chain gives the audio path for one hop."""
    return aligned_record(
        beams=beams.layout(microphones),
        decibels=(2, len(AUDIOGRAM_HZ)),  # each ear's prescribed gain
        depth=np.float64,  # of the enhancement, from 0 to 1
    )


class Tables(NamedTuple):
    """The constants and the scratch of the fast gains and of the design, whose sizes depend on the sample rate."""

    window: Floats
    bins: NDArray[np.int64]
    frames: Floats
    spectra: NDArray[np.complex64]
    points: NDArray[np.int64]
    """Each bin's nearest point. Above the last one, it is `POINTS`."""
    band_weights: Floats
    audiogram_weights: Floats
    """(frequencies, bins) from the prescribed decibels to the natural logarithm of each bin's gain."""
    gains: Floats
    """(4, bins) of each beam, and of each ear."""
    response: NDArray[np.complex64]
    impulse: Floats
    taper: Floats
    centre: int


def delay_at(rate: int) -> int:
    """Return the aid's delay in samples. Its filters have twice as many taps, plus one."""
    return int(DELAY_SECONDS * rate)


def centre_at(rate: int) -> int:
    """Return the filters' own delay in samples. The rest of the aid's delay is the limiter's look-ahead."""
    return delay_at(rate) - limiter.delay_at(rate)


def window(taps: int, centre: int) -> Floats:
    """Make the window that shortens an impulse response to `taps`.

    It is flat near `centre`, and tapers to both ends.
    """
    lags = np.arange(taps) - centre
    reach = np.where(lags < 0, centre + 1, taps - centre)
    return np.square(np.sin(np.pi * np.minimum(1 - np.abs(lags) / reach, 0.5)))


def tables_at(rate: int, microphones: int) -> Tables:
    """Make the tables of one stream."""
    size = good_size(int(rate / FREQUENCIES[0]), True)
    count = size // 2 + 1
    hertz = np.maximum(np.arange(padded(count)) * rate / size, FREQUENCIES[0])
    points = np.floor(hertz / FREQUENCIES[0] - 0.5).astype(np.int64).clip(max=POINTS)
    knots = np.array([np.interp(np.log(hertz), np.log(AUDIOGRAM_HZ), row) for row in np.eye(len(AUDIOGRAM_HZ))])
    # The audiogram ends at 8 kHz. The gain falls to 0 dB from there to 16 kHz, where it would amplify only hiss.
    # It also falls just under half the sample rate, where the limiter could not find the true peaks.
    share = np.interp(hertz, [8000, 16000], [1, 0]) * np.interp(hertz / rate, [0.41, 0.47], [1, 0])
    return Tables(
        window=fast_gains.window_at(rate),
        bins=fast_gains.bins_at(rate, size),
        frames=aligned((microphones, size), np.float32),
        spectra=aligned((microphones, count), np.complex64),
        points=points,
        band_weights=BANDS_TO_POINTS.take(np.where(points < POINTS, points, _TOP_POINT), axis=1),
        audiogram_weights=(knots * share * np.log(10) / 20).astype(np.float32),
        gains=aligned((4, padded(count)), np.float32),
        response=aligned((2 * microphones, count), np.complex64),
        impulse=aligned((2 * microphones, size), np.float32),
        taper=window(2 * delay_at(rate) + 1, centre_at(rate)).astype(np.float32),
        centre=centre_at(rate),
    )


@subkernel
def design(steering: Any, gains: Floats, depth: float, tables: Tables, taps: Floats) -> bool:
    """Write the filters to `taps` (microphones, ears, taps), and return whether all taps are finite.

    `gains` (2, bands) are the two beams', and `depth` blends from the natural sound to the enhanced one.
    """
    for k in range(0, tables.gains.shape[1], WIDTH):
        for row in range(2):
            store(tables.gains, (row, k), 1.0 + depth * (interpolate(gains[row], tables.band_weights, k) - 1.0))
            store(tables.gains, (2 + row, k), exp(interpolate(steering.decibels[row], tables.audiogram_weights, k)))
    for source in range(len(taps)):
        for ear in range(2):
            real, imaginary = steering.beams.projection[ear, source, 0], steering.beams.projection[ear, source, 1]
            direct = np.float32(source == steering.beams.ears[ear])
            for k in range(tables.response.shape[1]):
                first, second, point = tables.gains[0, k], tables.gains[1, k], tables.points[k]
                beam = complex(real[point], imaginary[point]) if point < POINTS else complex(0.5 * direct)
                response = direct * second + (first - second) * beam
                tables.response[2 * source + ear, k] = tables.gains[2 + ear, k] * response
    irfft(tables.response, tables.impulse)
    total = np.float32(0)
    for source in range(len(taps)):
        for ear in range(2):
            for n in range(len(tables.taper)):
                taps[source, ear, n] = tables.impulse[2 * source + ear, n - tables.centre] * tables.taper[n]
                total += taps[source, ear, n]
    return np.isfinite(total)
