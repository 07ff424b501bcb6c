"""Reading a direction off values on the half circle (37) or the whole circle (72), whose two ends are neighbours.

A record's sizes are compile-time constants, so each kernel is compiled for one of the two grids.
"""

import numpy as np

from rtloc.grid import CIRCLE_DIRECTIONS, STEP, Floats
from rtloc.jit.compile import kernel, subkernel

_NEIGHBOURS = 0.85  # a direction's score is its own value plus this share of its two neighbours'


@subkernel
def wrapped(azimuth: float) -> float:
    """Return the same direction in (-180, 180]."""
    return azimuth if -180 < azimuth <= 180 else 180 - (180 - azimuth) % 360


@subkernel
def around(d: int) -> int:
    """Bring an index that is at most one turn outside the whole circle back onto it."""
    return d + CIRCLE_DIRECTIONS * ((d < 0) - (d >= CIRCLE_DIRECTIONS))


@subkernel
def value_at(values: Floats, d: int) -> float:
    """Return the value at direction `d`, which may lie beyond an end of the grid. Beyond the half circle it is 0."""
    if len(values) == CIRCLE_DIRECTIONS:
        d = around(d)
    return values[d] if 0 <= d < len(values) else 0.0


@subkernel
def mass(values: Floats, d: int) -> float:
    """Return the sum of the values at direction `d` and within 5 degrees of it."""
    return values[d] + value_at(values, d - 1) + value_at(values, d + 1)


@subkernel
def _score(values: Floats, d: int) -> float:
    return _NEIGHBOURS * mass(values, d) + (1 - _NEIGHBOURS) * values[d]


@subkernel
def peak(values: Floats, first: int, last: int) -> int:
    """Return the best direction from `first` to `last`, both included. They may lie beyond the ends of the grid."""
    is_circle = len(values) == CIRCLE_DIRECTIONS
    best = 0
    height = -1.0
    for index in range(first if is_circle else max(first, 0), last + 1 if is_circle else min(last + 1, len(values))):
        d = around(index) if is_circle else index
        if _score(values, d) > height:
            best = d
            height = _score(values, d)
    return best


@subkernel
def refine(values: Floats, d: int) -> float:
    """Interpolate the azimuth of the peak at direction `d` with a parabola. The result stays nearest to `d`."""
    offset = 0.0
    if len(values) == CIRCLE_DIRECTIONS or 0 < d < len(values) - 1:
        below, above = _score(values, around(d - 1)), _score(values, around(d + 1))
        offset = 0.5 * (above - below) / max(2 * _score(values, d) - below - above, 1e-30)
    return wrapped(STEP * (d - (len(values) - 1) // 2 + min(max(offset, -0.48), 0.48)))


@subkernel
def index_of(azimuth: float, directions: int) -> int:
    """Return the nearest direction on the grid of that many `directions`."""
    if directions == CIRCLE_DIRECTIONS:
        return around(int(azimuth / STEP + 36.5) - 1)
    return int(azimuth / STEP + directions / 2)


@subkernel
def softmax(values: Floats) -> None:
    """Turn the directions' logits into probabilities, in place."""
    highest = values[0]
    total = 0.0
    for d in range(len(values)):
        highest = max(highest, values[d])
    for d in range(len(values)):
        values[d] = np.exp(max(values[d] - highest, np.float32(-40)))
        total += values[d]
    for d in range(len(values)):
        values[d] /= total


def best_azimuth(votes: Floats) -> float:
    """Return the azimuth that the directions' summed votes favour, or NaN if they favour none."""
    return _best_azimuth((votes - votes.min()).astype(np.float32)) if np.ptp(votes) > 0 else float("nan")


@kernel
def _best_azimuth(votes: Floats) -> float:
    return refine(votes, peak(votes, 0, len(votes) - 1))
