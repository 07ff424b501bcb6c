"""Where in the room a voice may be, given the directions from which it was heard.

Two ears cannot tell front from back, and they resolve the sides poorly. So a place is not one bearing. It is the mean
squared error that each bearing would leave, and what was heard at other headings of the head adds to that.
"""

import math
from functools import lru_cache

import numpy as np

from rtloc.grid import Floats, wrap

_STEP = 2.5
_BEARINGS = np.arange(-180, 180, _STEP)
_LARGEST_ERROR = 25.0  # degrees. No error counts for more, so that a few wrong hops do not move a place
_SINE_SHARE = 0.4  # errors are measured partly in the sine of the azimuth, as the delay between the ears is
_OTHER_SIDE_COST = 10.0  # in squared degrees. It breaks the tie between a bearing and its mirror image
_OTHER_SIDE_DEGREES = 30.0


def _lateral(azimuths: Floats | float) -> Floats:
    sines = np.sin(np.radians(azimuths))
    return np.degrees((1 - _SINE_SHARE) * np.arcsin(sines) + _SINE_SHARE * sines)


@lru_cache(maxsize=1)  # the head is mostly still
def _lateral_of_bearings(facing: float) -> Floats:
    return _lateral(_BEARINGS - facing)


def _apart(bearing: float) -> Floats:
    """Return the degrees from each of the bearings to this one, the shorter way round."""
    return 180 - np.abs(np.abs(_BEARINGS - math.remainder(bearing, 360)) - 180)


def errors_of(heard: float, bearing: float, facing: float) -> Floats:
    """Return the squared error that each bearing would leave, for a voice that was `heard` from one.

    `facing` is the bearing that two ears or a line of microphones faced, or NaN if the microphones hear all around.
    `bearing` says which of front and back is the likelier.
    """
    errors = _apart(heard) if math.isnan(facing) else _lateral_of_bearings(facing) - _lateral(heard - facing)
    other_side = np.minimum(np.square(_apart(bearing) / _OTHER_SIDE_DEGREES), 1)
    return np.minimum(np.square(errors), _LARGEST_ERROR**2) + _OTHER_SIDE_COST * other_side


class Place:
    """A running mean of `errors_of`, which forgets what lies more than about `memory` observations back."""

    def __init__(self, memory: float = np.inf) -> None:
        self._memory = memory
        self.errors = np.zeros(len(_BEARINGS))
        self.count = 0

    def add(self, errors: Floats, count: int = 1) -> None:
        """Add the mean errors of so many observations."""
        self.count += count
        self.errors += (errors - self.errors) * min(count / min(self.count, self._memory), 1)

    def move_to(self, other: Place) -> None:
        """Forget all observations, and take those that another place remembers."""
        self.errors = other.errors.copy()
        self.count = int(min(other.count, other._memory))

    def distance(self, errors: Floats) -> float:
        """Return the degrees to a place with these `errors`, from the error that is added by taking both for one."""
        excess = (self.errors + errors).min() - self.errors.min() - errors.min()
        return math.sqrt(2 * max(excess, 0))

    @property
    def bearing(self) -> float:
        """The bearing that leaves the least error, interpolated with a parabola."""
        best = int(self.errors.argmin())
        below, least, above = self.errors.take([best - 1, best, best + 1], mode="wrap")
        return float(wrap(_BEARINGS[best] + _STEP / 2 * (below - above) / max(below + above - 2 * least, 1e-9)))
