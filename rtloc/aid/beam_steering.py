"""The hearing aid's side chain on each side of its network: what the network reads, and the beams that its mask steers.

The constants that scale the features are part of a trained network: changing one needs a new model format.
"""

from typing import Any

import numpy as np

from rtloc.dsp import beamformer
from rtloc.dsp.gammatone import CENTRES
from rtloc.dsp.stft import TINY, into_bands
from rtloc.grid import AZIMUTHS, BANDS, BINS, DIRECTIONS, RATE, Floats, Records
from rtloc.jit.compile import kernel, part, record
from rtloc.jit.simd import Vector, broadcast, ema_update, load, log, maximum, minimum, store
from rtloc.localization.result import sigmoid
from rtloc.localization.tracker import features, pitch

POINTS = BINS // 2  # beams are steered at every other bin: the short filters cannot resolve more
FREQUENCIES = np.arange(1, POINTS + 1) * RATE / 2 / POINTS
BAND_AT = np.interp(FREQUENCIES, CENTRES, np.arange(BANDS)).clip(max=BANDS - 1.001)
"""Where among the bands each point lies."""

(
    SPEECH,  # the tracker's mask, as log odds
    WANTED,  # how well the band's direction fits a wanted talker's, in each view
    RISE_WANTED,
    UNWANTED,  # the same for the other talkers
    RISE_UNWANTED,
    HELD,  # the same for the held sector, whoever is there
    ANY_WANTED,  # these three are the same in all bands
    ANY_UNWANTED,
    ACTIVITY,
    FIRST_OVER_REST,  # each beam's power against its mean while the rest sounds
    SECOND_OVER_REST,
    FIRST_RATIO,  # each beam's mean power while the wanted sounds, against that
    SECOND_RATIO,
    FIRST_SHARE,
    SECOND_SHARE,
    VOICING,  # five values of the whole hop
) = range(features.PER_BAND, features.PER_BAND + 16)
FEATURES = VOICING + 5  # the tracker's own come first
MEMORY = 32
FIRST_GAIN, SECOND_GAIN, MASK = range(3)

HELD_WIDTH = 22.0  # degrees to each side of a held azimuth, at which a talker is half wanted
_FORGETTING = 0.994
_LOADING = 3e-4
_LARGEST = 4.0  # norm of a projector less its mean, which bounds its gain for a tap on one microphone

STATE = record(
    features=(FEATURES, BANDS),
    memory=(BANDS, MEMORY),
    next_memory=(BANDS, MEMORY),
    outputs=(3, BANDS),
    bin_power=(2, BINS),
    power=(2, BANDS),  # of each beam
    means=(2, 3, BANDS),  # while the wanted or the rest sounds: each beam's weighted power, and the weight
    covariances=np.dtype((np.float64, (POINTS, 2, 4))),
    projectors=np.dtype((np.complex64, (POINTS, 4))),
)
FRESH = {"projectors": [0.5, 0, 0, 0.5], "means": TINY}


@part
def closeness(azimuth: Any, held: float) -> Any:
    """How much a talker at `azimuth` is wanted, from 0 to 1. With no `held` azimuth (NaN), all are."""
    return 1 / (1 + np.exp((np.abs(azimuth - held) - HELD_WIDTH) / 3)) if held == held else azimuth * 0 + 1


@part
def between_bands(values: Floats, point: int) -> float:
    """Band values (bands,), interpolated at a point."""
    band = int(BAND_AT[point])
    return values[band] + (BAND_AT[point] - band) * (values[band + 1] - values[band])


@part
def _ears(spectrum: Floats, k: int) -> tuple[complex, complex]:
    return complex(spectrum[0, 0, k], spectrum[0, 1, k]), complex(spectrum[1, 0, k], spectrum[1, 1, k])


@part
def _log_ratio(above: Vector, below: Vector) -> Vector:
    return 0.4 * log(minimum(maximum(above / below, 1e-3), 1e4))


@part
def _describe_directions(out: Floats, posterior: Floats, logits: Floats, held: float) -> None:
    for view in range(2):
        wanted = unwanted = within = broadcast(0.02)
        any_wanted = any_unwanted = 0.0
        for d in range(DIRECTIONS):
            close, present, p = closeness(AZIMUTHS[d], held), sigmoid(logits[d, 1]), load(posterior, (view, d))
            wanted, unwanted = wanted + p * (present * close), unwanted + p * (present * (1 - close))
            within += p * close
            any_wanted, any_unwanted = max(any_wanted, present * close), max(any_unwanted, present * (1 - close))
        store(out, WANTED + view, 0.7 * log(wanted) + 1.5)
        store(out, UNWANTED + view, 0.7 * log(unwanted) + 2.5)
        if view == 0:
            store(out, HELD, 0.7 * log(within))
            store(out, ANY_WANTED, 2 * any_wanted - 1)
            store(out, ANY_UNWANTED, 2 * any_unwanted)


