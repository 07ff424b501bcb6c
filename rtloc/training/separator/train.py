"""Training the separator's network on strips of the spectra of simulated conversations, after the real EM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rtloc.grid import RATE, Floats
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
from rtloc.training.fitting import fit
from rtloc.training.separator.network import Separator
from rtloc.training.sounds import Sounds

_STFT = Stft(refinement.SIZE, RATE)
_LENGTH = int(3.6 * RATE)
_BINS, _FRAMES = 128, 80  # of a strip
_BATCH = 6
_ROUND, _SCENES = 200, 70  # so many steps go through so many scenes
_FLOOR = 3e-4  # of the mixture's energy: errors below that no longer matter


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
    """A source's sound, which at times starts late or stops early."""
    sound = np.zeros(0, np.float32) if speech else sounds.masker(rng, _LENGTH)
    while len(sound) < _LENGTH:
        sound = np.concatenate([sound, at_level(sounds.utterance(rng), -30)])
    start = rng.integers(len(sound) - _LENGTH + 1)
    sound = sound[start : start + _LENGTH]
    gate = np.clip((rng.uniform(0.3, 0.7) * _LENGTH - np.arange(_LENGTH, dtype=np.float32)) / 400, 0, 1)
    return sound if rng.random() < 0.85 else sound * gate[:: rng.choice([-1, 1])]


def _scene(heads: Sequence[Head], sounds: Sounds, rng: np.random.Generator) -> _Scene:
    room, azimuths, images, delays = _room(heads, rng), list[float](), [], []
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


class _Strip:
    """Some bins and frames of one source in a scene. Low bins hold most of speech's power, so most strips lie there."""

    def __init__(self, scene: _Scene, rng: np.random.Generator) -> None:
        talkers, _, bins, frames = scene.images.shape
        low = rng.integers(rng.choice([1, 200, bins - _BINS + 1], p=[0.55, 0.23, 0.22]))
        start, source = rng.integers(frames - _FRAMES + 1), rng.integers(talkers)
        place = np.s_[..., low : low + _BINS, start : start + _FRAMES]
        gain = np.float32(10 ** (rng.normal(0, 3) / 20))
        self.spectra, self.image = scene.spectra[place] * gain, scene.images[source][place] * gain
        self.frequencies = _STFT.frequencies[low : low + _BINS]
        self.masks, self.share = (each[source] for each in refinement.first_shares(scene.masks[place], talkers))


def _pass(separator: Separator, strips: Sequence[_Strip], again: bool) -> Tensor:
    """The mean log error of one pass, after which each strip has the network's share."""
    beams, features = zip(
        *(refinement.describe(s.spectra, s.frequencies, s.masks, s.share, again) for s in strips), strict=True
    )
    gains = separator(torch.from_numpy(np.array(features)))
    for strip, beam, gain in zip(strips, beams, gains.detach().numpy(), strict=True):
        strip.share = refinement.share_of(strip.spectra, refinement.blend(strip.spectra, beam, gain))
    spectra, images, first = (
        torch.from_numpy(np.concatenate([np.real(each), np.imag(each)], axis=1))
        for each in ([s.spectra for s in strips], [s.image for s in strips], beams)
    )
    error = gains[:, :1] * first + gains[:, 1:] * (spectra - first) - images
    return (error.square().sum((1, 2, 3)) / (spectra.square().sum((1, 2, 3)) + 1e-6) + _FLOOR).log().mean()


def fit_separator(
    heads: Sequence[Head], sounds: Sounds, steps: int, seed: int, checkpoint: Path, report: Report
) -> bytes:
    """Train the network and return it as an ONNX graph."""
    torch.manual_seed(seed)
    separator = Separator()

    @lru_cache(maxsize=2 * _SCENES)
    def scene(number: int) -> _Scene:
        return _scene(heads, sounds, np.random.default_rng([seed, 6, number]))

    def loss_at(step: int) -> Tensor:
        rng = np.random.default_rng([seed, 7, step])
        numbers = step * _SCENES // _ROUND + rng.integers(min(_SCENES, steps), size=_BATCH)
        strips = [_Strip(scene(int(number)), rng) for number in numbers]
        return _pass(separator, strips, again=False) + _pass(separator, strips, again=True)

    fit(separator, loss_at, steps, 3e-3, checkpoint, "Training the separator", report)
    return separator.export()
