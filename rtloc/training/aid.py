"""Training the hearing aid's network for the sound that its filters will meet, two hops after the one that it hears.

The network's mask steers the beams, whose powers it then reads. So it learns in rounds, each on scenes that the network
of the round before has steered. A beam's gain is nearly constant within a band, so a band's error is a quadratic in the
two gains, and only its six coefficients are kept.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from rtloc.aid.steering import Steering
from rtloc.dsp import filters, steering
from rtloc.dsp.gammatone import BIN_WEIGHTS, CENTRES
from rtloc.dsp.spectrum import WINDOW
from rtloc.grid import BANDS, FFT_SIZE, FRAME, HOP, RATE, Floats
from rtloc.io.output import new_file
from rtloc.model import Model
from rtloc.progress import Report
from rtloc.scenes.heads import Head
from rtloc.scenes.life import Life, draw_life
from rtloc.scenes.rooms import SimulatedRoom
from rtloc.training.aid_network import AidNetwork
from rtloc.training.fitting import fit
from rtloc.training.sounds import Sounds

_HOPS, _SPAN, _BATCH = 480, 160, 12  # of a scene; of an example; examples a step
_LAG = 2  # hops from the middle of a frame to the middle of the sound that its filters act on
_ROUNDS = ((0.15, 0.1), (1.0, 0.9))  # shares of the scenes and of the steps
_SCENES_A_STEP = 0.35
_SEGMENT = 40  # hops over which envelopes are compared, as in STOI
_INTO_BANDS = BIN_WEIGHTS / BIN_WEIGHTS.sum(axis=1, keepdims=True)
_TAPER = np.roll(
    np.pad(filters.window(filters.delay_at(RATE)), (0, FFT_SIZE - 2 * filters.delay_at(RATE) - 1)),
    -filters.delay_at(RATE),
)
_SPEECH_BANDS = torch.from_numpy((CENTRES > 130) & (CENTRES < 4500))

Spectra = NDArray[np.complex64]


def _spectra(sound: Floats) -> Spectra:
    """Of (..., 2, samples), framed as the engine frames it: (..., 2, hops, bins)."""
    padded = np.concatenate([np.zeros_like(sound[..., :HOP]), sound], axis=-1)
    return fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, FRAME, axis=-1)[..., ::HOP, :] * WINDOW, FFT_SIZE)[
        ..., 1:
    ]


def _as_filtered(response: Spectra) -> Spectra:
    """A response at the steered points (..., points), as the short filters give it at the bins (..., bins)."""
    impulse = fft.irfft(np.concatenate([response[..., :1], response], axis=-1))
    return fft.rfft(np.tile(impulse, 2) * _TAPER.astype(np.float32))[..., 1:]


def _band_products(first: Spectra, second: Spectra) -> Floats:
    return (first.real * second.real + first.imag * second.imag).sum(axis=0) @ _INTO_BANDS


def _held(life: Life, rng: np.random.Generator) -> float:
    """An azimuth to hold, mostly near a talker's, or NaN to follow."""
    if rng.random() > (0.55 if len(life.voices) > 1 else 0.15):
        return float("nan")
    return float(np.median(life.azimuths[0]) + rng.uniform(-16, 16)) if rng.random() < 0.93 else rng.uniform(-90, 90)


def _lesson(aid: Steering, life: Life, held: float) -> tuple[Floats, Floats]:
    """The features (hops, bands, 31); and (hops, 7, bands) the error's coefficients, then the true mask."""
    audio, features, projectors = life.voices.sum(axis=0) + life.rest, [], []
    aid.reset()
    for start in range(0, audio.shape[1], aid.front_end.capacity):
        for _ in aid.hops(audio.T[start : start + aid.front_end.capacity], held):
            features.append(aid.state["features"][0].T.copy())
            projectors.append(aid.state["projectors"][0].T.copy())
    mixture = _spectra(audio)
    shares = steering.closeness(life.azimuths, held).astype(np.float32)
    wanted = (_spectra(life.voices) * shares[:, None, :, None]).sum(axis=0)
    own, rest = _band_products(wanted, wanted), _band_products(mixture - wanted, mixture - wanted)
    mixture, wanted = mixture[:, _LAG:], wanted[:, _LAG:]
    matrices = _as_filtered(np.stack(projectors[:-_LAG], axis=1))
    first = matrices[::2] * mixture[0] + matrices[1::2] * mixture[1]
    second = mixture - first
    pairs = ((first, first), (second, second), (first, second), (first, wanted), (second, wanted), (wanted, wanted))
    labels = [*(_band_products(*pair) / (own + rest).mean() for pair in pairs), (own / (own + rest + 1e-12))[:-_LAG]]
    return torch.from_numpy(np.array(features[:-_LAG])).half().numpy(), np.stack(labels, axis=1).astype(np.float32)


