"""The training data of the aid's networks: scenes that are run through its side chain, with the effect of its gains.

A beam's gain is nearly constant within a band, so any power in a band is a quadratic function of the two gains. Only
its coefficients are kept, for the sound on which each step's filters act.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from rtloc.aid import beam_steering, fast_gains, filter_design
from rtloc.aid.beams import BANDS_TO_POINTS, FREQUENCIES
from rtloc.aid.enhancer import Enhancer
from rtloc.dsp.gammatone import BIN_WEIGHTS, power_response
from rtloc.dsp.stft import WINDOW
from rtloc.grid import BANDS, FFT_SIZE, HOP, RATE, Floats, Records
from rtloc.jit.compile import kernel, new_state
from rtloc.model.model import Model
from rtloc.scenes.dynamic import DynamicScene
from rtloc.training.aid.scenes import SCENE_HOPS, draw_scene
from rtloc.training.conditions import HeadCondition
from rtloc.training.sounds import Sounds

_STEP = HOP // 2
_LAG = 2  # hops from the sound that the side chain reads to the sound that its beams act on
_HOPS = SCENE_HOPS - _LAG
_MOVING_HOPS = 4  # a held direction that moves is set this often
_TAPS = 2 * filter_design.delay_at(RATE) + 1
_CENTRE = filter_design.centre_at(RATE)
_TAPER = np.roll(np.pad(filter_design.window(_TAPS, _CENTRE), (0, FFT_SIZE - _TAPS)), -_CENTRE).astype(np.float32)
_STEP_WINDOW = np.hanning(193)[:-1].astype(np.float32)  # of the sound that one step's filters act on
_BINS_TO_BANDS, _POINTS_TO_BANDS = (
    weights / weights.sum(axis=1, keepdims=True) for weights in (BIN_WEIGHTS, power_response(FREQUENCIES))
)

type Spectra = NDArray[np.complex64]


class Example(NamedTuple):
    """A scene's features and labels. In the labels, 1 and 2 are the beams and t is the target."""

    features: Floats
    """(hops, bands, features) of the side chain's network."""
    fast_features: Floats
    """(hops, 2 steps, bands, features)."""
    mixture: Floats
    """(hops, 2 steps, 6, bands): the auto- and cross-powers 11, 22, 12, 1t, 2t and tt."""
    alone: Floats
    """(hops, 3, bands): the powers 11, 22 and 12 of the target talkers alone, each brought to the same level."""
    masks: Floats
    """(hops, 2, bands): the true ratio masks of the target, and of the wearer's own voice."""


