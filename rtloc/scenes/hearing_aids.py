"""A talker ahead of two hearing aids with four microphones, among other talkers and with no room."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rtloc.errors import RtlocError
from rtloc.grid import RATE, Floats, wrap
from rtloc.io.sofa import read_sofa
from rtloc.scenes.corpus import SOFA, find
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import a_weighted_power
from rtloc.scenes.protocol import LEVEL, Speech, draw_talk
from rtloc.scenes.rooms import MeasuredRoom, Room, SimulatedRoom, convolve

INTERFERERS = {"24 talkers": wrap(7.5 + 15 * np.arange(24)), "two talkers": np.array([90.0, -90.0])}
"""The azimuths of the other talkers in each kind of scene."""
_LENGTH = 6 * RATE
_LEAD_IN = 3 * RATE  # the most that is cut from each other talker's start, so that sentences do not start together
_SIMULATED_AIDS = 12


def measured_aids(folder: Path) -> MeasuredRoom:
    """Stack a folder's two SOFA files, of the front and then of the rear microphones, into four channels."""
    paths = find(folder, SOFA)
    if len(paths) != 2:
        raise RtlocError(f"{folder} must hold two SOFA files: the front microphones', and then the rear ones'")
    front, rear = map(read_sofa, paths)
    return MeasuredRoom(folder.name, front.azimuths, np.concatenate([front.impulses, rear.impulses], axis=1))


def standard_aids(data: Path, split: str) -> list[Room]:
    """The measured aids for "test", or simulated ones for "val"."""
    if split == "test":
        return [measured_aids(data / "heads" / "behind-the-ear")]
    rng = np.random.default_rng(15)
    return [SimulatedRoom(Head.with_aids(rng), 0, 0) for _ in range(_SIMULATED_AIDS)]


def draw_aids_scene(
    aids: Room, speech: Speech, azimuths: Sequence[float] | Floats, ratio: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the talker and the others, each (frames, 4). The `ratio` in dB is that at the front microphones."""

    def heard(azimuth: float, lead_in: int) -> Floats:
        return convolve(draw_talk(speech, _LENGTH + lead_in, rng)[lead_in:], aids.impulse(azimuth, rng))

    def at_front_level(sound: Floats, decibels: float) -> Floats:
        return (sound * np.sqrt(10 ** (decibels / 10) / a_weighted_power(sound[:2]))).T.astype(np.float32)

    others = np.sum([heard(azimuth, int(rng.integers(_LEAD_IN))) for azimuth in azimuths], axis=0)
    return at_front_level(heard(0, 0), LEVEL), at_front_level(others, LEVEL - ratio)
