"""Training the separator's network on patches of the spectra of simulated conversations, with the EM's masks."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rtloc.grid import RATE, Floats
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes import synthesis
from rtloc.scenes.heads import Head
from rtloc.scenes.mixing import at_level
from rtloc.scenes.protocol import draw_apart
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.separation import refinement
from rtloc.separation.cues import phat_peaks, unit_cues, whitening
from rtloc.separation.mixture import MODES, Mixture, Options
from rtloc.separation.stft import Spectra, Stft, power_of
from rtloc.training.device import to_device, training_device
from rtloc.training.fitting import fit
from rtloc.training.separator.network import Separator
from rtloc.training.sounds import Sounds
from rtloc.training.workers import SceneWorkers

_STFT = Stft(refinement.SIZE, RATE)
_LENGTH = int(3.6 * RATE)
_PATCH_BINS = 128
_PATCH_FRAMES = 80
_BATCH = 6
_POOL_SCENES = 70  # each batch is drawn from a pool of this many scenes
_POOL_STEPS = 200  # the whole pool is replaced in this many steps
_ERROR_FLOOR = 3e-4  # relative to the mixture's energy; smaller errors do not matter


@dataclass(frozen=True)
class _Scene:
    spectra: Spectra
    images: Spectra
    masks: Floats


def _room(heads: Sequence[Head], rng: np.random.Generator) -> SimulatedRoom:
    head = heads[int(rng.integers(len(heads)))] if rng.random() < 0.93 else Head.bare(rng.uniform(0.06, 0.22))
    room = SimulatedRoom.draw(head, rng, anechoic=0.1)
    return room if rng.random() < 0.92 else SimulatedRoom(head, 0.15, rng.uniform(12, 35))


def _dry(sounds: Sounds, speech: bool, rng: np.random.Generator) -> Floats:
    """Draw a source's dry sound, which sometimes starts late or stops early."""
    sound = np.zeros(0, np.float32) if speech else sounds.masker(rng, _LENGTH)
    while len(sound) < _LENGTH:
        sound = np.concatenate([sound, at_level(sounds.utterance(rng), -30)])
    start = rng.integers(len(sound) - _LENGTH + 1)
    sound = sound[start : start + _LENGTH]
    gate = np.clip((rng.uniform(0.3, 0.7) * _LENGTH - np.arange(_LENGTH, dtype=np.float32)) / 400, 0, 1)
    return sound if rng.random() < 0.85 else sound * gate[:: rng.choice([-1, 1])]


def _scene(heads: Sequence[Head], sounds: Sounds, seed: int, scene_number: int) -> _Scene:
    rng = np.random.default_rng([seed, 6, scene_number])
    room = _room(heads, rng)
    azimuths = list[float]()
    images = []
    delays = []
    for number in range(rng.choice([2, 3, 4], p=[0.68, 0.25, 0.07])):
        azimuths.append(draw_apart(room.azimuths[2:-2], azimuths, rng.choice([15, 30, 30]), rng))
        image = convolve(_dry(sounds, number == 0 or rng.random() < 0.9, rng), room.impulse(azimuths[-1], rng))
        images.append(image / (image.std() + 1e-9) * 10 ** (rng.normal(0, 2.5) / 20))
        direct = _STFT.analyse(room.head.at(azimuths[-1]).T)
        delays.append(phat_peaks(unit_cues(direct, whitening(direct)), _STFT.frequencies, 1)[0])
    noise = room.head.diffuse(synthesis.coloured_noise(rng, (2, _LENGTH)))
    noise *= 10 ** (-rng.choice([rng.uniform(5, 40), 70, 70]) / 20) / noise.std()
    gains = 10 ** (rng.normal(0, 1, (2, 1)) / 20)
    parts = np.array([_STFT.analyse((sound * gains).astype(np.float32).T) for sound in (*images, noise)])
    parts /= np.sqrt(power_of(parts.sum(axis=0)).mean())
    spectra = parts.sum(axis=0)
    mode = str(rng.choice(MODES, p=[0.03, 0.03, 0.94]))
    mixture = Mixture(
        _STFT.frequencies, np.array(delays), Options(mode, True, rng.random() < 0.9, refinement.BANDS_BY_ITERATION)
    )
    return _Scene(spectra, parts[:-1], mixture.fit(unit_cues(spectra, whitening(spectra))).masks)


class _Patch:
    """Some bins and frames of one source in a scene.

    Low bins hold most of speech's power, so most patches lie there.
    """

    def __init__(self, scene: _Scene, rng: np.random.Generator) -> None:
        talkers, _, bins, frames = scene.images.shape
        low = rng.integers(rng.choice([1, 200, bins - _PATCH_BINS + 1], p=[0.55, 0.23, 0.22]))
        start = rng.integers(frames - _PATCH_FRAMES + 1)
        source = rng.integers(talkers)
        place = np.s_[..., low : low + _PATCH_BINS, start : start + _PATCH_FRAMES]
        gain = np.float32(10 ** (rng.normal(0, 3) / 20))
        self.spectra = scene.spectra[place] * gain
        self.image = scene.images[source][place] * gain
        self.frequencies = _STFT.frequencies[low : low + _PATCH_BINS]
        self.masks, self.ratio_mask = (each[source] for each in refinement.initial_masks(scene.masks[place], talkers))


def _pass(separator: Separator, patches: Sequence[_Patch], second_pass: bool) -> Tensor:
    """Return the mean log error of one pass, and give each patch the ratio mask that the network estimated."""
    beams, features = zip(
        *(refinement.compute_features(s.spectra, s.frequencies, s.masks, s.ratio_mask, second_pass) for s in patches),
        strict=True,
    )
    device = separator.read.weight.device
    gains = separator.gains(to_device(np.array(features), device))
    for patch, beam, gain in zip(patches, beams, gains.detach().cpu().numpy(), strict=True):
        patch.ratio_mask = refinement.ratio_mask_of(patch.spectra, refinement.mix_beams(patch.spectra, beam, gain))
    spectra, images, first = (
        to_device(np.concatenate([np.real(each), np.imag(each)], axis=1), device)
        for each in ([s.spectra for s in patches], [s.image for s in patches], beams)
    )
    error = gains[:, :1] * first + gains[:, 1:] * (spectra - first) - images
    return (error.square().sum((1, 2, 3)) / (spectra.square().sum((1, 2, 3)) + 1e-6) + _ERROR_FLOOR).log().mean()


def fit_separator(
    model: Model, heads: Sequence[Head], sounds: Sounds, steps: int, seed: int, checkpoint: Path, report: Report
) -> Model:
    """Return the model with a newly trained network for separation."""
    torch.manual_seed(seed)
    separator = Separator().to(training_device())
    pool_size = min(_POOL_SCENES, steps)
    scene_count = steps * _POOL_SCENES // _POOL_STEPS + pool_size

    with closing(SceneWorkers(partial(_scene, heads, sounds, seed), scene_count)) as scenes:

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([seed, 7, step])
            first = step * _POOL_SCENES // _POOL_STEPS
            scenes.discard_before(first)
            patches = [_Patch(scenes[first + offset], rng) for offset in rng.integers(pool_size, size=_BATCH).tolist()]
            return _pass(separator, patches, second_pass=False) + _pass(separator, patches, second_pass=True)

        fit(separator, loss_at, steps, 3e-3, checkpoint, "Training the separator", report)
    return refinement.SPEC.install(model, separator.cpu().export())
