"""The room of Alinaghi et al. (2011), by the image method (Allen and Berkley 1979): two bare microphones in a box."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rtloc.grid import AZIMUTHS, RATE, Floats

SPACING = 0.17  # metres
DISTANCE = 1.0  # metres
_SIZE = np.array([9.0, 5.0, 3.5])  # metres. The paper does not state the size; this is a classroom
_CENTRE = np.array([4.4, 2.4, 1.5])  # a little off the middle, because reflections would coincide there


@dataclass(frozen=True)
class Shoebox:
    """Sources stand 1 m away. The walls absorb what Sabine's formula asks for a T60 of `decay` seconds."""

    decay: float
    azimuths = AZIMUTHS

    def impulse(self, azimuth: float, rng: np.random.Generator) -> Floats:
        """The response (2, taps) of a source at `azimuth`."""
        return _impulse(self.decay, azimuth)


@lru_cache(maxsize=64)
def _impulse(decay: float, azimuth: float) -> Floats:
    source = _CENTRE + DISTANCE * np.array([np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth)), 0])
    return image_source_response(_SIZE, decay, source, _CENTRE + np.outer([SPACING / 2, -SPACING / 2], [0, 1, 0]))


def image_source_response(size: Floats, decay: float, source: Floats, microphones: Floats) -> Floats:
    """Compute the response (microphones, taps) of a box whose T60 is `decay` by Sabine's formula. All is in metres."""
    import pyroomacoustics

    absorption, order = pyroomacoustics.inverse_sabine(decay, size)
    room = pyroomacoustics.ShoeBox(size, RATE, materials=pyroomacoustics.Material(absorption), max_order=order)
    room.add_source(source)
    room.add_microphone_array(microphones.T)
    room.compute_rir()
    length = min(len(responses[0]) for responses in room.rir)
    return np.array([responses[0][:length] for responses in room.rir], np.float32)
