"""A walking talker in the ambience of a place: real recordings for testing, and simulated ones for validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import signal

from rtloc.errors import RtlocError
from rtloc.grid import HOP, RATE, Floats, frontal
from rtloc.io.audio import read_audio
from rtloc.io.digest import describe_files, digest
from rtloc.scenes import ambience
from rtloc.scenes.corpus import bridged, is_held_out, read_sound, speaking
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import LEVEL, Speech, describe_sounds, draw_talk, heads_in, sounds_in
from rtloc.scenes.recordings import Truth, recordings_in
from rtloc.scenes.rooms import SimulatedRoom, convolve

_DIFFUSERS = (ambience.by_coherence, ambience.by_directions)
_WALK_LENGTH = 12 * RATE
_HIGH_PASS = signal.butter(4, 200, "highpass", fs=RATE, output="sos")


def draw_walk(head: Head, speech: Speech, rng: np.random.Generator) -> tuple[Floats, Truth]:
    """Simulate a far talker who walks to and fro in a reverberant room. Returns the audio (frames, 2) and its truth."""
    dry = draw_talk(speech, _WALK_LENGTH, rng)
    phase = 2 * np.pi * (np.arange(len(dry)) / (RATE * rng.uniform(10, 25)) + rng.random())
    path = rng.uniform(-25, 25) + rng.uniform(20, 50) * np.sin(phase)
    room = SimulatedRoom(head, rng.uniform(0.4, 0.8), rng.uniform(-7, 0))
    heard = head.spatialize(dry, path) + convolve(dry, room.reverberation(float(path.mean()), rng))
    ends = np.arange(HOP - 1, len(dry), HOP)
    return at_level(heard, LEVEL).T, Truth((ends + 1) / RATE, frontal(path[ends]), bridged(speaking(dry)))


def as_loud_as(audio: Floats, noise: Floats) -> Floats:
    """Scale `noise` to the power that `audio` has above 200 Hz. Both are (frames, 2) at 16 kHz."""
    wanted, given = (signal.sosfilt(_HIGH_PASS, sound, axis=0).std() for sound in (audio, noise))
    return noise * np.float32(wanted / given)


@dataclass(frozen=True)
class Places:
    """A numbered series of talkers, each with the ambience of a place, which is made diffuse around one of `heads`."""

    recordings: Sequence[tuple[Path, Path]]
    """Of two ears at 16 kHz, each with its truth. If there are none, walks are simulated from `speech`."""
    speech: Speech
    ambience: Sequence[Path]
    heads: Sequence[Head]
    seed: int = 0

    @classmethod
    def standard(cls, data: Path, split: str, seed: int = 0) -> Places:
        """The real recordings and places for "test". For "val", simulated walks and the held-out training ambience."""
        heads = heads_in(data / "heads" / split)
        if split == "test":
            recordings = list(recordings_in(data / "recordings").items())
            return cls(recordings, [], sounds_in(data / "ambience" / "val"), heads, seed)
        held_out = list(filter(is_held_out, sounds_in(data / "ambience" / "train")))
        if not held_out:
            raise RtlocError(f"{data / 'ambience' / 'train'} has no files that are held out. See docs/data.md")
        return cls([], sounds_in(data / "speech" / split), held_out, heads, seed)

    @property
    def identity(self) -> dict[str, object]:
        """A summary of everything that the scenes depend on."""
        return {
            "speech": describe_sounds([path for pair in self.recordings for path in pair] or self.speech),
            "maskers": describe_files(self.ambience),
            "rooms": digest(*(head.impulses.tobytes() for head in self.heads)),
            "seed": self.seed,
        }

    def scene(self, number: int) -> tuple[Floats, Floats, Truth, str]:
        """Return a talker and an equally loud ambience, both (frames, 2), the truth, and the ambience's file."""
        rng = np.random.default_rng([self.seed, 11, number])
        head = self.heads[int(rng.integers(len(self.heads)))]
        rest, place = divmod(number, len(self.ambience))
        if self.recordings:
            rest, which = divmod(rest, len(self.recordings))
            path, table = self.recordings[which]
            (audio, rate), truth = read_audio(path), Truth.read(table)
            if rate != RATE:
                raise RtlocError(f"{path} is at {rate} Hz. To add ambience to it, resample it to {RATE} Hz")
        else:
            audio, truth = draw_walk(head, self.speech, rng)
        noise = _DIFFUSERS[rest % len(_DIFFUSERS)](head, read_sound(self.ambience[place]), len(audio), rng).T
        return audio, as_loud_as(audio, noise), truth, self.ambience[place].name
