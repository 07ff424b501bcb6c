"""Examples for the per-band networks: the engine's cues in the units that a talker at a known azimuth dominates."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import signal

from rtloc.dsp.stft import band_power_of
from rtloc.frontend import onset_cues
from rtloc.frontend.analyser import Analyser
from rtloc.grid import BANDS, CUES, RATE, STEP, Floats, frontal
from rtloc.progress import Report
from rtloc.scenes import synthesis
from rtloc.scenes.corpus import excerpt
from rtloc.scenes.heads import RESOLUTION, Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.training.sounds import Sounds
from rtloc.training.workers import SceneWorkers

_LENGTH = 2 * RATE
_HOPS_PER_SCENE = 50  # few, because neighbouring hops are alike, and more heads and rooms teach more


@dataclass(frozen=True)
class Parts:
    """What the ears (2, samples) hear in a scene with one talker."""

    azimuth: float
    direct: Floats
    diffuse: Floats
    masker: Floats
    least_ratio_db: float
    """The least ratio of direct to diffuse sound at which a unit becomes an example."""


@dataclass(frozen=True)
class Examples:
    """Each band's own examples."""

    cues: Floats
    """(bands, examples, 34)."""
    azimuths: Floats
    """(bands, examples)."""


type DrawParts = Callable[[Head, Sounds, np.random.Generator], Parts]


def anechoic_parts(head: Head, sounds: Sounds, rng: np.random.Generator) -> Parts:
    """Draw a scene as the paper does: with no room, and with diffuse white noise 0, 10 or 20 dB below the talker."""
    azimuth = STEP * rng.integers(-18, 19)
    direct = convolve(excerpt(sounds.utterance(rng), _LENGTH, rng), head.at(azimuth))
    noise = head.diffuse(rng.standard_normal((2, _LENGTH), np.float32))
    direct = 0.05 * direct / direct.std()
    noise = 0.05 * noise / noise.std() * 10 ** (-rng.choice([0, 10, 20]) / 20)
    return Parts(azimuth, direct, noise, np.zeros_like(direct), -5)


def room_parts(
    head: Head, sounds: Sounds, rng: np.random.Generator, behind: float = 0.1, anechoic: float = 0.25, harsh: float = 0
) -> Parts:
    """Draw a scene with a room, diffuse noise, a masker and unequal microphones.

    `behind` is the probability of a talker behind the head. `anechoic` and `harsh` are as for `SimulatedRoom.draw`.
    """
    azimuth = RESOLUTION * np.clip(rng.integers(-37, 38), -36, 36)
    azimuth = 180 - azimuth if rng.random() < behind else azimuth
    room = SimulatedRoom.draw(head, rng, anechoic, harsh)
    dry, diffuse, masker = sounds_in_room(room, azimuth, 110, sounds, rng)
    gains = (10 ** (rng.normal(0, 0.7, (2, 1)) / 20)).astype(np.float32)
    return Parts(float(frontal(azimuth)), convolve(dry, head.at(azimuth)) * gains, diffuse * gains, masker * gains, -8)


def sounds_in_room(
    room: SimulatedRoom, azimuth: float, masker_range: float, sounds: Sounds, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Draw a dry sentence, its reverberation plus diffuse noise, and a masker up to `masker_range` degrees aside."""
    dry = at_level(excerpt(sounds.utterance(rng), _LENGTH, rng), -30)
    diffuse = convolve(dry, room.reverberation(azimuth, rng))
    diffuse += at_level(room.head.diffuse(synthesis.coloured_noise(rng, (2, _LENGTH))), -30 - rng.uniform(5, 50))
    masker = np.zeros_like(diffuse)
    if rng.random() < 0.6:
        impulse = room.impulse(rng.uniform(-masker_range, masker_range), rng)
        masker = at_level(convolve(sounds.masker(rng, _LENGTH), impulse), -30 + rng.uniform(-5, 15))
    return dry, diffuse, masker


def _recent(power: Floats) -> Floats:
    return signal.lfilter([onset_cues.RECENT_ALPHA], [1, onset_cues.RECENT_ALPHA - 1], power, axis=0)


def _units(parts: Parts, cue_sets: int) -> tuple[Floats, np.ndarray]:
    """Return a scene's cues (hops, cue sets, 34, bands), and the units (hops, cue sets, bands) its talker dominates."""
    evidence = Analyser(RATE, False, cue_sets).analyse_whole((parts.direct + parts.diffuse + parts.masker).T)
    direct = band_power_of(parts.direct)
    strength = evidence.hops["onset_strength"]
    diffuse = band_power_of(parts.diffuse) * 10 ** (parts.least_ratio_db / 10)
    clear = direct > np.maximum(diffuse, band_power_of(parts.masker))
    onset_power = _recent(np.square(evidence.hops["magnitudes"]).sum(axis=1)) * -np.expm1(-strength)
    has_onset = (strength > 0.15) & (_recent(direct) > 0.3 * onset_power)
    return evidence.cues, np.stack([clear, has_onset], axis=1)[:, :cue_sets]


def _scene_examples(
    draw: DrawParts, heads: Sequence[Head], sounds: Sounds, cue_sets: int, seed: int, number: int
) -> tuple[float, list[Floats]]:
    """Make one scene. Returns the talker's azimuth, and for each band some of its usable cues (examples, 34)."""
    rng = np.random.default_rng([seed, 1, number])
    parts = draw(heads[int(rng.integers(len(heads)))], sounds, rng)
    cues, usable = (array.reshape(-1, *array.shape[2:]) for array in _units(parts, cue_sets))
    order = rng.permutation(len(cues))
    chosen = (order[usable[order, band]][: _HOPS_PER_SCENE * cue_sets] for band in range(BANDS))
    return parts.azimuth, [cues[units, :, band].astype(np.float16) for band, units in enumerate(chosen)]


def collect(
    draw: DrawParts, heads: Sequence[Head], sounds: Sounds, cue_sets: int, count: int, seed: int, report: Report
) -> Examples:
    """Draw scenes until half of the bands have `count` examples. The others repeat what they have."""
    examples = Examples(np.zeros((BANDS, count, CUES), np.float16), np.zeros((BANDS, count), np.float32))
    filled = np.zeros(BANDS, int)
    with closing(SceneWorkers(partial(_scene_examples, draw, heads, sounds, cue_sets, seed))) as scenes:
        number = 0
        while np.median(filled) < count:
            azimuth, cues = scenes[number]
            for band, start in enumerate(filled):
                filled[band] = end = min(start + len(cues[band]), count)
                examples.cues[band, start:end] = cues[band][: end - start]
                examples.azimuths[band, start:end] = azimuth
            number += 1
            scenes.discard_before(number)
            report("Making the per-band network's scenes", int(np.median(filled)), count)
    for band, have in enumerate(filled):
        again = np.arange(have, count) % max(have, 1)
        for array in (examples.cues, examples.azimuths):
            array[band, have:] = array[band, again]
    return examples
