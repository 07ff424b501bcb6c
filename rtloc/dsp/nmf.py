"""Semi-supervised sparse NMF of band magnitudes: fixed speech atoms, and masker atoms learned from the input.

Squared error, unit-norm atoms and multiplicative updates (Örnolfsson et al. 2021, Eq. 1 and 2). Online NMF, offline
NMF and the training of the speech dictionary run the same three rules on different schedules. Frames are divided by
their RMS norm, so a sparsity weight means the same at every level.
"""

from typing import Any

import numpy as np

from rtloc.grid import BANDS, Floats, Records
from rtloc.jit.compile import kernel, new_state, part, record
from rtloc.jit.simd import WIDTH, Vector, broadcast, load, maximum, reduce_sum, sqrt, store

MAX_ATOMS = 192
ONLINE_UPDATES = 10
ONLINE_FORGETTING = 0.99
_LEVEL_RATE = 0.01
_FLOOR = 1e-6  # a multiplicative update cannot leave zero
_RESTART = 1e-3  # from here, an activation can come back within one hop's updates

STATE = record(
    atoms=(MAX_ATOMS, BANDS),  # the fixed atoms, then those that adapt
    transposed=(BANDS, MAX_ATOMS),
    sparsity=(MAX_ATOMS,),
    activations=(MAX_ATOMS + WIDTH,),
    projection=(MAX_ATOMS,),
    frame=(BANDS,),
    model=(BANDS,),
    # For each adapting atom, sums over frames of its activation times: the frame, the fixed atoms' part of the model,
    # and each adapting atom's activation. From them, the update is exact for atoms that have since changed.
    frame_sums=(MAX_ATOMS, BANDS),
    fixed_sums=(MAX_ATOMS, BANDS),
    pair_sums=(MAX_ATOMS, MAX_ATOMS),
    updated=(MAX_ATOMS, BANDS),
    level=np.float64,
    frames=np.int64,
    fixed=np.int64,
    count=np.int64,
)


def start(speech: Floats, masker_atoms: int, speech_sparsity: float, masker_sparsity: float) -> Records:
    """A fresh state with the fixed atoms `speech` (atoms, bands). The masker atoms always start alike."""
    fixed, count = len(speech), len(speech) + masker_atoms
    masker = np.random.RandomState(0).uniform(0.05, 1, (masker_atoms, BANDS))  # this generator's stream never changes
    atoms, sparsity = np.zeros((MAX_ATOMS, BANDS)), np.ones(MAX_ATOMS)
    atoms[:fixed], atoms[fixed:count] = speech, masker / np.linalg.norm(masker, axis=1, keepdims=True)
    sparsity[:fixed], sparsity[fixed:count] = speech_sparsity, masker_sparsity
    return new_state(STATE, atoms=atoms, transposed=atoms.T, sparsity=sparsity + 1e-9, fixed=fixed, count=count)


@part
def _mix(s: Any, activations: Floats, first: int, last: int) -> Vector:
    mixed = broadcast(0.0)
    for k in range(first, last):
        mixed += load(s.atoms, k) * activations[k]
    return mixed


@part
def _project(s: Any, values: Floats, first: int) -> Vector:
    projected = broadcast(0.0)
    for band in range(BANDS):
        projected += load(s.transposed, (band, first)) * values[band]
    return projected


@part
def update_activations(s: Any, activations: Floats, updates: int) -> None:
    """h <- h * W'x / (W'Wh + sparsity), for the frame x in `s.frame`."""
    for k in range(0, s.count, WIDTH):
        store(s.projection, k, _project(s, s.frame, k))
    for _ in range(updates):
        store(s.model, 0, _mix(s, activations, 0, s.count))
        for k in range(0, s.count, WIDTH):
            ratio = load(s.projection, k) / (_project(s, s.model, k) + load(s.sparsity, k))
            store(activations, k, maximum(load(activations, k) * ratio, _FLOOR))


