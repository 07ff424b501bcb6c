"""The E-step of separation by binaural cues and mixing vectors (Alinaghi et al. 2011, Eq. 9), 32 frames at a time."""

import numpy as np
from numpy.typing import NDArray

from rtloc.grid import Floats
from rtloc.jit.compile import aligned, kernel, subkernel
from rtloc.jit.simd import WIDTH, Vector, broadcast, exp, load, log, maximum, nearest, reduce_sum, store

# The cues of a time-frequency unit. PHASE is the interaural phase difference, and LEVEL is the ILD. The last three come
# from the unit's whitened vector (left, right) of length 1: |left|^2, and the two parts of left times conjugate right.
WEIGHT, PHASE, LEVEL, LEFT, REAL, IMAGINARY = range(6)
UNIT_CUES = 6
# For each source and bin, the E-step sums the posterior (COUNT), and the posterior times each cue. The sums have the
# layout of the cues, except that the squared level takes the place of the phase.
COUNT = WEIGHT
LEVEL_SQUARED = PHASE
# A source's log density is OFFSET + CURVATURE * (level - MEAN)^2, plus a linear function of the last three cues.
OFFSET, CURVATURE, MEAN = range(3)
# A delay's log density is OFFSET + CURVATURE * (residual - MEAN)^2.
# The residual is the phase minus SHIFT, wrapped to the range from -pi to pi.
SHIFT = 3

type Counts = NDArray[np.int64]


@subkernel
def _residual(phase: Vector, shift: float) -> Vector:
    difference = phase - shift
    return difference - (2 * np.pi) * nearest(difference * (0.5 / np.pi))


@subkernel
def _log_densities(cues: Floats, t: int, sources: Floats, delays: Floats, used: Counts, work: Floats) -> Vector:
    """Write each source's and delay's log density and residual to `work`, and return the highest density."""
    highest = broadcast(-1e30)
    phase = load(cues, (PHASE, t))
    for i in range(len(sources)):
        level = load(cues, (LEVEL, t)) - sources[i, MEAN]
        shared = level * level * sources[i, CURVATURE] + sources[i, OFFSET]
        for cue in range(LEFT, UNIT_CUES):
            shared += load(cues, (cue, t)) * sources[i, cue]
        for k in range(used[i]):
            residual = _residual(phase, delays[i, k, SHIFT])
            error = residual - delays[i, k, MEAN]
            density = shared + error * error * delays[i, k, CURVATURE] + delays[i, k, OFFSET]
            store(work, (i, k, 0), density)
            store(work, (i, k, 1), residual)
            highest = maximum(highest, density)
    return highest


@subkernel
def _add(sums: Floats, index: tuple[int, ...], value: Vector) -> None:
    store(sums, index, load(sums, index) + value)


def new_scratch(sources: int, delays: int) -> tuple[Floats, ...]:
    """Allocate the scratch arrays of `expect`."""
    shapes = (sources, delays, 2), (sources, UNIT_CUES), (sources, delays, 3)
    return tuple(aligned((*shape, WIDTH), np.float32) for shape in shapes)


@kernel
def expect(
    cues: Floats,
    sources: Floats,
    delays: Floats,
    used: Counts,
    masks: Floats,
    by_source: Floats,
    by_delay: Floats,
    scratch: tuple[Floats, ...],
) -> float:
    """Write each unit's posteriors and the sums that the M-step needs, and return the log likelihood.

    Args:
        cues: (bins, 6, frames), with frames a multiple of 32. A unit of weight 0 is ignored.
        sources: (bins, sources, 6) terms of each source's log density.
        delays: (bins, sources, delays, 4) terms of each delay's log density.
        used: (sources,) how many of its delays each source has.
        masks: (sources, bins, frames), written.
        by_source: (bins, sources, 6), written.
        by_delay: (bins, sources, delays, 3), written: sums of the posterior times 1, the residual and its square.
        scratch: from `new_scratch`.
    """
    bins, count = delays.shape[:2]
    work, source_sums, delay_sums = scratch
    likelihood = 0.0
    for f in range(bins):
        for t in range(0, cues.shape[2], WIDTH):
            highest = _log_densities(cues[f], t, sources[f], delays[f], used, work)
            total = broadcast(0.0)
            for i in range(count):
                for k in range(used[i]):
                    density = exp(maximum(load(work, (i, k)) - highest, -30.0))
                    store(work, (i, k), density)
                    total += density
            weight, level = load(cues, (f, WEIGHT, t)), load(cues, (f, LEVEL, t))
            likelihood += reduce_sum(weight * (highest + log(total)))
            scale = weight / total
            for i in range(count):
                mask = broadcast(0.0)
                for k in range(used[i]):
                    posterior = load(work, (i, k)) * scale
                    residual = load(work, (i, k, 1))
                    mask += posterior
                    _add(delay_sums, (i, k, 0), posterior)
                    _add(delay_sums, (i, k, 1), posterior * residual)
                    _add(delay_sums, (i, k, 2), posterior * residual * residual)
                store(masks, (i, f, t), mask)
                _add(source_sums, (i, COUNT), mask)
                _add(source_sums, (i, LEVEL_SQUARED), mask * level * level)
                for cue in range(LEVEL, UNIT_CUES):
                    _add(source_sums, (i, cue), mask * load(cues, (f, cue, t)))
        for i in range(count):
            for cue in range(UNIT_CUES):
                by_source[f, i, cue] = reduce_sum(load(source_sums, (i, cue)))
                store(source_sums, (i, cue), 0.0)
            for k in range(used[i]):
                for power in range(3):
                    by_delay[f, i, k, power] = reduce_sum(load(delay_sums, (i, k, power)))
                    store(delay_sums, (i, k, power), 0.0)
    return likelihood
