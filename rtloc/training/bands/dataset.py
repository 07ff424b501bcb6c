"""Examples for the per-band networks: the engine's cues, where one talker at a known azimuth accounts for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import signal

from rtloc.dsp.stft import magnitudes_of
from rtloc.frontend import onset_cues
from rtloc.frontend.frontend import gather
from rtloc.grid import BANDS, CUES, RATE, STEP, Floats
from rtloc.progress import Report
from rtloc.scenes import synthesis
from rtloc.scenes.corpus import excerpt
from rtloc.scenes.heads import RESOLUTION, Head, frontal
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.training.sounds import Sounds

_LENGTH = 2 * RATE
_PER_SCENE = 50  # neighbouring hops are much alike, and other heads and rooms teach more


@dataclass(frozen=True)
class Parts:
    """What the ears (2, samples) hear in a scene with one talker."""

    azimuth: float
    direct: Floats
    diffuse: Floats
    masker: Floats
    least_ratio: float
    """dB of direct over diffuse sound that a unit needs to become an example."""


@dataclass(frozen=True)
class Examples:
    """Each band's own examples."""

    cues: Floats
    """(bands, examples, 34)."""
    azimuths: Floats
    """(bands, examples)."""


DrawParts = Callable[[Head, Sounds, np.random.Generator], Parts]


def anechoic_parts(head: Head, sounds: Sounds, rng: np.random.Generator) -> Parts:
    """The paper's training: no room, and diffuse white noise 0, 10 or 20 dB under the talker."""
    azimuth = STEP * rng.integers(-18, 19)
    direct = convolve(excerpt(sounds.utterance(rng), _LENGTH, rng), head.at(azimuth))
    noise = head.diffuse(rng.standard_normal((2, _LENGTH), np.float32))
    direct, noise = 0.05 * direct / direct.std(), 0.05 * noise / noise.std() * 10 ** (-rng.choice([0, 10, 20]) / 20)
    return Parts(azimuth, direct, noise, np.zeros_like(direct), -5)


def room_parts(head: Head, sounds: Sounds, rng: np.random.Generator) -> Parts:
    """Rooms, diffuse noise, a masker, unequal microphones, and now and then a talker behind."""
    azimuth = RESOLUTION * np.clip(rng.integers(-37, 38), -36, 36)
    azimuth = 180 - azimuth if rng.random() < 0.1 else azimuth
    room = SimulatedRoom.draw(head, rng, anechoic=0.25)
    dry = at_level(excerpt(sounds.utterance(rng), _LENGTH, rng), -30)
    diffuse = convolve(dry, room.reverberation(azimuth, rng))
    diffuse += at_level(head.diffuse(synthesis.coloured_noise(rng, (2, _LENGTH))), -30 - rng.uniform(5, 50))
    masker = np.zeros_like(diffuse)
    if rng.random() < 0.6:
        impulse = room.impulse(rng.uniform(-110, 110), rng)
        masker = at_level(convolve(sounds.masker(rng, _LENGTH), impulse), -30 + rng.uniform(-5, 15))
    gains = (10 ** (rng.normal(0, 0.7, (2, 1)) / 20)).astype(np.float32)
    return Parts(float(frontal(azimuth)), convolve(dry, head.at(azimuth)) * gains, diffuse * gains, masker * gains, -8)


def _power(sound: Floats) -> Floats:
    return np.square(magnitudes_of(sound)).sum(axis=1)


def _recent(power: Floats) -> Floats:
    return signal.lfilter([onset_cues.RECENT_RATE], [1, onset_cues.RECENT_RATE - 1], power, axis=0)


def _units(parts: Parts, views: int) -> tuple[Floats, np.ndarray]:
    """A scene's cues (hops, views, 34, bands), and which units (hops, views, bands) the talker accounts for."""
    evidence = gather(None, (parts.direct + parts.diffuse + parts.masker).T, False, views)
    direct, strength = _power(parts.direct), evidence.frames["rise"]
    clear = (direct > _power(parts.diffuse) * 10 ** (parts.least_ratio / 10)) & (direct > _power(parts.masker))
    rise = _recent(np.square(evidence.frames["magnitudes"]).sum(axis=1)) * -np.expm1(-strength)
    rising = (strength > 0.15) & (_recent(direct) > 0.3 * rise)
    return evidence.cues, np.stack([clear, rising], axis=1)[:, :views]


def collect(
    draw: DrawParts, heads: Sequence[Head], sounds: Sounds, views: int, count: int, seed: int, report: Report
) -> Examples:
    """Draw scenes until half of the bands have `count` examples. The others repeat what they have."""
    examples = Examples(np.zeros((BANDS, count, CUES), np.float16), np.zeros((BANDS, count), np.float32))
    filled = np.zeros(BANDS, int)
    rng = np.random.default_rng([seed, 1])
    while np.median(filled) < count:
        parts = draw(heads[int(rng.integers(len(heads)))], sounds, rng)
        cues, usable = (array.reshape(-1, *array.shape[2:]) for array in _units(parts, views))
        order = rng.permutation(len(cues))
        for band, start in enumerate(filled):
            units = order[usable[order, band]][: min(_PER_SCENE * views, count - start)]
            examples.cues[band, start : start + len(units)] = cues[units, :, band]
            examples.azimuths[band, start : start + len(units)] = parts.azimuth
            filled[band] += len(units)
        report("Hearing scenes", int(np.median(filled)), count)
    for band, have in enumerate(filled):
        again = np.arange(have, count) % max(have, 1)
        for array in (examples.cues, examples.azimuths):
            array[band, have:] = array[band, again]
    return examples
