"""Sounds for the benchmarks. No setting was chosen on them, and they need no data folder."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from rtloc.grid import RATE, Floats
from rtloc.scenes import synthesis
from rtloc.scenes.heads import Head
from rtloc.scenes.rooms import SimulatedRoom, convolve
from scripts.support.helpers import sentence

SECONDS = 12


@cache
def scene(rate: int = RATE) -> Floats:
    """(frames, 2): two talkers, at 40 and -20 degrees, and a weaker noise, around a sphere in a room."""
    rng, room, length = np.random.default_rng(11), SimulatedRoom(Head.sphere(), 0.5, 6), SECONDS * RATE
    sounds = [np.resize(sentence(0), length), np.resize(sentence(1), length), synthesis.modulated_noise(rng, length)]
    parts = zip(sounds, (40, -20, -70), (0.03, 0.03, 0.005), strict=True)
    heard = sum(convolve(sound / sound.std() * level, room.impulse(azimuth, rng)) for sound, azimuth, level in parts)
    return np.ascontiguousarray(signal.resample_poly(heard, rate, RATE, axis=1).T, np.float32)


def write(path: Path, seconds: float, rate: int = 48_000) -> Path:
    """The scene over and over, as 16-bit WAV."""
    with soundfile.SoundFile(path, "w", rate, 2) as file:
        for start in np.arange(0, seconds, SECONDS):
            file.write(scene(rate)[: round((seconds - start) * rate)])
    return path
