"""The fast gains: a small network in the audio path, which corrects both beams' gains every 5 ms.

The side chain's gains act on sound that comes 20 ms after the sound that they were made for. This network sees each
beam's power in the last few milliseconds, and the side chain tells it, as its context, what to make of that power.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtloc.aid.beams import CONTEXT, FREQUENCIES, LEAST_GAIN, POINTS, beam_powers, log_ratio
from rtloc.dsp.gammatone import power_response
from rtloc.dsp.stft import WINDOW, into_bands
from rtloc.grid import BANDS, FFT_SIZE, RATE, Floats, Records
from rtloc.jit import layers
from rtloc.jit.compile import aligned_record, inlined, new_state, record, subkernel
from rtloc.jit.fft import rfft
from rtloc.jit.simd import exp, load, maximum, store
from rtloc.model.model import Model

OVERLOAD = 4.0  # samples are clipped to this for analysis, so that a corrupt one cannot dominate the levels
_RISE_SECONDS = 0.009  # of the analysis window, which is lopsided so that the newest sound counts most
_FALL_SECONDS = 0.002
_FRAMES = 3  # the network reads this many, which are 5 ms apart
FEATURES = 2 * _FRAMES  # each beam's power over its mean interference, in the newest frame first
_LARGEST_CORRECTION = 12.0  # of a gain's log odds
_POINT_WEIGHTS = power_response(FREQUENCIES) * np.float32(FFT_SIZE / 2 / POINTS)

SHAPES = {"read": (CONTEXT, FEATURES), "across": (BANDS, BANDS), "again": (CONTEXT, 2 * CONTEXT), "write": (2, CONTEXT)}
"""The network's tensors, which a model stores as "aid.read" and so on."""
WEIGHTS = record(
    across=SHAPES["across"], **{name: (SHAPES[name][0], 1 + SHAPES[name][1]) for name in ("read", "again", "write")}
)


def pack(tensors: Mapping[str, Floats]) -> Records:
    """Lay out the network's tensors for `run_network`."""
    dense = {name: layers.pack_per_band(tensor) for name, tensor in tensors.items() if name != "across"}
    return new_state(WEIGHTS, across=tensors["across"], **dense)


def load_weights(model: Model | None) -> Records:
    """Pack a model's network. With no model, or one that was trained without it, the gains stay as they come."""
    if model is None or "aid.write" not in model.tensors:
        return new_state(WEIGHTS)
    return pack({name: model.tensor(f"aid.{name}", shape) for name, shape in SHAPES.items()})


def state_layout(microphones: int) -> np.dtype[Any]:
    """Lay out the state, which starts as zeros."""
    return aligned_record(
        spectrum=(microphones, 2, POINTS),
        point_power=(2, POINTS),
        power=(FEATURES, BANDS),
        features=(FEATURES * BANDS,),
        first_hidden=(2 * CONTEXT * BANDS,),  # and the same mixed across the bands
        second_hidden=(CONTEXT * BANDS,),
        corrections=(2 * BANDS,),
        gains=(2, BANDS),
    )


def window_at(rate: int) -> Floats:
    """Make the analysis window. At any rate, it gives a noise the power that the engine's own window gives it."""
    rising, falling = (np.hanning(2 * round(seconds * rate) + 1) for seconds in (_RISE_SECONDS, _FALL_SECONDS))
    window = np.r_[rising[1 : len(rising) // 2], falling[len(falling) // 2 : -1]]
    return (window * np.linalg.norm(WINDOW) / np.linalg.norm(window) * np.sqrt(RATE / rate)).astype(np.float32)


def bins_at(rate: int, size: int) -> NDArray[np.int64]:
    """List the bin of an FFT of `size` that is nearest to each point below half the sample rate."""
    return np.rint(FREQUENCIES[rate / 2 >= FREQUENCIES] * size / rate).astype(np.int64).clip(max=size // 2)


@inlined
def _windowed(samples: Floats, window: Floats, out: Floats) -> None:
    """Apply the window, and remove the DC offset, which so short a window would spread to the lowest bands."""
    total = weight = np.float32(0)
    for n in range(len(window)):
        out[n] = min(max(samples[n], np.float32(-OVERLOAD)), np.float32(OVERLOAD)) * window[n]
        total += out[n]
        weight += window[n]
    for n in range(len(window)):
        out[n] -= total / weight * window[n]


@subkernel
def compute_features(s: Any, beams: Any, samples: Floats, start: int, tables: Any) -> None:
    """Measure the beams in one window of `samples` (microphones, n), from `start` on."""
    for microphone in range(len(samples)):
        _windowed(samples[microphone, start:], tables.window, tables.frames[microphone])
    rfft(tables.frames, tables.spectra)
    for microphone in range(len(samples)):
        for point in range(len(tables.bins)):
            value = tables.spectra[microphone, tables.bins[point]]
            s.spectrum[microphone, 0, point] = value.real
            s.spectrum[microphone, 1, point] = value.imag
    beam_powers(beams, s.spectrum, s.point_power, 0)
    for row in range(FEATURES - 1, -1, -1):
        power = load(s.power, row - 2) if row >= 2 else into_bands(s.point_power[row], _POINT_WEIGHTS)
        store(s.power, row, power)
        store(s.features, row * BANDS, log_ratio(power, load(beams.interference, row % 2)))


@subkernel
def run_network(s: Any, weights: Any, beams: Any) -> None:
    """Write `s.gains`: the side chain's gains, with a correction added to their log odds."""
    layers.dense_per_band(weights.read, s.features, s.first_hidden)
    for row in range(CONTEXT):
        hidden = s.first_hidden[row * BANDS : (row + 1) * BANDS]
        layers.add(hidden, beams.context[row])
        layers.relu(hidden)
        store(s.first_hidden, (CONTEXT + row) * BANDS, into_bands(hidden, weights.across))
    layers.dense_per_band(weights.again, s.first_hidden, s.second_hidden)
    layers.relu(s.second_hidden)
    layers.dense_per_band(weights.write, s.second_hidden, s.corrections)
    layers.clip(s.corrections, _LARGEST_CORRECTION)
    for beam in range(2):
        gain = load(beams.outputs, beam)
        above_least = maximum(gain - LEAST_GAIN, 1e-9) * exp(load(s.corrections, beam * BANDS))
        share = above_least / (above_least + maximum(1.0 - gain, 0.0))
        store(s.gains, beam, LEAST_GAIN + (1 - LEAST_GAIN) * share)
