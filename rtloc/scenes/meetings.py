"""Meetings: two to five seated talkers who take turns, around a head that is still or that turns."""

from dataclasses import dataclass

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import AZIMUTHS, HOP, HOPS_PER_SECOND, RATE, Floats
from rtloc.scenes.corpus import speaking
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, Speech, draw_sound
from rtloc.scenes.rooms import Room, convolve
from rtloc.scenes.turning import around_turning_head, quick_turns

SECONDS = 45
_WIDEST_DEGREES = 55
_APART_DEGREES = 20  # the least angle between two seats
_LONGEST_OVERLAP_SECONDS = 0.8
_LONGEST_GAP_SECONDS = 1.2
_LEVEL_SPREAD_DB = 2.0  # between the talkers
_NOISE_DB = -30.0
_TRIES = 1000


@dataclass(frozen=True)
class Meeting:
    """A meeting, and the truth about each talker in it."""

    images: Floats
    """(talkers, frames, channels) at 16 kHz: each talker as the microphones hear them."""
    noise: Floats
    """(frames, channels) of the microphones."""
    bearings: Floats
    """(talkers,) in the room."""
    talking: np.ndarray
    """(talkers, hops): true from each turn's first word to its last."""
    yaw: tuple[Floats, Floats] | None = None
    """Times and degrees, if the head turns."""

    @property
    def audio(self) -> Floats:
        """The mixture (frames, channels)."""
        return self.images.sum(axis=0) + self.noise


def _seats(azimuths: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Draw `count` of these azimuths that are far enough apart, or fewer if there is no room for them."""
    near_front = azimuths[np.abs(azimuths) <= _WIDEST_DEGREES]
    if not len(near_front):
        raise RtlocError(f"a room has no seat within {_WIDEST_DEGREES} degrees of ahead. Leave it out")
    for _ in range(_TRIES * (count <= len(near_front))):
        seats = rng.choice(near_front, count, replace=False)
        if np.diff(np.sort(seats)).min(initial=np.inf) >= _APART_DEGREES:
            return seats
    return _seats(azimuths, count - 1, rng)


def _take_turns(speech: Speech, count: int, rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
    """Return each talker's dry sound, and their hops of talk. A turn is one sentence, and everyone has one."""
    hops = SECONDS * HOPS_PER_SECOND
    dry = np.zeros((count, hops, HOP), np.float32)
    talking = np.zeros((count, hops), bool)
    waiting = rng.permutation(count).tolist()
    at = HOPS_PER_SECOND // 2
    talker = -1
    while at < hops - HOPS_PER_SECOND:
        talker = waiting.pop() if waiting else (talker + int(rng.integers(1, max(count, 2)))) % count
        sound = at_level(draw_sound(speech, None, rng)[0], LEVEL)
        first, *_, last = map(int, np.flatnonzero(speaking(sound)))
        length = min(last + 1 - first, hops - at)
        dry[talker, at : at + length] += sound[first * HOP : (first + length) * HOP].reshape(-1, HOP)
        talking[talker, at : at + length] = True
        gap = int(rng.uniform(-_LONGEST_OVERLAP_SECONDS, _LONGEST_GAP_SECONDS) * HOPS_PER_SECOND)
        at += max(length + gap, length // 2 + 1)
    return dry.reshape(count, -1), talking


def _seated(heard: list[Floats], talking: np.ndarray, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Give each talker a level of their own while they talk. Returns the images, and the microphones' noise."""
    levels = LEVEL + rng.normal(0, _LEVEL_SPREAD_DB, len(heard)) + 10 * np.log10(talking.mean(axis=1) + 1e-9)
    images = np.array([at_level(each, level).T for each, level in zip(heard, levels, strict=True)], np.float32)
    return images, at_level(rng.standard_normal(heard[0].shape, np.float32), LEVEL + _NOISE_DB).T


def draw_meeting(room: Room, speech: Speech, count: int, rng: np.random.Generator) -> Meeting:
    """Draw a meeting of `count` talkers around a head that is still. A room with few directions seats fewer."""
    seats = _seats(room.azimuths, count, rng)
    dry, talking = _take_turns(speech, len(seats), rng)
    heard = [convolve(sound, room.impulse(seat, rng)) for sound, seat in zip(dry, seats, strict=True)]
    return Meeting(*_seated(heard, talking, rng), seats, talking)


def draw_turning_meeting(head: Head, speech: Speech, count: int, widest: float, rng: np.random.Generator) -> Meeting:
    """Draw a meeting around a head that rests and turns, up to `widest` degrees from the middle of the seats."""
    seats = _seats(AZIMUTHS, count, rng)
    dry, talking = _take_turns(speech, len(seats), rng)
    yaw = quick_turns(dry.shape[1], rng, widest)
    yaw -= yaw[0]
    heard = [around_turning_head(head, sound, seat, yaw, rng) for sound, seat in zip(dry, seats, strict=True)]
    return Meeting(*_seated(heard, talking, rng), seats, talking, (np.arange(0, len(yaw), HOP) / RATE, yaw[::HOP]))
