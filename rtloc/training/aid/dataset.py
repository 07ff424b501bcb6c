"""The training data of the aid's network: scenes that are run through its side chain, with the effect of its gains.

Filters act on the sound two hops after the hop that the network reads. A beam's gain is nearly constant within a band,
so any power in a band is a quadratic function of the two gains. Only its coefficients are kept.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft

from rtloc.aid import beam_steering, filter_design
from rtloc.aid.enhancer import Enhancer
from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import WINDOW
from rtloc.grid import BANDS, FFT_SIZE, HOP, RATE, WINDOW_LENGTH, Floats
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes.dynamic import LEVEL, DynamicScene, draw_dynamic_scene
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.training.sounds import Sounds
from rtloc.training.workers import SceneWorkers

_SCENE_HOPS = 480
_LAG = 2  # hops from the sound that the network reads to the sound that its filters act on
_INTO_BANDS = BIN_WEIGHTS / BIN_WEIGHTS.sum(axis=1, keepdims=True)
_TAPS = 2 * filter_design.delay_at(RATE) + 1
_CENTRE = filter_design.centre_at(RATE)
_TAPER = np.roll(np.pad(filter_design.window(_TAPS, _CENTRE), (0, FFT_SIZE - _TAPS)), -_CENTRE).astype(np.float32)

type Spectra = NDArray[np.complex64]
type Example = tuple[Floats, Floats]
"""Features (hops, bands, features), and labels (hops, 10, bands).

With 1 and 2 for the beams and t for the target, the ten labels are:

- six auto- and cross-powers in the mixture: 11, 22, 12, 1t, 2t and tt;
- the powers 11, 22 and 12 of the target talkers alone, with each talker brought to the same level;
- the true ratio mask.
"""


def _spectra(sound: Floats) -> Spectra:
    """Compute the spectra (..., 2, hops, bins) of a sound (..., 2, samples), with the engine's windows."""
    padded = np.concatenate([np.zeros_like(sound[..., :HOP]), sound], axis=-1)
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW_LENGTH, axis=-1)[..., ::HOP, :]
    return fft.rfft(frames * WINDOW, FFT_SIZE)[..., 1:]


def _as_filtered(response: Spectra) -> Spectra:
    """Compute the response (..., bins) of the short FIR filters that are designed for `response` (..., points)."""
    impulse = fft.irfft(np.concatenate([response[..., :1], response], axis=-1))
    return fft.rfft(np.tile(impulse, 2) * _TAPER)[..., 1:]


def smoothing() -> Floats:
    """Compute the matrix (bands, bands) from the requested band gains to those that the short FIR filters give."""
    at_points = np.array(
        [np.interp(beam_steering.BAND_AT, np.arange(BANDS), row) for row in np.eye(BANDS)], np.complex64
    )
    return _as_filtered(at_points).real @ (_INTO_BANDS / _INTO_BANDS.sum(axis=0))


def _products(*pairs: tuple[Spectra, Spectra]) -> Floats:
    """Compute each pair's real cross-power (pairs, hops, bands), summed over the ears."""
    return np.array([(a.real * b.real + a.imag * b.imag).sum(axis=0) @ _INTO_BANDS for a, b in pairs])


def _scene(heads: Sequence[Head], sounds: Sounds, rng: np.random.Generator) -> DynamicScene:
    """Draw a dynamic scene, with more of the hard cases: halls, unequal voices, and a noise beside a talker."""
    room = SimulatedRoom.draw(heads[int(rng.integers(len(heads)))], rng, anechoic=0.15)
    if rng.random() < 0.18:
        room = SimulatedRoom(room.head, rng.uniform(0.6, 2.2), rng.uniform(-7, 4))
    while not (scene := draw_dynamic_scene(room, _SCENE_HOPS, sounds, rng)).speaking.any():
        pass
    gains = 10 ** (rng.normal(0, 2.5, (len(scene.voices), 1, 1)) / 20)
    background = scene.background * rng.choice([1, 0.03], p=[0.8, 0.2])
    if rng.random() < (0.3 if len(scene.voices) > 1 else 0.1):
        last_to_start = scene.speaking.argmax(axis=1).argmax()
        azimuth = np.median(scene.azimuths[last_to_start]) + rng.choice([0, rng.uniform(-12, 12)])
        noise = convolve(sounds.masker(rng, _SCENE_HOPS * HOP), room.impulse(azimuth, rng))
        background = background * rng.choice([1, 0.03], p=[0.3, 0.7]) + at_level(noise, LEVEL - rng.uniform(-3, 12))
    return replace(scene, voices=(scene.voices * gains).astype(np.float32), background=background.astype(np.float32))