@kernel
def describe(
    state: Records, frames: Records, posteriors: Floats, inputs: Records, outputs: Records, t: int, held: float
) -> None:
    """Write the network's features for hop `t` of the evidence, and of the tracker's `inputs` and `outputs`."""
    s = state[0]
    for k in range(features.PER_BAND):
        store(s.features, k, load(inputs[t].per_band, k))
    for k in range(FEATURES - VOICING):
        store(s.features, VOICING + k, inputs[t].per_hop[pitch.OUTPUTS - (FEATURES - VOICING) + k])
    speech = load(outputs[t].mask, 0)
    store(s.features, SPEECH, 0.5 * log((speech + 0.005) / (1.005 - speech)))
    store(s.features, ACTIVITY, 2 * sigmoid(outputs[t].activity) - 1)
    _describe_directions(s.features, posteriors[t], outputs[t].logits, held)

    for k in range(BINS):
        (left, right), p = _ears(frames[t].spectrum, k), s.projectors[k // 2]
        first_left, first_right = p[0] * left + p[1] * right, p[2] * left + p[3] * right
        s.bin_power[0, k] = beamformer.power(first_left) + beamformer.power(first_right) + TINY
        s.bin_power[1, k] = beamformer.power(left - first_left) + beamformer.power(right - first_right) + TINY
    whole = load(frames[t].magnitudes, 0) * load(frames[t].magnitudes, 0)
    whole += load(frames[t].magnitudes, 1) * load(frames[t].magnitudes, 1)
    for beam in range(2):
        power = into_bands(s.bin_power[beam])
        store(s.power, beam, power)
        rest = load(s.means, (1, beam)) / load(s.means, (1, 2))
        store(s.features, FIRST_OVER_REST + beam, _log_ratio(power, rest))
        store(s.features, FIRST_RATIO + beam, _log_ratio(load(s.means, (0, beam)) / load(s.means, (0, 2)), rest))
        store(s.features, FIRST_SHARE + beam, 1.5 * _log_ratio(power, whole) + 0.7)


@kernel
def steer(state: Records, frames: Records, t: int) -> None:
    """Add hop `t` to the statistics of the wanted sound and of the rest, by the network's mask, and steer the beams."""
    s, frame = state[0], frames[t]
    for band in range(BANDS):
        store(s.memory, band, load(s.next_memory, band) + 1e-12)
    if not frame.heard:
        return
    mask = load(s.outputs, MASK)
    for which in range(2):
        weight = (mask * mask if which == 0 else (1.0 - mask) * (1.0 - mask)) + 1e-4
        for beam in range(2):
            ema_update(s.means, (which, beam), weight * load(s.power, beam), 1 - _FORGETTING)
        ema_update(s.means, (which, 2), weight, 1 - _FORGETTING)

    for point in range(POINTS):
        share, covariances = between_bands(s.outputs[MASK], point), s.covariances[point]
        for which in range(2):
            for entry in range(4):
                covariances[which, entry] = _FORGETTING * covariances[which, entry] + 1e-40
        for k in range(2 * point, min(2 * point + 3, BINS)):
            left, right = _ears(frame.spectrum, k)
            # Loud units count by their magnitude, not their power, so that one bang does not own the statistics.
            scale = (1.0 if k % 2 else 0.5) / np.sqrt(frame.power[0, k] + frame.power[1, k])
            beamformer.gather(covariances[0], left, right, scale * share**2)
            beamformer.gather(covariances[1], left, right, scale * (1 - share) ** 2)
        (a, b, c, _), _ = beamformer.projector(covariances[0], covariances[1], _LOADING)
        shrink = min(
            _LARGEST / np.sqrt(2 * beamformer.power(a - 0.5) + beamformer.power(b) + beamformer.power(c) + 1e-9), 1.0
        )
        p = s.projectors[point]
        p[0], p[1], p[2], p[3] = 0.5 + (a - 0.5) * shrink, b * shrink, c * shrink, 0.5 - (a - 0.5) * shrink
