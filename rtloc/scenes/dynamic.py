"""Dynamic scenes for training: turns, overlap, movement, silence, and poor microphones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import signal

from rtloc.grid import HOP, HOPS_PER_SECOND, RATE, Floats, frontal
from rtloc.scenes import synthesis
from rtloc.scenes.corpus import speaking
from rtloc.scenes.heads import RESOLUTION
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve

type Utterance = Callable[[np.random.Generator], Floats]
type Masker = Callable[[np.random.Generator, int], Floats]
LEVEL = -30.0  # dBA of a talker


@dataclass(frozen=True)
class DynamicScene:
    """A scene, and the truth about each talker in it."""

    audio: Floats
    """(samples, 2) at the sample rate `rate`."""
    rate: int
    voices: Floats
    """(talkers, 2, samples) at 16 kHz, as the ears hear them."""
    background: Floats
    """(2, samples) at 16 kHz: everything else."""
    azimuths: Floats
    """(talkers, hops), folded to the front."""
    speaking: np.ndarray
    """(talkers, hops)."""
    dry: Floats
    """(talkers, samples)."""


def draw_dynamic_scene(
    room: SimulatedRoom, hops: int, utterance: Utterance, masker: Masker, rng: np.random.Generator
) -> DynamicScene:
    """A random scene of `hops` hops."""
    length = hops * HOP
    dry, spoken = _conversation(hops, utterance, rng)
    turning = _movement(length, rng) if rng.random() < 0.06 else np.zeros(length, np.float32)  # of the listener's head
    voices = np.zeros((len(dry), 2, length), np.float32)
    azimuths = np.zeros((len(dry), hops), np.float32)
    places: list[float] = []
    for talker, sound in enumerate(dry):
        start = _draw_azimuth(rng, places, 15, 0.06)
        moves = rng.random() < (0.3 if len(dry) == 1 else 0.08)
        path = start + turning + (_movement(length, rng) if moves else 0)
        voices[talker] = _spatialize(room, sound, path, rng)
        azimuths[talker] = frontal(path[HOP // 2 :: HOP])

    background = np.zeros((2, length), np.float32)
    for _ in range(rng.choice(3, p=[0.14, 0.72, 0.14] if len(dry) else [0.04, 0.8, 0.16])):
        sound = masker(rng, length) * _masker_envelope(length, rng)
        path = _draw_azimuth(rng, list(places), rng.choice([0, 10, 10]), 0.1) + turning
        binaural = _spatialize(room, sound, path, rng)
        # The paper's ratios reach -15 dB; with several talkers, such scenes would teach little.
        ratio = rng.choice([rng.uniform(-18, 0), rng.uniform(-12, 18)]) if len(dry) < 2 else rng.uniform(-8, 15)
        background += at_level(binaural, LEVEL - ratio)
    if rng.random() < 0.35:
        noise = room.head.diffuse(synthesis.coloured_noise(rng, (2, length)))
        swell = np.exp(rng.choice([0, 0.3]) * synthesis.wander(rng, length, 3))
        background += at_level(noise * swell, LEVEL - rng.uniform(-3, 35))
    if rng.random() < 0.5:  # the microphones' own noise
        background += rng.standard_normal((2, length), np.float32) * np.float32(
            10 ** ((LEVEL - rng.uniform(25, 65)) / 20)
        )
    audio, rate = _record(voices.sum(axis=0) + background, rng)
    return DynamicScene(audio.T, rate, voices, background, azimuths, spoken, dry)


def _conversation(hops: int, utterance: Utterance, rng: np.random.Generator) -> tuple[Floats, np.ndarray]:
    """Each talker's dry sound (talkers, samples), and the hops (talkers, hops) in which they speak."""
    talkers = rng.choice(4, p=[0.22, 0.38, 0.33, 0.07])
    dry = np.zeros((talkers, hops * HOP), np.float32)
    spoken = np.zeros((talkers, hops), bool)
    gains = 10 ** (rng.normal(0, 2.5, talkers) / 20)
    overlap = rng.random() < 0.33
    # The talkers of a group take turns. For overlapping speech, each talker is a group of their own.
    for group in np.arange(talkers).reshape((-1, 1) if overlap else (1, -1)) if talkers else ():
        at = 0 if rng.random() < 0.55 else int(rng.uniform(0, min(0.6 * hops, 500)))
        talker = group[0]
        while at < hops - 10:
            sound = at_level(utterance(rng), LEVEL + rng.normal(0, 1.5)) * gains[talker]
            words = speaking(sound)
            start = max(int(words.argmax() - rng.choice([0, 1, 5, 20])), 0)
            count = min(len(words) - start, hops - at, int(rng.integers(40, 200)) if len(group) > 1 else hops)
            fade = np.minimum(np.minimum(np.arange(count * HOP), np.arange(count * HOP)[::-1]) / HOP, 1)
            dry[talker, at * HOP : (at + count) * HOP] += sound[start * HOP : (start + count) * HOP] * fade
            spoken[talker, at : at + count] |= words[start : start + count]
            pause = rng.choice([rng.uniform(1, 7), rng.uniform(0, 0.6), rng.uniform(-0.1, 0.1)], p=[0.15, 0.4, 0.45])
            at += max(count + int(pause * HOPS_PER_SECOND), 10)
            if len(group) > 1 and rng.random() < 0.9:
                talker = rng.choice(group[group != talker])
    return dry, spoken


