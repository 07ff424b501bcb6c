"""Image-source rooms around any bare microphones."""

from dataclasses import dataclass

import numpy as np

from rtloc.geometry.microphones import Microphones
from rtloc.grid import Floats
from rtloc.io.digest import digest
from rtloc.scenes.shoebox import image_source_response

_SMALLEST_ROOM = (5.0, 5.0, 2.6)  # metres
_LARGEST_ROOM = (9.0, 8.0, 3.6)
_WALL_DISTANCE = 2.2  # the least from the array, so that every source is inside
_DECAYS = (0.25, 0.6)  # T60 in seconds
_DISTANCES = (1.0, 2.0)
_GAIN_SPREAD_DB = 1.0


@dataclass(frozen=True)
class ArrayRoom:
    """One box with an array in it, whose microphones have unequal gains."""

    azimuths: Floats
    size: Floats
    decay: float
    positions: Floats
    gains: Floats
    elevation: float | None

    def impulse(self, azimuth: float, rng: np.random.Generator) -> Floats:
        """Compute the response (microphones, taps) of a source 1 to 2 m away and up to 0.4 m higher."""
        distance, height = rng.uniform(*_DISTANCES), rng.uniform(0, 0.4)
        if self.elevation is not None:
            distance, height = 1.3 * np.cos(np.radians(self.elevation)), 1.3 * np.sin(np.radians(self.elevation))
        offset = [distance * np.cos(np.radians(azimuth)), distance * np.sin(np.radians(azimuth)), height]
        source = self.positions.mean(axis=0) + offset
        return image_source_response(self.size, self.decay, source, self.positions) * self.gains[:, None]


@dataclass(frozen=True)
class ArrayRooms:
    """A place of the protocol that draws a new room around bare microphones for each scene."""

    microphones: Microphones
    elevation: float | None = None
    """Degrees above the plane at which all sources stand, 1.3 m away, in place of the usual distances and heights."""

    @property
    def identity(self) -> str:
        """A digest of all that the rooms depend on."""
        return digest(self.microphones.positions.tobytes(), repr(self.elevation).encode())

    def draw(self, rng: np.random.Generator) -> ArrayRoom:
        """Draw a room. Sources stand anywhere around the array or, for a line, in front of it."""
        facing = self.microphones.line_facing
        azimuths = np.arange(-179.0, 181) if facing is None else np.arange(-90.0, 91) + facing
        size = rng.uniform(_SMALLEST_ROOM, _LARGEST_ROOM)
        centre = np.r_[rng.uniform(_WALL_DISTANCE, size[:2] - _WALL_DISTANCE), rng.uniform(0.8, 1.3)]
        positions = centre + self.microphones.positions - self.microphones.positions.mean(axis=0)
        gains = 10 ** (rng.normal(0, _GAIN_SPREAD_DB, len(positions)).astype(np.float32) / 20)
        return ArrayRoom(azimuths, size, rng.uniform(*_DECAYS), positions, gains, self.elevation)
