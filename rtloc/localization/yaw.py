"""The heading of the head or robot over time, in degrees counter-clockwise from above."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.tables import read_columns

_LATEST_START_SECONDS = 86_400  # later times are those of a clock, and not of the audio


@dataclass(frozen=True)
class YawTrack:
    """Samples of yaw. Between two of them the head turns the shorter way, and beyond the ends it is still."""

    times: Floats
    """Seconds of the audio, rising."""
    degrees: Floats
    """Unwrapped."""

    def at(self, times: Floats) -> Floats:
        """Interpolate the yaw."""
        return np.interp(times, self.times, self.degrees)

    @property
    def first(self) -> float:
        """The yaw at the start of the audio."""
        return float(np.interp(0, self.times, self.degrees))


type YawLike = YawTrack | tuple[ArrayLike, ArrayLike] | str | os.PathLike[str] | None
"""Times and degrees, or a CSV file with the columns `time` and `yaw`."""


def yaw_track(given: YawLike) -> YawTrack | None:
    """Check the samples of a whole recording's yaw. Those that are NaN are gaps, and their order does not matter."""
    if given is None or isinstance(given, YawTrack):
        return given
    name = "yaw"
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        times, degrees = read_columns(Path(given), ("time", "yaw")).T
    else:
        try:
            times, degrees = np.array(given, float).reshape(2, len(given[0]))  # type: ignore[arg-type]
        except (LookupError, TypeError, ValueError) as error:
            raise RtlocError("yaw must be (times, degrees): two equally long sequences of numbers") from error
    known = np.flatnonzero(np.isfinite(times) & np.isfinite(degrees))
    known = known[np.argsort(times[known], kind="stable")]
    if not len(known):
        raise RtlocError(f"{name} has no sample with both a time and a yaw")
    if times[known[0]] > _LATEST_START_SECONDS:
        raise RtlocError(f"{name} starts at {times[known[0]]:.0f} s. Count its times from the start of the audio")
    return YawTrack(times[known], np.unwrap(degrees[known], period=360))


def checked_yaw(yaw: float | None) -> float | None:
    """Return one sample of yaw as a float, or None if it is missing or not finite."""
    try:
        return None if yaw is None or not math.isfinite(yaw) else float(yaw)
    except TypeError as error:
        raise RtlocError(f"yaw must be one number of degrees, not {type(yaw).__name__}") from error


def continued(before: float | None, start: float, end: float, yaw: float) -> YawTrack:
    """Make the track of a block from `start` to `end` seconds, which goes from the yaw `before`, if any, to `yaw`."""
    before = yaw if before is None else before
    return YawTrack(np.array([start, end]), np.array([before, before + math.remainder(yaw - before, 360)]))
