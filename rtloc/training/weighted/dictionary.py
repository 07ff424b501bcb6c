"""The speech dictionary of the NMF methods."""

from collections.abc import Callable

import numpy as np

from rtloc.dsp import nmf
from rtloc.dsp.stft import magnitudes_of
from rtloc.grid import BANDS, Floats
from rtloc.scenes.rooms import Room, convolve

DECIMATION = 5  # the paper keeps every fifth frame
_MOST_FRAMES = 12_000
_ROUNDS = 60


def speech_frames(
    utterance: Callable[[np.random.Generator], Floats],
    room: Callable[[np.random.Generator], Room],
    sentences: int,
    rng: np.random.Generator,
) -> Floats:
    """Band magnitudes (frames, bands) of equally loud sentences from random directions, at one ear or the other."""
    frames = []
    for _ in range(sentences):
        place = room(rng)
        heard = convolve(utterance(rng), place.impulse(rng.choice(place.azimuths), rng))
        frames.append(magnitudes_of(heard / heard.std())[::DECIMATION, rng.integers(2)])
    return rng.permutation(np.concatenate(frames))[:_MOST_FRAMES]


def fit_dictionary(frames: Floats, atoms: int, sparsity: float) -> Floats:
    """Unit-norm atoms (atoms, bands) that explain the frames with sparse activations."""
    state = nmf.start(np.zeros((0, BANDS), np.float32), atoms, 0.0, sparsity)
    nmf.factorise(state, frames, _ROUNDS)
    return state["atoms"][0, :atoms].copy()
