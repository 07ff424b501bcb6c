"""The binaural cues of each band: the normalised cross-correlation (CCF) and the ILD of a 20 ms window.

A window is two hops, so every sum is taken once and used twice. Row 16 + d of the correlation delays the left ear by d
samples, and row 16 - d delays the right. Nothing looks ahead, and a talker on the left peaks above row 16.
"""

from rtloc.grid import BANDS, HOP, LAGS, MAX_LAG, WINDOW_LENGTH, Floats
from rtloc.jit.compile import subkernel
from rtloc.jit.simd import Vector, broadcast, load, log, maximum, sqrt, store

# One hop's sums, by ear and by that ear's delay: of its samples, their squares, and their products with the other ear.
SUMS_SHAPE = (3, 2, MAX_LAG + 2, BANDS)
_SAMPLES, _SQUARES, _PRODUCTS = range(3)
TINY = 1e-18  # an energy far below any recording


@subkernel
def sum_hop(left: Floats, right: Floats, sums: Floats) -> None:
    """Take one hop's sums from the two ears' filtered samples, which are each (16 + hop, bands)."""
    for ear in range(2):
        own, opposite = (right, left) if ear else (left, right)
        # The delayed windows share a middle; their ends are added to it, since subtracting would cancel at an onset.
        total = squares = broadcast(0.0)
        for n in range(MAX_LAG, HOP):
            x = load(own, n)
            total += x
            squares += x * x
        for delay in range(MAX_LAG + 1):
            store(sums, (_SAMPLES, ear, delay), total)
            store(sums, (_SQUARES, ear, delay), squares)
            x = load(own, max(MAX_LAG - 1 - delay, 0))
            total += x
            squares += x * x
        total = squares = broadcast(0.0)
        for delay in range(MAX_LAG - 1, -1, -1):
            x = load(own, HOP + MAX_LAG - 1 - delay)
            total += x
            squares += x * x
            store(sums, (_SAMPLES, ear, delay), load(sums, (_SAMPLES, ear, delay)) + total)
            store(sums, (_SQUARES, ear, delay), load(sums, (_SQUARES, ear, delay)) + squares)

        # Two delays at a time fill the registers. Both ears' delay 0 is the same sum, so the right ear starts at 1.
        for delay in range(ear, MAX_LAG + 1, 2):
            further = min(delay + 1, MAX_LAG)
            first = second = broadcast(0.0)
            for n in range(MAX_LAG, MAX_LAG + HOP):
                other = load(opposite, n)
                first += other * load(own, n - delay)
                second += other * load(own, n - further)
            store(sums, (_PRODUCTS, ear, delay), first)
            store(sums, (_PRODUCTS, ear, delay + 1), second)


@subkernel
def _frame_sum(halves: Floats, kind: int, ear: int, delay: int) -> Floats:
    return load(halves, (0, kind, ear, delay)) + load(halves, (1, kind, ear, delay))


@subkernel
def _variance(halves: Floats, ear: int, delay: int) -> Floats:
    total = _frame_sum(halves, _SAMPLES, ear, delay)
    return maximum(_frame_sum(halves, _SQUARES, ear, delay) - total * total * (1 / WINDOW_LENGTH), 0.0) + TINY


@subkernel
def frame_cues(halves: Floats, cues: Floats, energy: Floats) -> None:
    """From two hops' sums, write `cues` (34, bands) and each ear's mean-removed `energy` (2, bands).

    The cues are Pearson's correlation at 33 lags, then the natural logarithm of left energy over right.
    """
    for ear in range(2):
        other_energy = _variance(halves, 1 - ear, 0)
        store(energy, 1 - ear, other_energy)
        other_mean = _frame_sum(halves, _SAMPLES, 1 - ear, 0) * (1 / WINDOW_LENGTH)
        other_norm = sqrt(other_energy)
        for delay in range(ear, MAX_LAG + 1):
            covariance = (
                _frame_sum(halves, _PRODUCTS, ear, delay) - _frame_sum(halves, _SAMPLES, ear, delay) * other_mean
            )
            row = MAX_LAG - delay if ear else MAX_LAG + delay
            store(cues, row, covariance / (sqrt(_variance(halves, ear, delay)) * other_norm))
    store(cues, LAGS, log(_frame_sum(halves, _SQUARES, 0, 0) + TINY) - log(_frame_sum(halves, _SQUARES, 1, 0) + TINY))


@subkernel
def coherence(cues: Floats) -> Vector:
    """Return each band's interaural coherence: the highest correlation in its `cues` (34, bands)."""
    peak = broadcast(0.0)
    for lag in range(LAGS):
        peak = maximum(peak, load(cues, lag))
    return peak
