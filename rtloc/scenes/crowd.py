"""A near talker in a crowd of 16 who sound farther away."""

from dataclasses import dataclass, replace

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import RATE, Floats
from rtloc.scenes.corpus import bridged, speaking
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, Protocol, Speech, draw_talk, place
from rtloc.scenes.rooms import MeasuredRoom, Room, SimulatedRoom, convolve

RATIOS = (-5, 0, 5)  # dBA of the near talker over the whole crowd
_VOICES = 16
_LENGTH = 6 * RATE
_START = RATE  # of the near talker
_LEAD_IN = 3 * RATE  # the most that is cut from each far voice's start, so that their sentences do not start together
_LEAST_DECAY = 0.2  # seconds of T60. Without reverberation, a weaker direct sound would not sound farther away
_DIRECT_SAMPLES = 3 * RATE // 1000
_DIRECT_GAIN = 10 ** (-8 / 20)
# In a measured room, a voice's level depends on its direction. In a simulated room it does not, so there each voice
# gets a random gain with this standard deviation.
_SPREAD_DB = 2.0


@dataclass(frozen=True)
class CrowdScene:
    """`talker` and `crowd` are (2, samples) at 16 kHz, as the ears hear them."""

    talker: Floats
    crowd: Floats
    azimuth: float
    talking: np.ndarray
    """For each hop, whether the near talker speaks."""


def from_farther(impulse: Floats) -> Floats:
    """Weaken a response (2, taps) by 8 dB until 3 ms after its sound arrives."""
    magnitude = np.abs(impulse).max(axis=0)
    end = int(np.argmax(magnitude > 0.1 * magnitude.max())) + _DIRECT_SAMPLES
    return np.hstack([impulse[:, :end] * np.float32(_DIRECT_GAIN), impulse[:, end:]])


def _draw_scene(room: Room, speech: Speech, ratio: float, rng: np.random.Generator) -> CrowdScene:
    """Draw a scene of 6 s, in which the near talker starts after 1 s."""
    crowd = np.zeros((2, _LENGTH), np.float32)
    for _ in range(_VOICES):
        dry = draw_talk(speech, _LENGTH + int(rng.integers(_LEAD_IN)), rng)[-_LENGTH:]
        if isinstance(room, SimulatedRoom):
            dry = dry * np.float32(10 ** (rng.normal(0, _SPREAD_DB) / 20))
        crowd += convolve(dry, from_farther(room.impulse(float(rng.choice(room.azimuths)), rng)))
    azimuth = float(rng.choice(room.azimuths))
    dry = draw_talk(speech, _LENGTH - _START, rng)
    talker = np.pad(place(dry, room, azimuth, 0, rng), ((0, 0), (_START, 0)))
    return CrowdScene(talker, at_level(crowd, LEVEL - ratio), azimuth, bridged(speaking(np.pad(dry, (_START, 0)))))


def crowd_scene(protocol: Protocol, number: int) -> tuple[CrowdScene, float, str]:
    """Mix one scene in one of the protocol's reverberant rooms. Returns it with its ratio and the name of its place."""
    places = protocol.places.items()
    rooms = {name: at for name, at in places if not isinstance(at, MeasuredRoom) or at.t60() >= _LEAST_DECAY}
    if not rooms:
        raise RtlocError(f"a crowd needs a room with a T60 of {_LEAST_DECAY} s or more. Add one")
    rng, _, ratio, name, room = replace(protocol, places=rooms, maskers={"crowd": protocol.speech}).setting(number, 10)
    while isinstance(room, SimulatedRoom) and room.decay < _LEAST_DECAY:
        room = SimulatedRoom.draw(room.head, rng)
    return _draw_scene(room, protocol.speech, ratio, rng), ratio, name
