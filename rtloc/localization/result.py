"""The record that every combiner writes for each hop, and how a direction is read off a distribution."""

from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import CONDITION, MISMATCH
from rtloc.grid import DIRECTIONS, STEP, Floats
from rtloc.jit.compile import kernel, record, subkernel
from rtloc.localization.schema import FIELDS

RESULT = record(
    **{field.name: field.dtype for field in FIELDS} | CONDITION,
    posterior=(DIRECTIONS,),
    votes=(DIRECTIONS,),  # summed over hops, their peak is the overall azimuth
)
# The fields of a combiner's state that hold its azimuth and its fitted `Settings.decision`.
DECISION = dict.fromkeys(
    ("azimuth", "activity_floor", "confidence_slope", "confidence_offset", "confidence_side"), np.float64
)
_NEIGHBOURS = 0.85  # a direction's score is its own value plus this share of its two neighbours'
_MISMATCH_CONFIDENCE = 0.2


@subkernel
def mass(values: Floats, d: int) -> float:
    """Return the sum of the values at direction `d` and within 5 degrees of it."""
    return values[d] + (values[d - 1] if d > 0 else 0.0) + (values[d + 1] if d < DIRECTIONS - 1 else 0.0)


@subkernel
def _score(values: Floats, d: int) -> float:
    return _NEIGHBOURS * mass(values, d) + (1 - _NEIGHBOURS) * values[d]


@subkernel
def peak(values: Floats, first: int, last: int) -> int:
    """The best direction from `first` to `last`, both included and clipped to the grid."""
    best = 0
    height = -1.0
    for d in range(max(first, 0), min(last + 1, DIRECTIONS)):
        if _score(values, d) > height:
            best = d
            height = _score(values, d)
    return best


@subkernel
def refine(values: Floats, d: int) -> float:
    """Interpolate the azimuth of the peak at direction `d` with a parabola. The result stays nearest to `d`."""
    offset = 0.0
    if 0 < d < DIRECTIONS - 1:
        below, above = _score(values, d - 1), _score(values, d + 1)
        offset = 0.5 * (above - below) / max(2 * _score(values, d) - below - above, 1e-30)
    return STEP * (d - DIRECTIONS // 2 + min(max(offset, -0.48), 0.48))


@subkernel
def index_of(azimuth: float) -> int:
    """The nearest direction on the grid."""
    return int(azimuth / STEP + DIRECTIONS / 2)


@subkernel
def sigmoid(logit: float) -> float:
    """A probability from its log odds."""
    return 1 / (1 + np.exp(-logit if logit > -40 else 40.0))


@subkernel
def softmax(values: Floats) -> None:
    """Turn logits (37,) into probabilities, in place."""
    highest = values[0]
    total = 0.0
    for d in range(DIRECTIONS):
        highest = max(highest, values[d])
    for d in range(DIRECTIONS):
        values[d] = np.exp(max(values[d] - highest, np.float32(-40)))
        total += values[d]
    for d in range(DIRECTIONS):
        values[d] /= total


@subkernel
def calibrated(s: Any, probability: float) -> float:
    """Turn the `probability` of the state's azimuth into a confidence, by Platt scaling with the fitted settings."""
    p = min(max(probability, 1e-6), 1 - 1e-6)
    odds = s.confidence_slope * np.log(p / (1 - p)) + s.confidence_offset + s.confidence_side * (s.azimuth / 90) ** 2
    return 1 / (1 + np.exp(-odds))


@subkernel
def copy_condition(hop: Any, result: Any) -> None:
    """Copy a hop's time and condition to its result, and limit the confidence under a mismatch."""
    result.time, result.condition = hop.time, hop.condition
    result.faulty_channel, result.spacing = hop.faulty_channel, hop.spacing
    if hop.condition == MISMATCH:
        result.confidence = min(result.confidence, _MISMATCH_CONFIDENCE)


def best_azimuth(votes: Floats) -> float:
    """The azimuth that summed votes (37,) favour, or NaN if they favour none."""
    return _best_azimuth((votes - votes.min()).astype(np.float32)) if np.ptp(votes) > 0 else float("nan")


@kernel
def _best_azimuth(votes: Floats) -> float:
    return refine(votes, peak(votes, 0, DIRECTIONS))
