"""Semi-supervised sparse NMF of band magnitudes: fixed speech atoms, and masker atoms learned from the input.

It uses squared error, unit-norm atoms and multiplicative updates (Örnolfsson et al. 2021, Eq. 1 and 2).
Online NMF, offline NMF and the training of the speech dictionary run the same three rules on different schedules.
Spectra are divided by their RMS norm, so a sparsity weight means the same at every level.
"""

from typing import Any

import numpy as np

from rtloc.grid import BANDS, Floats, Records
from rtloc.jit.compile import kernel, new_state, record, subkernel
from rtloc.jit.simd import WIDTH, Vector, broadcast, load, maximum, reduce_sum, sqrt, store

MAX_ATOMS = 192
ONLINE_UPDATES = 10
ONLINE_FORGETTING = 0.99
_LEVEL_ALPHA = 0.01
_FLOOR = 1e-6  # a multiplicative update cannot leave zero
_RESTART = 1e-3  # each hop starts its activations at least this high, so that they can recover within its updates

STATE = record(
    atoms=(MAX_ATOMS, BANDS),  # the fixed atoms, then those that adapt
    transposed=(BANDS, MAX_ATOMS),
    sparsity=(MAX_ATOMS,),
    activations=(MAX_ATOMS + WIDTH,),
    projection=(MAX_ATOMS,),
    spectrum=(BANDS,),
    model=(BANDS,),
    # Each adapting atom has three sums over the hops: of its activation times the spectrum, times the fixed atoms'
    # part of the model, and times each adapting atom's activation. With these sums, the update stays exact although the
    # atoms have changed since those hops.
    spectrum_sums=(MAX_ATOMS, BANDS),
    fixed_sums=(MAX_ATOMS, BANDS),
    pair_sums=(MAX_ATOMS, MAX_ATOMS),
    updated=(MAX_ATOMS, BANDS),
    level=np.float64,
    hops=np.int64,
    fixed=np.int64,
    count=np.int64,
)


def start(speech: Floats, masker_atoms: int, speech_sparsity: float, masker_sparsity: float) -> Records:
    """Make a fresh state with the fixed atoms `speech` (atoms, bands). The initial masker atoms never vary."""
    fixed = len(speech)
    count = fixed + masker_atoms
    masker = np.random.RandomState(0).uniform(0.05, 1, (masker_atoms, BANDS))  # this generator's stream never changes
    atoms = np.zeros((MAX_ATOMS, BANDS))
    sparsity = np.ones(MAX_ATOMS)
    atoms[:fixed] = speech
    atoms[fixed:count] = masker / np.linalg.norm(masker, axis=1, keepdims=True)
    sparsity[:fixed], sparsity[fixed:count] = speech_sparsity, masker_sparsity
    return new_state(STATE, atoms=atoms, transposed=atoms.T, sparsity=sparsity + 1e-9, fixed=fixed, count=count)


@subkernel
def _mix(s: Any, activations: Floats, first: int, last: int) -> Vector:
    """Compute Wh from the atoms `first` to `last` - 1."""
    mixed = broadcast(0.0)
    for k in range(first, last):
        mixed += load(s.atoms, k) * activations[k]
    return mixed


@subkernel
def _project(s: Any, values: Floats, first: int) -> Vector:
    """Compute the dot products of `values` (bands,) with 32 atoms, starting at atom `first`."""
    projected = broadcast(0.0)
    for band in range(BANDS):
        projected += load(s.transposed, (band, first)) * values[band]
    return projected


@subkernel
def update_activations(s: Any, activations: Floats, updates: int) -> None:
    """Apply h <- h * W'x / (W'Wh + sparsity), for the spectrum x in `s.spectrum`."""
    for k in range(0, s.count, WIDTH):
        store(s.projection, k, _project(s, s.spectrum, k))
    for _ in range(updates):
        store(s.model, 0, _mix(s, activations, 0, s.count))
        for k in range(0, s.count, WIDTH):
            ratio = load(s.projection, k) / (_project(s, s.model, k) + load(s.sparsity, k))
            store(activations, k, maximum(load(activations, k) * ratio, _FLOOR))


