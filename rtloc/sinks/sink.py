"""What every destination of live estimates has in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from rtloc.localization.estimates import Estimates


class Update(NamedTuple):
    """Some hops, and the wall-clock time at which stream time was 0."""

    estimates: Estimates
    epoch: float


class ReaderLeft(Exception):
    """A sink raises this when its reader has gone for good. The sink then ends, and that is no error."""


class Sink(ABC):
    """A destination of estimates. `rtloc.live.fan_out` runs each on a thread of its own, so its methods may wait."""

    name: str
    """What messages call it."""
    interval: float | None = None
    """The seconds between updates, set by a display that needs only the latest state. An update may then be empty."""

    @abstractmethod
    def write(self, update: Update) -> None:
        """Send the next hops."""

    @abstractmethod
    def close(self) -> None:
        """Release what the sink holds. It is called once, also after `write` has raised."""
