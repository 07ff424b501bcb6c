"""A summary of a stream of estimates, in constant memory: when someone spoke, and from where."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rtloc.grid import HOPS_PER_SECOND
from rtloc.localization.advice import MISWIRED, ConditionLog
from rtloc.localization.directions import best_azimuth, wrapped
from rtloc.localization.estimates import Estimates

_SPREAD_DEGREES = 12.0  # a hop this far from a stretch's mean azimuth does not belong to it
_GAP_SECONDS = 1.0  # a longer pause ends a stretch
_SHORTEST_HOPS = 20
_UNCHECKED_SECONDS = 3.0  # this much talk may pass before faulty wiring is detected


def direction(azimuth: float) -> str:
    """Format an azimuth with its side, for example "+30° (left)"."""
    side = "ahead" if abs(azimuth) < 2.5 else "behind" if abs(azimuth) > 135 else "left" if azimuth > 0 else "right"
    return f"{azimuth:+z.0f}° ({side})"


@dataclass
class Stretch:
    """A stretch of talk from one direction."""

    start: float
    end: float
    azimuth: float
    confidence: float
    hops: int = 1

    def try_to_add(self, time: float, azimuth: float, confidence: float) -> bool:
        """Add a hop if it is near enough in time and in azimuth, and return whether it was."""
        offset = wrapped(azimuth - self.azimuth)
        if time - self.end > _GAP_SECONDS or abs(offset) > _SPREAD_DEGREES:
            return False
        self.end = time
        self.hops += 1
        self.azimuth = wrapped(self.azimuth + offset / self.hops)
        self.confidence += (confidence - self.confidence) / self.hops
        return True

    def __str__(self) -> str:
        start, end = (f"{t // 600}:{t % 600 / 10:04.1f}" for t in (round(10 * self.start), round(10 * self.end)))
        return f"{start:>7} to {end:>7}  {direction(self.azimuth):>13}  confidence {self.confidence:.2f}"


class Summary:
    """Keeps the totals so far, and the stretch that is still going on. With yaw, its directions are bearings."""

    def __init__(self, channels: tuple[int, ...]) -> None:
        self.hops = self.active_hops = 0
        self.conditions = ConditionLog(channels)
        self._votes = np.zeros(1)  # it takes the shape of the first votes
        self._stretch: Stretch | None = None
        self._candidate: Stretch | None = None  # talk from another direction that is still too short to count
        self._ended: list[Stretch] = []  # held back until any faulty wiring would have been detected

    @property
    def overall_bearing(self) -> float:
        """As `Estimates.overall_bearing`, for everything so far."""
        return np.nan if self.conditions.miswiring else best_azimuth(self._votes)

    def add(self, estimates: Estimates) -> Iterator[Stretch]:
        """Add the next hops, and yield the stretches that have ended and are no longer held back."""
        active = estimates.active
        self.hops += len(estimates)
        self.active_hops += int(active.sum())
        self.conditions.add(estimates)
        self._votes = self._votes + estimates.bearing_votes
        columns = (estimates.time, estimates.bearing, estimates.confidence)
        for time, azimuth, confidence in zip(*(column[active].tolist() for column in columns), strict=True):
            if self._stretch and self._stretch.try_to_add(time, azimuth, confidence):
                self._candidate = None
            elif not (self._candidate and self._candidate.try_to_add(time, azimuth, confidence)):
                self._candidate = Stretch(time - 1 / HOPS_PER_SECOND, time, azimuth, confidence)
            elif self._candidate.hops >= _SHORTEST_HOPS:
                self._end_stretch()
                self._stretch = self._candidate
                self._candidate = None
        if len(faulty := estimates.time[np.isin(estimates.condition, MISWIRED)]):
            self._end_stretch()
            self._ended = [each for each in self._ended if not faulty[0] - _UNCHECKED_SECONDS < each.start < faulty[0]]
        while self._ended and self._ended[0].start + _UNCHECKED_SECONDS < self.hops / HOPS_PER_SECOND:
            yield self._ended.pop(0)

    def _end_stretch(self) -> None:
        self._ended += [self._stretch] if self._stretch else []
        self._stretch = None

    def finish(self) -> list[Stretch]:
        """End the current stretch, and return those that have not been yielded."""
        self._end_stretch()
        return self._ended
