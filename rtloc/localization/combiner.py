"""What every method does: it turns the front end's evidence into a result for each hop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtloc.frontend.evidence import Evidence
from rtloc.grid import Floats, Records


class SpatialState(NamedTuple):
    """Views of all that a combiner remembers about directions, so that a turn of the head can move it."""

    maps: list[Floats]
    """Arrays whose first axis runs over the directions."""
    azimuth: Floats
    """(1,) the main talker's."""
    tracks: Floats
    """(3,) each track's azimuth."""
    silent_hops: NDArray[np.int64]
    """(3,) for how long each track has been silent."""
    presence: Floats
    """(directions,) the probability of a talker near each direction."""


class Combiner(ABC):
    """Holds one method's state for one stream."""

    cue_sets: int
    """How many cue sets the method needs from the front end."""

    @abstractmethod
    def reset(self) -> None:
        """Forget all evidence."""

    @abstractmethod
    def combine(self, evidence: Evidence) -> Records:
        """Return the results of the next hops."""

    def combine_each(self, evidence: Evidence) -> Iterator[Records]:
        """Yield the same results one hop at a time. The caller may change the `spatial_state` between two hops."""
        return (self.combine(evidence[t : t + 1]) for t in range(len(evidence.hops)))

    @abstractmethod
    def spatial_state(self) -> SpatialState:
        """Return views that are valid until the next `reset`."""

    def note_turn(self) -> None:  # noqa: B027  # only a method with tracks has anything to do
        """Learn that the `spatial_state` has just been moved for a turn."""
