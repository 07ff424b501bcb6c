"""Making a recording of a place, which has one channel, come from all around."""

import numpy as np

from rtloc.grid import Floats
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import SimulatedRoom, convolve


def _shifted(sound: Floats, copies: int, length: int, rng: np.random.Generator) -> Floats:
    """Cut (copies, length) from a looped sound, at starts that are evenly spread, so that the copies are unrelated."""
    starts = (np.arange(copies) + rng.random()) * len(sound) / copies
    return np.array([np.resize(np.roll(sound, -int(start)), length) for start in starts])


def by_coherence(head: Head, sound: Floats, length: int, rng: np.random.Generator) -> Floats:
    """Mix one shifted copy for each microphone, so that the result has the coherence of a diffuse field."""
    return head.diffuse(_shifted(sound, head.channels, length, rng))


def by_directions(head: Head, sound: Floats, length: int, rng: np.random.Generator) -> Floats:
    """Play 6 to 16 shifted copies from directions that are evenly spread around the head."""
    copies = _shifted(sound, int(rng.integers(6, 17)), length, rng)
    azimuths = (np.arange(len(copies)) + rng.random()) * 360 / len(copies)
    heard = (convolve(copy, head.at(azimuth)) for copy, azimuth in zip(copies, rng.permutation(azimuths), strict=True))
    return sum(heard, np.zeros((head.channels, length), np.float32))


def by_reverberation(head: Head, sound: Floats, length: int, rng: np.random.Generator) -> Floats:
    """Play the sound through a diffuse tail with no direct sound. Its events stay as distinct as they were."""
    room = SimulatedRoom(head, rng.uniform(0.1, 0.6), 0)
    return convolve(_shifted(sound, 1, length, rng)[0], room.tail(4096, rng))


METHODS = (by_coherence, by_directions, by_reverberation)
