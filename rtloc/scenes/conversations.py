"""The mixtures of the separation experiments: equally loud sentences of 2.5 s, one ahead and the others to the side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import HOP, RATE, Floats
from rtloc.scenes.corpus import speaking
from rtloc.scenes.protocol import Speech, draw_sound
from rtloc.scenes.rooms import Room, convolve
from rtloc.scenes.shoebox import Shoebox

LENGTH = int(2.5 * RATE)
ANGLES = (30, 45, 60, 75)
_RMS = 0.03
_TRIES = 100


@dataclass(frozen=True)
class Conversation:
    """`images` (talkers, frames, 2) are each talker as the ears hear them."""

    images: Floats
    azimuths: Floats

    @property
    def audio(self) -> Floats:
        """The mixture (frames, 2)."""
        return self.images.sum(axis=0)


def _sentences(speech: Speech, count: int, rng: np.random.Generator) -> list[Floats]:
    """Draw different sentences, each starting at its first word. A sentence that is too short is looped."""
    found: dict[bytes, Floats] = {}
    for _ in range(_TRIES):
        sound = draw_sound(speech, None, rng)[0]
        sound = np.resize(sound[HOP * speaking(sound).argmax() :], LENGTH)
        found[sound.tobytes()] = sound
        if len(found) == count:
            return list(found.values())
    raise RtlocError(f"mixtures of {count} talkers need at least {count} different sentences. Add some")


def converse(speech: Speech, room: Room | Shoebox, angles: Sequence[float], rng: np.random.Generator) -> Conversation:
    """Place talkers at the room's directions that are nearest to `angles`, all with the same level at the ears."""
    azimuths = np.array([room.azimuths[np.abs(room.azimuths - angle).argmin()] for angle in angles])
    sentences = zip(_sentences(speech, len(angles), rng), azimuths, strict=True)
    images = np.array([convolve(sound, room.impulse(azimuth, rng)).T for sound, azimuth in sentences])
    return Conversation((images * (_RMS / images.std(axis=(1, 2), keepdims=True))).astype(np.float32), azimuths)
