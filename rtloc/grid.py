"""The grids of time, frequency and direction that every part shares."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.floating[Any]]
type Records = NDArray[Any]

RATE = 16_000  # the engine's sample rate
HOP = 160  # samples
WINDOW_LENGTH = 2 * HOP  # samples
HOPS_PER_SECOND = RATE // HOP

BANDS = 32
FFT_SIZE = 512
BINS = FFT_SIZE // 2  # bins 1 to 256: DC is left out
MAX_LAG = 16  # samples
LAGS = 2 * MAX_LAG + 1
CUES = LAGS + 1  # the cross-correlation, then the ILD
# The two cue sets of a band.
FRAME_CUES = 0  # of all the sound in the 20 ms analysis window
ONSET_CUES = 1  # of the sound that has just risen above the background

STEP = 5.0  # degrees between neighbouring azimuths
DIRECTIONS = 37
AZIMUTHS = np.linspace(-90.0, 90.0, DIRECTIONS)
AZIMUTHS.flags.writeable = False
CIRCLE_DIRECTIONS = 72  # where microphones or yaw can tell front from back
CIRCLE_AZIMUTHS = np.linspace(-175.0, 180.0, CIRCLE_DIRECTIONS)
CIRCLE_AZIMUTHS.flags.writeable = False
FRONT = slice(17, 17 + DIRECTIONS)  # the half circle's place in the whole circle
MAX_MICROPHONES = 16
MAX_TALKERS = 3
SPEED_OF_SOUND = 343.0  # metres a second


def azimuths_of(directions: int) -> Floats:
    """Return the grid of the half circle (37 directions) or of the whole circle (72)."""
    return AZIMUTHS if directions == DIRECTIONS else CIRCLE_AZIMUTHS


def wrap(azimuth: Any) -> Floats:
    """Return the same direction in (-180, 180]."""
    return 180 - (180 - np.asarray(azimuth, float)) % 360


def frontal(azimuth: Floats | float) -> Floats:
    """The angle in front, -90 to 90, that two ears cannot tell from `azimuth`."""
    return np.degrees(np.arcsin(np.sin(np.radians(azimuth)))).round(6)


def round_to_grid(azimuth: ArrayLike) -> Floats:
    """Return the nearest direction of the grid."""
    return STEP * np.round(np.divide(azimuth, STEP))


def grid_error(estimate: ArrayLike, truth: ArrayLike) -> Floats:
    """Return the degrees between an estimate, rounded to the grid, and the truth. NaN counts as 180 degrees off."""
    return np.nan_to_num(np.abs(wrap(round_to_grid(estimate) - np.asarray(truth))), nan=180.0)
