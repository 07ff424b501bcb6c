"""Fourth-order gammatone filters: 32 bands from 80 Hz to 8 kHz, evenly spaced on the ERB scale."""

import numpy as np

from rtloc.grid import BANDS, BINS, FFT_SIZE, HOP, MAX_LAG, RATE, Floats
from rtloc.jit.compile import subkernel
from rtloc.jit.simd import broadcast, load, maximum, store

ORDER = 4
STRIDE = 32  # samples that go through all stages together, few enough to stay in the L1 cache
_EAR_Q = 9.26449  # Glasberg and Moore 1990
_MIN_BANDWIDTH = 24.7  # Hz (Glasberg and Moore 1990)
_KNEE = _EAR_Q * _MIN_BANDWIDTH  # Hz; the ERB scale is logarithmic in the frequency plus this

CENTRES = np.geomspace(80 + _KNEE, 8000 + _KNEE, BANDS) - _KNEE
_BANDWIDTHS = 1.019 * (CENTRES / _EAR_Q + _MIN_BANDWIDTH)
POLES = np.exp(2 * np.pi * (1j * CENTRES - _BANDWIDTHS) / RATE)
GAINS = 2 * (1 - np.abs(POLES)) ** ORDER
_COEFFICIENTS = np.array([POLES.real, POLES.imag, GAINS], np.float32)

# This offset is far below any recording. Without it, a filter would decay to slow subnormal numbers in digital silence.
_BIAS = 1e-12


def power_response(frequencies: Floats) -> Floats:
    """Each band's power gain at `frequencies` in Hz, as (frequencies, bands); 1 at its centre."""
    delay = np.exp(-2j * np.pi * frequencies[:, None] / RATE)
    return (np.abs((1 - np.abs(POLES)) / (1 - POLES * delay)) ** (2 * ORDER) + 1e-12).astype(np.float32)


BIN_WEIGHTS = power_response(np.arange(1, BINS + 1) * RATE / FFT_SIZE)


@subkernel
def filter_hop(samples: Floats, state: Floats, work: Floats, out: Floats) -> None:
    """Filter one ear's hop through four complex one-pole stages (Hohmann 2002), and half-wave rectify.

    `samples` is (hop,), `state` (4, 2, bands), `work` (32, 2, bands). `out` is (16 + hop, bands): the hop follows the
    previous hop's last 16 samples, which the cross-correlation needs.
    """
    cosine, sine, gain = load(_COEFFICIENTS, 0), load(_COEFFICIENTS, 1), load(_COEFFICIENTS, 2)
    for n in range(MAX_LAG):
        store(out, n, load(out, HOP + n))
    for first in range(0, HOP, STRIDE):
        for stage in range(ORDER):
            real, imaginary = load(state, (stage, 0)), load(state, (stage, 1))
            for n in range(STRIDE):
                if stage == 0:
                    x, y = gain * (samples[first + n] + np.float32(_BIAS)), broadcast(0.0)
                else:
                    x, y = load(work, (n, 0)), load(work, (n, 1))
                real, imaginary = x + cosine * real - sine * imaginary, y + sine * real + cosine * imaginary
                if stage == ORDER - 1:
                    store(out, MAX_LAG + first + n, maximum(real, 0.0))
                else:
                    store(work, (n, 0), real)
                    store(work, (n, 1), imaginary)
            store(state, (stage, 0), real)
            store(state, (stage, 1), imaginary)
