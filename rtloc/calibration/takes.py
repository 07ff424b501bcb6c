"""What a calibration is fitted to: speech from known directions, recorded or made from measured responses."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rtloc.demo import SPEECH
from rtloc.errors import RtlocError
from rtloc.extras import require
from rtloc.geometry.microphones import Microphones
from rtloc.grid import RATE, Floats, wrap
from rtloc.io.audio import open_recording

MAX_SECONDS = 20  # of each recording; the rest is not used
MAX_TAKES = 72
_MAX_SOFA_TAKES = 24
_SOFA_NOISE = 0.03  # of the speech's RMS. Without noise, a symmetric device's channels would count as identical
_NAMED_DIRECTIONS = {"ahead": 0.0, "front": 0.0, "left": 90.0, "right": -90.0, "behind": 180.0, "back": 180.0}
_UNKNOWN_SPACING = 0.15  # metres. The fit finds the true spacing of two microphones from any start


class Take(NamedTuple):
    """A recording of speech from one direction."""

    name: str
    azimuth: float
    audio: Floats
    """(frames, microphones)."""
    sample_rate: int


def nominal_for(microphones: Microphones | None, channels: tuple[int, ...], channel_count: int = 0) -> Microphones:
    """Return the microphones on the `channels` that were recorded. Two channels need no nominal positions."""
    nominal = microphones or replace(Microphones.from_spacing(_UNKNOWN_SPACING), name="two microphones")
    return nominal if channels == nominal.channels else nominal.on_channels(channels, channel_count)


def _parse(text: str) -> tuple[float, Path]:
    direction, _, path = text.partition("=")
    with suppress(ValueError):
        azimuth = float(_NAMED_DIRECTIONS.get(direction.casefold(), direction))
        if path and math.isfinite(azimuth):
            return float(wrap(azimuth)), Path(path)
    raise RtlocError(f"--recording {text} is not DIRECTION=FILE. Give, for example, left=a.wav or -45=b.wav")


def from_files(
    texts: Sequence[str], microphones: Microphones | None, channels: tuple[int, ...] | None
) -> tuple[Microphones, list[Take]]:
    """Read recordings that are given as "DIRECTION=FILE". Returns the nominal microphones and the takes."""
    if len(texts) > MAX_TAKES:
        raise RtlocError(f"{len(texts)} recordings are too many. Give at most {MAX_TAKES}")
    takes = []
    for azimuth, path in map(_parse, texts):
        with open_recording(path, channels, microphones=microphones) as recording:
            audio = next(recording.blocks(MAX_SECONDS), np.zeros((0, len(recording.channels))))
            takes.append(Take(recording.name, azimuth, audio, recording.sample_rate))
    return nominal_for(
        microphones, channels or (microphones.channels if microphones else (1, 2)), recording.channel_count
    ), takes


def is_array(path: Path) -> bool:
    """Whether a SOFA file has more than two receivers."""
    require("sofa")
    from rtloc.io.sofa import receivers_in

    return receivers_in(path) > 2


def from_sofa(
    path: Path, microphones: Microphones | None, channels: tuple[int, ...] | None
) -> tuple[Microphones, list[Take]]:
    """Make takes of a packaged sentence from an array's responses. The file's own positions are the default."""
    require("sofa")
    from rtloc.scenes.corpus import read_sound
    from rtloc.scenes.measured_arrays import read_measured_array
    from rtloc.scenes.rooms import convolve

    nominal, room = read_measured_array(path, microphones, channels)
    rng = np.random.default_rng(0)
    speech = read_sound(SPEECH / "1.flac")
    takes = []
    for row in np.unique(np.linspace(0, len(room.azimuths) - 1, _MAX_SOFA_TAKES).round().astype(int)):
        audio = convolve(speech, room.impulses[row]).T
        audio = 0.05 * (audio / audio.std() + rng.normal(0, _SOFA_NOISE, audio.shape))
        takes.append(Take(f"{path} at {room.azimuths[row]:g} degrees", float(room.azimuths[row]), audio, RATE))
    return nominal, takes
