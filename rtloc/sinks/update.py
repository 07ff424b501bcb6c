"""What a sink is given."""

from collections.abc import Callable
from typing import NamedTuple

from rtloc.localization.estimates import Estimates


class Update(NamedTuple):
    """Some hops, and the wall-clock time at which stream time was 0."""

    estimates: Estimates
    epoch: float


Consumer = Callable[[Update], object]
