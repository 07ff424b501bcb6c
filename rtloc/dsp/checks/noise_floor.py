"""Which bins of each channel stand above that channel's noise floor, for the checks of the wiring and the spacing.

Only such bins say anything about the microphones: their own noise is unrelated between the channels of any device.
"""

from typing import Any

import numpy as np

from rtloc.grid import FFT_SIZE, RATE, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, Vector, broadcast, ema_update, load, maximum, minimum, reduce_sum, store

CHECKED_BINS = 128  # up to 4 kHz, which input at any sample rate has
FREQUENCIES = np.arange(1, CHECKED_BINS + 1) * RATE / FFT_SIZE
_SMOOTHING_PER_HOP = 0.15
_FLOOR_RISE_PER_HOP = 1.01  # 4 dB a second
_WARM_UP_HOPS = 8
_LEAKAGE = 3e-6  # of a hop's power. A weaker bin may hold only what the window leaks from a strong one

STATE = record(smoothed=(2, CHECKED_BINS), floor=(2, CHECKED_BINS), leakage=np.float64, hops=np.int64)


@subkernel
def track_floor(s: Any, power: Floats) -> None:
    """Follow the minimum of each bin's smoothed `power` (2, bins), as minimum statistics do (Martin 2001)."""
    s.hops += 1
    total_power = broadcast(0.0)
    for ear in range(2):
        for k in range(0, CHECKED_BINS, WIDTH):
            total_power += load(power, (ear, k))
            smoothed = ema_update(s.smoothed, (ear, k), load(power, (ear, k)), max(_SMOOTHING_PER_HOP, 1 / s.hops))
            risen = load(s.floor, (ear, k)) * _FLOOR_RISE_PER_HOP
            store(s.floor, (ear, k), smoothed if s.hops <= _WARM_UP_HOPS else minimum(risen, smoothed))
    s.leakage = _LEAKAGE * reduce_sum(total_power)


@subkernel
def exceeds(value: Vector, threshold: Vector) -> Vector:
    """A soft decision: 0 up to the threshold, and 1 from twice the threshold."""
    return minimum(maximum(value / threshold - 1.0, 0.0), 1.0)


@subkernel
def accumulate(sums: Floats, index: Any, value: Vector, retention: float) -> None:
    """Add to a leaky sum. The tiny constant keeps it clear of slow subnormal numbers."""
    store(sums, index, load(sums, index) * retention + value + 1e-20)