def _frames(sound: Floats, window: Floats, first: int, stride: int, count: int) -> Floats:
    """Cut `count` windowed frames from a sound (..., samples). The middle of the first is at the sample `first`."""
    padded = np.pad(sound, [(0, 0)] * (sound.ndim - 1) + [(len(window) // 2, len(window))])
    return (
        np.lib.stride_tricks.sliding_window_view(padded, len(window), -1)[..., first::stride, :][..., :count, :]
        * window
    )


def _spectra(sound: Floats) -> Spectra:
    """Compute the spectra (..., hops, bins) of a sound, with the engine's windows."""
    return fft.rfft(_frames(sound, WINDOW, 0, HOP, SCENE_HOPS), FFT_SIZE)[..., 1:]


def _step_spectra(sound: Floats) -> Spectra:
    """Compute the spectra (..., steps, points) of the sound on which each step's filters act most."""
    first = HOP + 2 * _STEP - _CENTRE  # the first hop's filters start a step after it, and take a step to fade in
    return fft.rfft(_frames(sound, _STEP_WINDOW, first, _STEP, 2 * _HOPS), FFT_SIZE // 2)[..., 1:]


def _overlap_add(spectra: Spectra) -> Floats:
    """Turn filtered spectra (2, hops, bins), which start `_LAG` hops into a scene, back into its sound."""
    # The filters have no delay here, so their start lies at the end of each frame. It is moved in front of it.
    frames = np.roll(fft.irfft(np.pad(spectra, ((0, 0), (0, 0), (1, 0)))), _CENTRE, axis=2)
    parts = np.pad(frames, ((0, 0), (0, 0), (0, -FFT_SIZE % HOP))).reshape(2, _HOPS, -1, HOP)
    sound = np.zeros((2, SCENE_HOPS + parts.shape[2], HOP), np.float32)
    for part in range(parts.shape[2]):
        sound[:, _LAG - 1 + part :][:, :_HOPS] += parts[:, :, part]
    return sound.reshape(2, -1)[:, _CENTRE:][:, : SCENE_HOPS * HOP]


def _as_filtered(response: Spectra) -> Spectra:
    """Compute the response (..., bins) of the short FIR filters that are designed for `response` (..., points)."""
    impulse = fft.irfft(np.concatenate([response[..., :1], response], axis=-1))
    return fft.rfft(np.tile(impulse, 2) * _TAPER)[..., 1:]


def smoothing() -> Floats:
    """Compute the matrix (bands, bands) from the requested band gains to those that the short FIR filters give."""
    return _as_filtered(BANDS_TO_POINTS.astype(np.complex64)).real @ (_BINS_TO_BANDS / _BINS_TO_BANDS.sum(axis=0))


def _products(to_bands: Floats, *pairs: tuple[Spectra, Spectra]) -> Floats:
    """Compute each pair's real cross-power (frames, pairs, bands), summed over the ears."""
    return np.stack([(a.real * b.real + a.imag * b.imag).sum(axis=0) @ to_bands for a, b in pairs], axis=1)


@kernel
def _fast_features(state: Records, beams: Records, samples: Floats, tables: filter_design.Tables, out: Floats) -> None:
    """Write the features of each hop's two steps. `samples` start a window before the first of those."""
    for step in range(len(out)):
        fast_gains.compute_features(state[0], beams[step // 2], samples, step * _STEP, tables)
        for k in range(out.shape[1]):
            out[step, k] = state[0].features[k]


def _run_side_chain(aid: Enhancer, audio: Floats, held: Floats | None) -> tuple[Floats, Floats, Records]:
    """Return the features, the fast features and the beams of each hop."""
    features = np.empty((SCENE_HOPS, BANDS, beam_steering.FEATURES.size), np.float32)
    beams = np.empty(SCENE_HOPS, aid.state.dtype["beams"])
    size = _MOVING_HOPS * HOP if held is not None and np.ptp(held) else aid.front_end.capacity
    for start in range(0, audio.shape[1], size):
        results = aid.hops(audio.T[start : start + size], None if held is None else float(held[start // HOP]))
        for hop, _ in enumerate(results, start // HOP):
            features[hop] = aid.state["features"][0].T
            beams[hop : hop + 1].view(np.uint8)[:] = aid.state["beams"].view(np.uint8)
    tables = filter_design.tables_at(RATE, len(audio))
    samples = np.ascontiguousarray(audio[:, HOP + _STEP - len(tables.window) :])
    fast = np.empty((2 * _HOPS, fast_gains.FEATURES * BANDS), np.float32)
    _fast_features(new_state(fast_gains.state_layout(len(audio))), beams, samples, tables, fast)
    return features[:_HOPS], fast.reshape(_HOPS, 2, -1, BANDS).swapaxes(2, 3), beams[:_HOPS]


def example_of(aid: Enhancer, scene: DynamicScene, held: Floats | None) -> Example:
    """Run a scene through a fresh side chain, and label it."""
    audio = scene.voices.sum(axis=0) + scene.background
    features, fast_features, beams = _run_side_chain(aid, audio, held)
    ears = beams["ears"][0]
    projection = beams["projection"].transpose(1, 2, 3, 0, 4)
    filters = _as_filtered(projection[:, :, 0] + 1j * projection[:, :, 1])

    def first_beam(spectra: Spectra) -> Spectra:
        return (filters * spectra[:, _LAG:]).sum(axis=1)

    mixture, voices = _spectra(audio), _spectra(scene.voices)
    weights = np.ones_like(scene.azimuths) if held is None else beam_steering.target_weight(scene.azimuths, held)
    target = (voices[:, ears] * weights[:, None, :, None].astype("f4")).sum(axis=0)
    own_voice = voices[1, ears] if scene.has_own_voice else np.zeros_like(target)
    parts = target, mixture[ears] - target, own_voice, mixture[ears] - own_voice
    powers = _products(_BINS_TO_BANDS, *zip(parts, parts, strict=True))
    masks = powers[:_HOPS, ::2] / (powers[:_HOPS, ::2] + powers[:_HOPS, 1::2] + 1e-12)

    a = _step_spectra(_overlap_add(first_beam(mixture)))
    b = _step_spectra(audio[ears]) - a
    t = _step_spectra((scene.voices[:, ears] * np.repeat(weights, HOP, axis=1)[:, None].astype("f4")).sum(axis=0))
    in_mixture = _products(_POINTS_TO_BANDS, (a, a), (b, b), (a, b), (a, t), (b, t), (t, t)).reshape(_HOPS, 2, 6, BANDS)
    # The wearer's voice is so loud that its hops would outweigh the partner's. So each hop is scaled down by it.
    level = powers[:, 3].mean() + powers[_LAG:, 2].mean(axis=1)
    in_mixture /= level[:, None, None, None] * np.square(_STEP_WINDOW).sum() / np.square(WINDOW).sum() / 2

    alone = np.zeros((_HOPS, 3, BANDS), np.float32)
    for voice, weight in zip(voices, weights, strict=True):
        a = first_beam(voice)
        b = voice[ears, _LAG:] - a
        products = _products(_BINS_TO_BANDS, (a, a), (b, b), (a, b))
        level = np.abs(products[:, 0] + products[:, 1] + 2 * products[:, 2]).mean(axis=0) + 1e-12
        alone += products * weight[_LAG:, None, None] ** 2 / np.sqrt(level * level.mean())  # weak bands count for more
    return Example(features.astype("f2"), fast_features.astype("f2"), in_mixture, alone, masks.astype("f2"))


def draw_example(
    model: Model, conditions: Sequence[HeadCondition], sounds: Sounds, seed: Sequence[int], number: int
) -> Example:
    """Make a scene of 4.8 s, in which the model's own network steers the beamformer."""
    rng = np.random.default_rng([*seed, number])
    odds = np.array([condition.odds for condition in conditions])
    condition = conditions[rng.choice(len(odds), p=odds / odds.sum())]
    return example_of(Enhancer(model, RATE, False, condition.microphones), *draw_scene(condition, sounds, rng))
