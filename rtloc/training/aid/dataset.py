"""The hearing aid's training data: scenes heard through its side chain, with what its gains would do to them.

Filters act on the sound two hops after the one that the network hears. A beam's gain is nearly constant within a band,
so any power in a band is a quadratic in the two gains, and only its coefficients are kept.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft

from rtloc.aid import beam_steering, filter_design
from rtloc.aid.enhancer import Steering
from rtloc.dsp.gammatone import BIN_WEIGHTS
from rtloc.dsp.stft import WINDOW
from rtloc.grid import BANDS, FFT_SIZE, FRAME, HOP, RATE, Floats
from rtloc.model.model import Model
from rtloc.progress import Report
from rtloc.scenes.heads import Head
from rtloc.scenes.life import LEVEL, Life, draw_life
from rtloc.scenes.mixing import at_level
from rtloc.scenes.rooms import SimulatedRoom, convolve
from rtloc.training.sounds import Sounds

_HOPS, _LAG = 480, 2
_INTO_BANDS = BIN_WEIGHTS / BIN_WEIGHTS.sum(axis=1, keepdims=True)
_TAPS = 2 * filter_design.delay_at(RATE) + 1
_CENTRE = filter_design.centre_at(RATE)
_TAPER = np.roll(np.pad(filter_design.window(_TAPS, _CENTRE), (0, FFT_SIZE - _TAPS)), -_CENTRE).astype(np.float32)

Spectra = NDArray[np.complex64]
Lesson = tuple[Floats, Floats]
"""Features (hops, bands, features), and labels (hops, 10, bands).

The labels are the products of the first beam, the second and the wanted sound (11, 22, 12, 1w, 2w, ww); the products of
the beams (11, 22, 12) for the wanted talkers alone, each brought to one level; and the true mask.
"""


def _spectra(sound: Floats) -> Spectra:
    """Of (..., 2, samples), framed as the engine frames it: (..., 2, hops, bins)."""
    padded = np.concatenate([np.zeros_like(sound[..., :HOP]), sound], axis=-1)
    frames = np.lib.stride_tricks.sliding_window_view(padded, FRAME, axis=-1)[..., ::HOP, :]
    return fft.rfft(frames * WINDOW, FFT_SIZE)[..., 1:]


def _as_filtered(response: Spectra) -> Spectra:
    """A response at the steered points (..., points), as the short filters give it at the bins (..., bins)."""
    impulse = fft.irfft(np.concatenate([response[..., :1], response], axis=-1))
    return fft.rfft(np.tile(impulse, 2) * _TAPER)[..., 1:]


def smoothing() -> Floats:
    """(bands, bands): the gains that the short filters really give, for those that are asked of them."""
    at_points = np.array(
        [np.interp(beam_steering.BAND_AT, np.arange(BANDS), row) for row in np.eye(BANDS)], np.complex64
    )
    return _as_filtered(at_points).real @ (_INTO_BANDS / _INTO_BANDS.sum(axis=0))


def _products(*pairs: tuple[Spectra, Spectra]) -> Floats:
    return np.array([(a.real * b.real + a.imag * b.imag).sum(axis=0) @ _INTO_BANDS for a, b in pairs])


def _scene(heads: Sequence[Head], sounds: Sounds, rng: np.random.Generator) -> Life:
    """Life, with more of what could lose a talker: halls, unequal voices, and a noise from where someone talks."""
    room = SimulatedRoom.draw(heads[int(rng.integers(len(heads)))], rng, anechoic=0.15)
    if rng.random() < 0.18:
        room = SimulatedRoom(room.head, rng.uniform(0.6, 2.2), rng.uniform(-7, 4))
    while not (life := draw_life(room, _HOPS, sounds.utterance, sounds.masker, rng)).speaking.any():
        pass
    gains = 10 ** (rng.normal(0, 2.5, (len(life.voices), 1, 1)) / 20)
    rest = life.rest * rng.choice([1, 0.03], p=[0.8, 0.2])
    if rng.random() < (0.3 if len(life.voices) > 1 else 0.1):
        azimuth = np.median(life.azimuths[life.speaking.argmax(axis=1).argmax()]) + rng.choice(
            [0, rng.uniform(-12, 12)]
        )
        noise = convolve(sounds.masker(rng, _HOPS * HOP), room.impulse(azimuth, rng))
        rest = rest * rng.choice([1, 0.03], p=[0.3, 0.7]) + at_level(noise, LEVEL - rng.uniform(-3, 12))
    return replace(life, voices=(life.voices * gains).astype(np.float32), rest=rest.astype(np.float32))


def _held(life: Life, rng: np.random.Generator) -> float:
    """An azimuth to hold, mostly near a talker's, or NaN to follow."""
    if rng.random() > (0.42 if len(life.voices) > 1 else 0.12):
        return float("nan")
    return float(np.median(life.azimuths[0]) + rng.uniform(-16, 16)) if rng.random() < 0.93 else rng.uniform(-90, 90)


def _lesson(aid: Steering, life: Life, held: float) -> Lesson:
    audio, features, projectors = life.voices.sum(axis=0) + life.rest, [], []
    aid.reset()
    for start in range(0, audio.shape[1], aid.front_end.capacity):
        for _ in aid.hops(audio.T[start : start + aid.front_end.capacity], held):
            features.append(aid.state["features"][0].T.copy())
            projectors.append(aid.state["projectors"][0].T.copy())
    matrices = _as_filtered(np.stack(projectors[:-_LAG], axis=1))

    def beams(spectra: Spectra) -> tuple[Spectra, Spectra]:
        first = matrices[::2] * spectra[0, _LAG:] + matrices[1::2] * spectra[1, _LAG:]
        return first, spectra[:, _LAG:] - first

    mixture, voices = _spectra(audio), _spectra(life.voices)
    shares = beam_steering.closeness(life.azimuths, held).astype(np.float32)
    wanted = (voices * shares[:, None, :, None]).sum(axis=0)
    own, rest = _products((wanted, wanted), (mixture - wanted, mixture - wanted))
    (a, b), w = beams(mixture), wanted[:, _LAG:]
    errors = _products((a, a), (b, b), (a, b), (a, w), (b, w), (w, w)) / (own + rest).mean()
    alone = np.zeros((3, _HOPS - _LAG, BANDS))
    for (a, b), share in zip(map(beams, voices), shares, strict=True):
        products = _products((a, a), (b, b), (a, b))
        level = np.abs(products[0] + products[1] + 2 * products[2]).mean(axis=0) + 1e-12
        alone += products * share[_LAG:, None] ** 2 / np.sqrt(level * level.mean())  # weak bands count for more
    labels = np.stack([*errors, *alone, (own / (own + rest + 1e-12))[:-_LAG]], axis=1, dtype=np.float32)
    return torch.from_numpy(np.array(features[:-_LAG])).half().numpy(), labels


def make_lessons(
    model: Model, heads: Sequence[Head], sounds: Sounds, count: int, seed: Sequence[int], report: Report
) -> list[Lesson]:
    """Scenes of 4.8 s, steered by the model's own network."""
    aid, lessons = Steering(model, RATE, check_channels=False), []
    for number in range(count):
        rng = np.random.default_rng([*seed, number])
        life = _scene(heads, sounds, rng)
        lessons.append(_lesson(aid, life, _held(life, rng)))
        report("Making the aid's scenes", number + 1, count)
    return lessons