def _draw_held_azimuth(scene: DynamicScene, rng: np.random.Generator) -> float:
    """Draw the azimuth that the aid holds, which is mostly near a talker's. NaN makes the aid follow the talkers."""
    if rng.random() > (0.42 if len(scene.voices) > 1 else 0.12):
        return float("nan")
    return float(np.median(scene.azimuths[0]) + rng.uniform(-16, 16)) if rng.random() < 0.93 else rng.uniform(-90, 90)


def _example(aid: Enhancer, scene: DynamicScene, held: float) -> Example:
    audio = scene.voices.sum(axis=0) + scene.background
    features = []
    projections = []
    for start in range(0, audio.shape[1], aid.front_end.capacity):
        for _ in aid.hops(audio.T[start : start + aid.front_end.capacity], held):
            features.append(aid.state["features"][0].T.copy())
            projections.append(aid.state["projections"][0].T.copy())
    matrices = _as_filtered(np.stack(projections[:-_LAG], axis=1))

    def beams(spectra: Spectra) -> tuple[Spectra, Spectra]:
        first = matrices[::2] * spectra[0, _LAG:] + matrices[1::2] * spectra[1, _LAG:]
        return first, spectra[:, _LAG:] - first

    mixture = _spectra(audio)
    voices = _spectra(scene.voices)
    target_weights = beam_steering.target_weight(scene.azimuths, held).astype(np.float32)
    target = (voices * target_weights[:, None, :, None]).sum(axis=0)
    interference = mixture - target
    target_power, interference_power = _products((target, target), (interference, interference))
    total_power = target_power + interference_power
    a, b = beams(mixture)
    t = target[:, _LAG:]
    in_mixture = _products((a, a), (b, b), (a, b), (a, t), (b, t), (t, t)) / total_power.mean()
    alone = np.zeros((3, _SCENE_HOPS - _LAG, BANDS))
    for (a, b), weight in zip(map(beams, voices), target_weights, strict=True):
        products = _products((a, a), (b, b), (a, b))
        level = np.abs(products[0] + products[1] + 2 * products[2]).mean(axis=0) + 1e-12
        alone += products * weight[_LAG:, None] ** 2 / np.sqrt(level * level.mean())  # weak bands count for more
    labels = np.stack([*in_mixture, *alone, (target_power / (total_power + 1e-12))[:-_LAG]], axis=1, dtype=np.float32)
    return torch.from_numpy(np.array(features[:-_LAG])).half().numpy(), labels


def _numbered_example(model: Model, heads: Sequence[Head], sounds: Sounds, seed: Sequence[int], number: int) -> Example:
    rng = np.random.default_rng([*seed, number])
    scene = _scene(heads, sounds, rng)
    return _example(Enhancer(model, RATE, check_channels=False), scene, _draw_held_azimuth(scene, rng))


def make_examples(
    model: Model, heads: Sequence[Head], sounds: Sounds, count: int, seed: Sequence[int], report: Report
) -> list[Example]:
    """Make scenes of 4.8 s, in which the model's own network steers the beamformer."""
    examples = []
    with closing(SceneWorkers(partial(_numbered_example, model, heads, sounds, seed), count)) as scenes:
        for number in range(count):
            examples.append(scenes[number])
            report("Making the aid's scenes", number + 1, count)
    return examples
