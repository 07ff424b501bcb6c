"""Scenes in which the head turns, and the yaw that a sensor would report."""

from dataclasses import dataclass

import numpy as np

from rtloc.grid import HOP, RATE, Floats, wrap
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, MaskerKind, Speech, draw_sound, draw_talk
from rtloc.scenes.rooms import SimulatedRoom, convolve

SECONDS = 8
_MASKER_DB = -5.0
_REFLECTIONS_DB = -4.0  # against the direct sound. Half of that power is in distinct reflections, and half is diffuse
_REFLECTIONS = 4
_SEPARATION = 20.0  # degrees between the talker and the masker

_SENSOR_RATE = 50  # samples a second
_SENSOR_DELAY = 0.05  # seconds
_SENSOR_NOISE = 1.0  # degrees
_SENSOR_JITTER = 0.004  # seconds
_GAP_SECONDS = 0.3


@dataclass(frozen=True)
class TurningScene:
    """A talker and a masker who stand still in a room, around a head that rests and turns."""

    audio: Floats
    """(frames, 2) at 16 kHz."""
    bearing: float
    """The talker's direction in the room."""
    masker_bearing: float
    yaw: Floats
    """The head's unwrapped heading at each sample."""

    @property
    def azimuths(self) -> Floats:
        """The talker's direction from the head at the end of each hop."""
        return wrap(self.bearing - self.yaw[HOP - 1 :: HOP])

    def exact_yaw(self) -> tuple[Floats, Floats]:
        """Return times and degrees at the end of each hop."""
        return np.arange(1, len(self.yaw) // HOP + 1) * HOP / RATE, self.yaw[HOP - 1 :: HOP]

    def sensor_yaw(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return them as a sensor would: late, noisy, wrapped, unevenly spaced, and with two gaps."""
        times = np.arange(0, SECONDS, 1 / _SENSOR_RATE)
        measured_at = times - _SENSOR_DELAY + rng.normal(0, _SENSOR_JITTER, len(times))
        degrees = np.interp(measured_at * RATE, np.arange(len(self.yaw)), self.yaw)
        since_gap = times[:, None] - rng.uniform(0, SECONDS, 2)
        kept = ~((since_gap > 0) & (since_gap < _GAP_SECONDS)).any(axis=1)
        return times[kept], (degrees + rng.normal(0, _SENSOR_NOISE, len(times)))[kept] % 360


def quick_turns(length: int, rng: np.random.Generator, widest: float = np.inf) -> Floats:
    """Draw the yaw of a head that rests for 0.5 to 2 s, then turns by 15 to 60 degrees in 0.3 to 0.6 s, and so on.

    A turn that would take it more than `widest` degrees from its first heading goes the other way.
    """
    times = np.arange(length) / RATE
    yaw = np.full(len(times), rng.uniform(-180, 180))
    start = 0.0
    while (start := start + rng.uniform(0.5, 2)) < length / RATE:
        duration = rng.uniform(0.3, 0.6)
        progress = 0.5 - 0.5 * np.cos(np.pi * np.clip((times - start) / duration, 0, 1))
        turn = rng.choice([-1, 1]) * rng.uniform(15, 60)
        yaw += (turn if abs(yaw[-1] + turn - yaw[0]) <= widest else -turn) * progress
        start += duration
    return yaw


def around_turning_head(head: Head, sound: Floats, bearing: float, yaw: Floats, rng: np.random.Generator) -> Floats:
    """Place a sound, whose reflections also stay fixed in the room."""
    direct = head.spatialize(sound, bearing - yaw)
    delayed = (np.pad(sound, (int(delay * RATE), 0))[: len(sound)] for delay in rng.uniform(0.003, 0.03, _REFLECTIONS))
    distinct = np.sum([head.spatialize(copy, rng.uniform(-180, 180) - yaw) for copy in delayed], axis=0)
    diffuse = convolve(sound, SimulatedRoom(head, rng.uniform(0.25, 0.6), 0).tail(RATE // 2, rng))
    each = direct.std() * np.sqrt(10 ** (_REFLECTIONS_DB / 10) / 2)
    return direct + each * (distinct / distinct.std() + diffuse / diffuse.std())


def draw_turning_scene(head: Head, speech: Speech, maskers: MaskerKind, rng: np.random.Generator) -> TurningScene:
    """Draw a scene in which one sentence follows another from anywhere around the head."""
    length = SECONDS * RATE
    dry = draw_talk(speech, length, rng)
    yaw = quick_turns(length, rng)
    bearing = rng.uniform(-180, 180)
    talker = around_turning_head(head, dry, bearing, yaw, rng)
    masker_bearing = bearing + rng.uniform(_SEPARATION, 360 - _SEPARATION)
    masker = around_turning_head(head, draw_sound(maskers, length, rng)[0], masker_bearing, yaw, rng)
    mixture = at_level(talker, LEVEL) + at_level(masker, LEVEL + _MASKER_DB)
    return TurningScene(mixture.T, bearing, masker_bearing, yaw)