@part
def add_frame(s: Any, activations: Floats, keep: float) -> None:
    """Scale the sums that the atoms are fitted to by `keep`, and add the frame in `s.frame`."""
    frame, fixed = load(s.frame, 0), _mix(s, activations, 0, s.fixed)
    for k in range(s.count - s.fixed):
        weight = activations[s.fixed + k]
        store(s.frame_sums, k, load(s.frame_sums, k) * keep + frame * weight)
        store(s.fixed_sums, k, load(s.fixed_sums, k) * keep + fixed * weight)
        for j in range(0, s.count - s.fixed, WIDTH):
            store(s.pair_sums, (k, j), load(s.pair_sums, (k, j)) * keep + load(activations, s.fixed + j) * weight)


@part
def update_atoms(s: Any) -> None:
    """One multiplicative step of the adapting atoms along the gradient that keeps their norm at 1."""
    adapting = s.count - s.fixed
    for k in range(adapting):
        atom, wanted, modelled = load(s.atoms, s.fixed + k), load(s.frame_sums, k), load(s.fixed_sums, k)
        for j in range(adapting):
            modelled += load(s.atoms, s.fixed + j) * s.pair_sums[k, j]
        ratio = (wanted + atom * reduce_sum(modelled * atom)) / (modelled + atom * reduce_sum(wanted * atom))
        atom = maximum(atom * ratio, _FLOOR)
        store(s.updated, k, atom / sqrt(reduce_sum(atom * atom)))
    for k in range(adapting):
        store(s.atoms, s.fixed + k, load(s.updated, k))
        for band in range(BANDS):
            s.transposed[band, s.fixed + k] = s.updated[k, band]


@part
def separate_online(s: Any, magnitudes: Floats, target: Floats, masker: Floats) -> None:
    """Split one frame's `magnitudes` (2, bands), summed over the ears, into `target` and `masker`, and adapt."""
    frame = load(magnitudes, 0) + load(magnitudes, 1)
    s.frames += 1
    s.level += (reduce_sum(frame * frame) - s.level) * max(1 / s.frames, _LEVEL_RATE)
    norm = np.sqrt(s.level)
    store(s.frame, 0, frame * (1 / norm) + _FLOOR)
    for k in range(0, s.count, WIDTH):
        store(s.activations, k, maximum(load(s.activations, k), _RESTART))
    update_activations(s, s.activations, ONLINE_UPDATES)
    store(target, 0, _mix(s, s.activations, 0, s.fixed) * norm)
    store(masker, 0, _mix(s, s.activations, s.fixed, s.count) * norm)
    add_frame(s, s.activations, ONLINE_FORGETTING)
    update_atoms(s)


@kernel
def separate_frames_online(state: Records, magnitudes: Floats, target: Floats, masker: Floats) -> None:
    """`separate_online` for each frame of `magnitudes` (frames, 2, bands) in turn."""
    for t in range(len(magnitudes)):
        separate_online(state[0], magnitudes[t], target[t], masker[t])


@kernel
def _factorise(state: Records, frames: Floats, activations: Floats, rounds: int, fixed: Floats, free: Floats) -> None:
    s = state[0]
    for _ in range(rounds):
        for t in range(len(frames)):
            store(s.frame, 0, load(frames, t) + _FLOOR)
            update_activations(s, activations[t], 1)
            add_frame(s, activations[t], 1.0 if t else 0.0)
        update_atoms(s)
    for t in range(len(frames)):
        store(fixed, t, _mix(s, activations[t], 0, s.fixed))
        store(free, t, _mix(s, activations[t], s.fixed, s.count))


def factorise(state: Records, frames: Floats, rounds: int) -> tuple[Floats, Floats]:
    """Fit all `frames` (frames, bands) at once. Returns the fixed and the adapting atoms' parts of them."""
    norm = np.sqrt(np.square(frames, dtype=np.float64).sum() / len(frames))
    scaled = np.ascontiguousarray(frames / norm, np.float32)
    activations = np.full((len(frames), MAX_ATOMS + WIDTH), 1 / state["count"][0], np.float32)
    fixed, free = np.empty_like(scaled), np.empty_like(scaled)
    _factorise(state, scaled, activations, rounds, fixed, free)
    return fixed * np.float32(norm), free * np.float32(norm)