def _draw_azimuth(rng: np.random.Generator, taken: list[float], apart: float, behind: float) -> float:
    """Draw an azimuth at least `apart` degrees from those in `taken`, and append it to that list.

    With probability `behind`, its mirror image behind the head is returned.
    """
    while True:
        azimuth = RESOLUTION * float(np.clip(rng.integers(-37, 38), -36, 36))
        if all(abs(azimuth - other) >= apart for other in taken):
            taken.append(azimuth)
            return 180 - azimuth if rng.random() < behind else azimuth


def _movement(length: int, rng: np.random.Generator) -> Floats:
    """Degrees turned by each sample: stretches of walking pace, quick turns and standing still."""
    spans = rng.uniform(0.5, 4, length // (RATE // 2) + 1)
    turns = np.clip(rng.choice([0, 1, 1, 1, 3], len(spans)) * rng.uniform(-50, 50, len(spans)) * spans, -110, 110)
    angles = 70 * np.sin(np.cumsum(np.r_[0, turns]) / 70)
    return np.interp(np.arange(length), np.cumsum(np.r_[0, spans]) * RATE, angles).astype(np.float32)


def _masker_envelope(length: int, rng: np.random.Generator) -> Floats:
    """A masker's gain: mostly 1 throughout, at times starting late or stopping early."""
    start = rng.uniform(0, 0.7 * length) if rng.random() < 0.2 else -RATE
    stop = rng.uniform(max(start, 0) + 0.2 * length, length) if rng.random() < 0.12 else 2 * length
    samples = np.arange(length, dtype=np.float32)
    return np.clip(np.minimum(samples - start, stop - samples) / rng.uniform(50, 3000), 0, 1)


def _spatialize(room: SimulatedRoom, sound: Floats, path: Floats, rng: np.random.Generator) -> Floats:
    """Place a sound along a path. The direct sound follows the path, and the reverberation is that of its middle."""
    middle = float(path[len(path) // 2])
    if not np.ptp(path):
        return convolve(sound, room.impulse(middle, rng))
    return room.head.spatialize(sound, path) + convolve(sound, room.reverberation(middle, rng))


def _record(sound: Floats, rng: np.random.Generator) -> tuple[Floats, int]:
    """Imitate a recording device. Returns the recorded sound and its sample rate."""
    if rng.random() < 0.3:
        sound = synthesis.equalise(sound, rng, 4, rng.normal(0, 1.5))
    if rng.random() < 0.08:
        sound = signal.sosfilt(signal.butter(3, rng.uniform(100, 400), "highpass", fs=RATE, output="sos"), sound)
    if rng.random() < 0.08:
        sound = signal.sosfilt(signal.ellip(10, 0.5, 80, rng.uniform(3300, 7500), fs=RATE, output="sos"), sound)
    if rng.random() < 0.25:
        sound = sound * 10 ** (np.array([[1], [-1]]) * rng.normal(0, 2) / 40)
    rate = int(rng.choice([RATE, 8_000, 12_000, 48_000], p=[0.86, 0.05, 0.02, 0.07]))
    sound = signal.resample_poly(sound.astype(np.float32), rate, RATE, axis=1)
    return sound * np.float32(10 ** (rng.uniform(-30, 10) / 20)), rate
