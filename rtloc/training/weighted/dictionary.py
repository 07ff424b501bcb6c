"""The speech dictionary of the NMF methods."""

from collections.abc import Callable

import numpy as np

from rtloc.dsp import nmf
from rtloc.dsp.stft import magnitudes_of
from rtloc.grid import BANDS, Floats
from rtloc.scenes.rooms import Room, convolve

DECIMATION = 5  # the paper keeps every fifth frame
_MOST_SPECTRA = 12_000
_NMF_ITERATIONS = 60


def speech_spectra(
    utterance: Callable[[np.random.Generator], Floats],
    room: Callable[[np.random.Generator], Room],
    sentences: int,
    rng: np.random.Generator,
) -> Floats:
    """Band magnitudes (hops, bands) of equally loud sentences from random directions, at one ear or the other."""
    spectra = []
    for _ in range(sentences):
        place = room(rng)
        binaural = convolve(utterance(rng), place.impulse(rng.choice(place.azimuths), rng))
        spectra.append(magnitudes_of(binaural / binaural.std())[::DECIMATION, rng.integers(2)])
    return rng.permutation(np.concatenate(spectra))[:_MOST_SPECTRA]


def fit_dictionary(spectra: Floats, atoms: int, sparsity: float) -> Floats:
    """Unit-norm atoms (atoms, bands) that explain the spectra with sparse activations."""
    state = nmf.start(np.zeros((0, BANDS), np.float32), atoms, 0.0, sparsity)
    nmf.factorise(state, spectra, _NMF_ITERATIONS)
    return state["atoms"][0, :atoms].copy()
