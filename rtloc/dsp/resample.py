"""Input conditioning, one hop at a time: it zeroes non-finite samples, removes DC, and resamples to 16 kHz."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from rtloc.grid import HOP, HOPS_PER_SECOND, RATE, Floats
from rtloc.jit.compile import subkernel
from rtloc.jit.simd import WIDTH, broadcast, load, reduce_sum

MIN_RATE = 8_000
MAX_RATE = 192_000
MAX_HOP = MAX_RATE // HOPS_PER_SECOND
MAX_TAPS = 512
DC_CUTOFF_HZ = 20.0
_FILTER_SECONDS = 0.0026  # before rounding up to whole vectors
_MAX_PHASES = 512  # a rate that needs more phases uses the nearest one, which is the same for both ears
LOUDEST = 1e5  # 100 dB over full scale, and still safe to square in float32


@lru_cache(maxsize=8)
def design(rate: int) -> Floats:
    """Kaiser-windowed sinc filters from `rate` to 16 kHz, as (phases + 1, taps). At 16 kHz there are no taps."""
    if rate == RATE:
        return np.zeros((1, 0), np.float32)
    taps = WIDTH * math.ceil(rate * _FILTER_SECONDS / WIDTH)
    phases = min(RATE // math.gcd(rate, RATE), _MAX_PHASES)
    offset = np.arange(taps) - (taps / 2 - np.arange(phases + 1)[:, None] / phases)
    window = np.i0(6.0 * np.sqrt(np.maximum(1 - (2 * offset / taps) ** 2, 0)))
    filters = window * np.sinc(0.95 * min(rate, RATE) / rate * offset)
    return (filters / filters.sum(axis=1, keepdims=True)).astype(np.float32)


def delay(rate: int) -> float:
    """Seconds by which resampling from `rate` delays the sound."""
    return max(design(rate).shape[1] / 2 - 1, 0) / rate


@subkernel
def finite(sample: float) -> float:
    """Make a sample safe to compute with: NaN and infinity become 0, and huge values are clipped."""
    return min(max(np.float64(sample), -LOUDEST), LOUDEST) if math.isfinite(sample) else 0.0


@subkernel
def remove_dc(block: Floats, start: int, count: int, rate: int, fresh: bool, offset: Floats, out: Floats) -> bool:
    """High-pass `count` frames of `block` (frames, 2) into `out` (2, samples), after its 512 samples of history.

    `offset` (2,) is the running DC. A `fresh` stream starts it at the first sample, so an offset makes no click.
    Returns whether the input varied at all.
    """
    gain = 2 * np.pi * DC_CUTOFF_HZ / rate
    first_left = finite(block[start, 0])
    first_right = finite(block[start, 1])
    left_dc, right_dc = (first_left, first_right) if fresh else (offset[0], offset[1])
    varies = False
    for n in range(count):
        varies |= (finite(block[start + n, 0]) != first_left) | (finite(block[start + n, 1]) != first_right)
        left, right = finite(block[start + n, 0]) - left_dc, finite(block[start + n, 1]) - right_dc
        left_dc += gain * left
        right_dc += gain * right
        out[0, MAX_TAPS + n] = left if abs(left) > 1e-15 else 0.0
        out[1, MAX_TAPS + n] = right if abs(right) > 1e-15 else 0.0
    offset[0] = left_dc if abs(left_dc) > 1e-30 else 0.0
    offset[1] = right_dc if abs(right_dc) > 1e-30 else 0.0
    return varies


@subkernel
def frames_until(sample: int, rate: int) -> int:
    """Return how many input frames have arrived when the 16 kHz sample of this number is due."""
    return (sample * rate + RATE - 1) // RATE


@subkernel
def hop_end(hop: Any, rate: int) -> Any:
    """Return how many input frames complete this many hops. From Python, `hop` may be an array."""
    return frames_until(hop * HOP, rate)


@subkernel
def resample_hop(history: Floats, hop: int, rate: int, filters: Floats, out: Floats) -> None:
    """Write hop number `hop` to `out` (2, 160) from what `remove_dc` put in `history`, then move the history on."""
    phases = filters.shape[0] - 1
    taps = filters.shape[1]
    if taps == 0:
        for ear in range(2):
            for n in range(HOP):
                out[ear, n] = history[ear, MAX_TAPS + n]
        return
    first = hop % HOPS_PER_SECOND * HOP  # the input and output samples coincide once a second
    before = frames_until(first, rate)
    for n in range(HOP):
        arrived = frames_until(first + n + 1, rate)
        phase = ((arrived * RATE - (first + n + 1) * rate) * phases + RATE // 2) // RATE
        oldest = MAX_TAPS + arrived - before - taps
        left = right = broadcast(0.0)
        for tap in range(0, taps, WIDTH):
            weights = load(filters, (phase, tap))
            left += weights * load(history, (0, oldest + tap))
            right += weights * load(history, (1, oldest + tap))
        out[0, n], out[1, n] = reduce_sum(left), reduce_sum(right)
    count = frames_until(first + HOP, rate) - before
    for ear in range(2):
        for n in range(MAX_TAPS - taps, MAX_TAPS):
            history[ear, n] = history[ear, n + count]
