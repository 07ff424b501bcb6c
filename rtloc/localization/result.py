"""The record that every combiner writes for each hop, and the confidence in it."""

from functools import cache
from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import CONDITION, MISMATCH
from rtloc.grid import DIRECTIONS, MAX_TALKERS
from rtloc.jit.compile import record, subkernel
from rtloc.jit.layers import logistic
from rtloc.localization.schema import FIELDS_WITH_YAW

# The fields of a combiner's state that hold its azimuth and its fitted `Settings.decision`.
DECISION = dict.fromkeys(
    ("azimuth", "activity_floor", "confidence_slope", "confidence_offset", "confidence_side", "confidence_motion"),
    np.float64,
)
_MISMATCH_CONFIDENCE = 0.2


@cache
def result_layout(directions: int) -> np.dtype[Any]:
    """Lay out a hop's result on the half circle or the whole circle."""
    return record(
        **{field.name: field.dtype for field in FIELDS_WITH_YAW} | CONDITION,
        yaw=np.float32,
        facing=np.float32,  # the azimuth that a line of microphones faces, or NaN if they hear all around
        # The azimuths of the main talker and of the tracks, before yaw has smoothed them and told front from back.
        heard_azimuth=np.float32,
        heard_talkers=(MAX_TALKERS,),
        presence=(MAX_TALKERS,),  # of each track's talker, which is 0 while they do not talk
        posterior=(directions,),
        votes=(directions,),  # summed over hops, their peak is the overall azimuth
    )


RESULT = result_layout(DIRECTIONS)


@subkernel
def calibrated(s: Any, probability: float, log_motion: float) -> float:
    """Turn the `probability` of the state's azimuth into a confidence, by Platt scaling with the fitted settings."""
    p = min(max(probability, 1e-6), 1 - 1e-6)
    side = min(abs(s.azimuth), 180 - abs(s.azimuth)) / 90
    odds = s.confidence_slope * np.log(p / (1 - p)) + s.confidence_offset + s.confidence_side * side**2
    return logistic(odds + s.confidence_motion * log_motion)


@subkernel
def copy_condition(source: Any, result: Any) -> None:
    """Copy the time and the condition of a hop, or of another result."""
    result.time = source.time
    result.condition = source.condition
    result.faulty_channel = source.faulty_channel
    result.in_array = source.in_array
    result.spacing = source.spacing
    result.dead_channels = source.dead_channels
    result.inverted_channels = source.inverted_channels


@subkernel
def complete(hop: Any, result: Any) -> None:
    """Fill in what a combiner does not decide, and lower the confidence where the microphones call for that."""
    copy_condition(hop, result)
    result.bearing = result.azimuth
    result.yaw = 0.0
    result.facing = 0.0 if len(result.posterior) == DIRECTIONS else np.nan
    result.heard_azimuth = result.azimuth
    for k in range(MAX_TALKERS):
        result.heard_talkers[k] = result.talkers[k]
        result.presence[k] = 0.0
    if hop.condition == MISMATCH:
        result.confidence = min(result.confidence, _MISMATCH_CONFIDENCE)
    if hop.has_mirror_image:
        result.confidence *= 0.5