@subkernel
def add_spectrum(s: Any, activations: Floats, retention: float) -> None:
    """Scale the sums from which the atoms are updated by `retention`, and add `s.spectrum` to them."""
    spectrum = load(s.spectrum, 0)
    fixed = _mix(s, activations, 0, s.fixed)
    for k in range(s.count - s.fixed):
        weight = activations[s.fixed + k]
        store(s.spectrum_sums, k, load(s.spectrum_sums, k) * retention + spectrum * weight)
        store(s.fixed_sums, k, load(s.fixed_sums, k) * retention + fixed * weight)
        for j in range(0, s.count - s.fixed, WIDTH):
            store(s.pair_sums, (k, j), load(s.pair_sums, (k, j)) * retention + load(activations, s.fixed + j) * weight)


@subkernel
def update_atoms(s: Any) -> None:
    """Take one multiplicative step of the adapting atoms, along the gradient that keeps their norm at 1."""
    adapting = s.count - s.fixed
    for k in range(adapting):
        atom = load(s.atoms, s.fixed + k)
        observed = load(s.spectrum_sums, k)
        modelled = load(s.fixed_sums, k)
        for j in range(adapting):
            modelled += load(s.atoms, s.fixed + j) * s.pair_sums[k, j]
        ratio = (observed + atom * reduce_sum(modelled * atom)) / (modelled + atom * reduce_sum(observed * atom))
        atom = maximum(atom * ratio, _FLOOR)
        store(s.updated, k, atom / sqrt(reduce_sum(atom * atom)))
    for k in range(adapting):
        store(s.atoms, s.fixed + k, load(s.updated, k))
        for band in range(BANDS):
            s.transposed[band, s.fixed + k] = s.updated[k, band]


@subkernel
def separate_online(s: Any, magnitudes: Floats, target: Floats, masker: Floats) -> None:
    """Split one hop's `magnitudes` (2, bands), summed over the ears, into `target` and `masker`, and adapt."""
    spectrum = load(magnitudes, 0) + load(magnitudes, 1)
    s.hops += 1
    s.level += (reduce_sum(spectrum * spectrum) - s.level) * max(1 / s.hops, _LEVEL_ALPHA)
    norm = np.sqrt(s.level)
    store(s.spectrum, 0, spectrum * (1 / norm) + _FLOOR)
    for k in range(0, s.count, WIDTH):
        store(s.activations, k, maximum(load(s.activations, k), _RESTART))
    update_activations(s, s.activations, ONLINE_UPDATES)
    store(target, 0, _mix(s, s.activations, 0, s.fixed) * norm)
    store(masker, 0, _mix(s, s.activations, s.fixed, s.count) * norm)
    add_spectrum(s, s.activations, ONLINE_FORGETTING)
    update_atoms(s)


@kernel
def separate_hops_online(state: Records, magnitudes: Floats, target: Floats, masker: Floats) -> None:
    """Run `separate_online` on each hop of `magnitudes` (hops, 2, bands) in turn."""
    for t in range(len(magnitudes)):
        separate_online(state[0], magnitudes[t], target[t], masker[t])


@kernel
def _factorise(
    state: Records, spectra: Floats, activations: Floats, rounds: int, fixed: Floats, adapting: Floats
) -> None:
    s = state[0]
    for _ in range(rounds):
        for t in range(len(spectra)):
            store(s.spectrum, 0, load(spectra, t) + _FLOOR)
            update_activations(s, activations[t], 1)
            add_spectrum(s, activations[t], 1.0 if t else 0.0)
        update_atoms(s)
    for t in range(len(spectra)):
        store(fixed, t, _mix(s, activations[t], 0, s.fixed))
        store(adapting, t, _mix(s, activations[t], s.fixed, s.count))


def factorise(state: Records, spectra: Floats, rounds: int) -> tuple[Floats, Floats]:
    """Factorise all `spectra` (hops, bands) at once, and return the fixed and the adapting atoms' parts of them."""
    norm = np.sqrt(np.square(spectra, dtype=np.float64).sum() / len(spectra))
    scaled = np.ascontiguousarray(spectra / norm, np.float32)
    activations = np.full((len(spectra), MAX_ATOMS + WIDTH), 1 / state["count"][0], np.float32)
    fixed, adapting = np.empty_like(scaled), np.empty_like(scaled)
    _factorise(state, scaled, activations, rounds, fixed, adapting)
    return fixed * np.float32(norm), adapting * np.float32(norm)
