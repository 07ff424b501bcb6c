"""Where in the room a voice may be, given the directions from which it was heard.

Two ears cannot tell front from back, and they resolve the sides poorly. So a place is not one bearing. It is the mean
squared error that each bearing would leave, and what was heard at other headings of the head adds to that.
"""

import numpy as np

from rtloc.grid import Floats, frontal, wrap

_STEP = 2.5
_BEARINGS = np.arange(-180, 180, _STEP)
_LARGEST_ERROR = 25.0  # degrees. No error counts for more, so that a few wrong hops do not move a place
_SINE_SHARE = 0.4  # errors are measured partly in the sine of the azimuth, as the delay between the ears is
_OTHER_SIDE_COST = 10.0  # in squared degrees. It breaks the tie between a bearing and its mirror image
_OTHER_SIDE_DEGREES = 30.0


def _lateral(azimuths: Floats) -> Floats:
    folded = frontal(azimuths)
    return folded + _SINE_SHARE * (np.degrees(np.sin(np.radians(folded))) - folded)


def errors_of(heard: float, bearing: float, facing: float) -> Floats:
    """Return the squared error that each bearing would leave, for a voice that was `heard` from one.

    `facing` is the bearing that two ears or a line of microphones faced, or NaN if the microphones hear all around.
    `bearing` says which of front and back is the likelier.
    """
    if np.isnan(facing):
        errors = wrap(_BEARINGS - heard)
    else:
        errors = _lateral(_BEARINGS - facing) - _lateral(np.array(heard - facing))
    offsets = wrap(_BEARINGS - bearing)
    other_side = np.minimum(np.square(offsets / _OTHER_SIDE_DEGREES), 1)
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
        """Return the degrees to another place, by how much more error it leaves to take both for one."""
        excess = (self.errors + errors).min() - self.errors.min() - errors.min()
        return float(np.sqrt(2 * max(excess, 0)))

    @property
    def bearing(self) -> float:
        """The bearing that leaves the least error, interpolated with a parabola."""
        best = int(self.errors.argmin())
        below, least, above = self.errors.take([best - 1, best, best + 1], mode="wrap")
        return float(wrap(_BEARINGS[best] + _STEP / 2 * (below - above) / max(below + above - 2 * least, 1e-9)))