def _smoothing() -> Tensor:
    """(bands, bands): the gains that the short filters really give, for those that are asked of them."""
    at_points = np.array([np.interp(steering.BAND_AT, np.arange(BANDS), row) for row in np.eye(BANDS)], np.complex64)
    return torch.from_numpy(_as_filtered(at_points).real @ (_INTO_BANDS / _INTO_BANDS.sum(axis=0)))


def _likeness(power: Tensor, wanted: Tensor) -> Tensor:
    """For each example, the mean correlation of the band envelopes with the wanted ones, while those hold speech."""
    ours, true = (
        (each[..., _SPEECH_BANDS].clamp(min=0) + 1e-7).sqrt().unflatten(0, (-1, _SEGMENT)) for each in (power, wanted)
    )
    likeness = torch.nn.functional.cosine_similarity(ours - ours.mean(1, True), true - true.mean(1, True), 1, 1e-4)
    return (likeness.mean(2) * (true.square().mean((1, 3)) > 0.01)).mean(0)


def _loss(outputs: Tensor, labels: Tensor, smoothing: Tensor) -> Tensor:
    """The log error overall and by band; the envelopes' likeness, where a loss outweighs a gain; the mask."""
    a, b = (outputs[:, :, : steering.MASK] @ smoothing).unbind(2)
    first, second, cross, first_wanted, second_wanted, wanted, mask = labels.unbind(2)
    natural, heard = first + second + 2 * cross, a * a * first + b * b * second + 2 * a * b * cross
    error = (heard - 2 * (a * first_wanted + b * second_wanted) + wanted).sum(0).clamp(min=0)
    error = error + 2e-3 * natural.sum(0).abs() + 0.01 * wanted.sum(0) + 1e-6
    gained = _likeness(heard, wanted) - _likeness(natural, wanted)
    return (
        error.sum(1).log().mean()
        + 0.5 * error.log().mean()
        - (8 * gained + 20 * gained.clamp(max=0.02)).mean()
        + 2 * torch.nn.functional.binary_cross_entropy(outputs[:, :, steering.MASK], mask)
    )


def _lessons(
    model: Model, heads: Sequence[Head], sounds: Sounds, scenes: int, seed: list[int], report: Report
) -> list[tuple[Floats, Floats]]:
    aid, lessons, rng = (
        Steering(model, RATE, check_channels=False),
        list[tuple[Floats, Floats]](),
        np.random.default_rng(seed),
    )
    while len(lessons) < scenes:
        room = SimulatedRoom.draw(heads[int(rng.integers(len(heads)))], rng, anechoic=0.15)
        life = draw_life(room, _HOPS, sounds.utterance, sounds.masker, rng)
        if life.speaking.any():
            lessons.append(_lesson(aid, life, _held(life, rng)))
            report("Making the aid's scenes", len(lessons), scenes)
    return lessons


def fit_aid(
    model: Model, heads: Sequence[Head], sounds: Sounds, steps: int, seed: int, work: Path, report: Report
) -> bytes:
    """Train the network behind a model's tracker, and return it as an ONNX graph of one hop."""
    torch.manual_seed(seed)
    network, smoothing = AidNetwork(), _smoothing()
    for number, (of_scenes, of_steps) in enumerate(_ROUNDS):
        done = work / f"aid-{number}.done.pt"
        if done.exists():
            network.load_state_dict(torch.load(done, weights_only=True))
            continue
        scenes = max(round(steps * _SCENES_A_STEP * of_scenes), 2)
        lessons = _lessons(
            model.updated(graphs={"aid": network.export()}), heads, sounds, scenes, [seed, 8, number], report
        )

        def loss_at(step: int, lessons: list[tuple[Floats, Floats]] = lessons) -> Tensor:
            rng = np.random.default_rng([seed, 9, len(lessons), step])
            picks = zip(
                rng.integers(len(lessons), size=_BATCH), rng.integers(_HOPS - _LAG - _SPAN, size=_BATCH), strict=True
            )
            parts = [[part[start : start + _SPAN] for part in lessons[which]] for which, start in picks]
            features, labels = (torch.from_numpy(np.stack(each, axis=1)).float() for each in zip(*parts, strict=True))
            return _loss(network(features), labels, smoothing)

        fit(
            network,
            loss_at,
            max(round(steps * of_steps), 2),
            4e-3,
            work / f"aid-{number}.pt",
            "Training the aid",
            report,
        )
        with new_file(done) as draft:
            torch.save(network.state_dict(), draft)
    return network.export()
