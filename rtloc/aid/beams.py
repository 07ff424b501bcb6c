"""The two beams, as the side chain steers them and as the audio path uses them."""

from typing import Any

import numpy as np

from rtloc.dsp.beamformer import first_beam
from rtloc.dsp.gammatone import CENTRES
from rtloc.dsp.stft import TINY
from rtloc.grid import BANDS, BINS, RATE, Floats
from rtloc.jit.compile import aligned_record, inlined, subkernel
from rtloc.jit.simd import WIDTH, Vector, broadcast, load, log, maximum, minimum, store

POINTS = BINS // 2  # beams are steered at every other bin: the short filters cannot resolve more
FREQUENCIES = np.arange(1, POINTS + 1) * RATE / 2 / POINTS
BANDS_TO_POINTS = np.array([np.interp(FREQUENCIES, CENTRES, row) for row in np.eye(BANDS)], np.float32)
"""(bands, points) the weights that interpolate values of the bands at the points."""

BEAM_GAIN, RESIDUAL_GAIN, MASK, OWN_VOICE = range(4)
"""The outputs of the aid's network: two gains, and the shares of the power that are the target's and the wearer's."""
LEAST_GAIN = 0.1  # so that a talker who is taken for noise is turned down, and not cancelled
CONTEXT = 16  # values for each band, by which the aid's network steers the fast gains


def layout(microphones: int) -> np.dtype[Any]:
    """Lay out all that describes the beams in one hop."""
    return aligned_record(
        projection=(2, microphones, 2, POINTS),  # from each microphone to the first beam at each ear
        interference=(2, BANDS),  # each beam's mean power while there is no target
        outputs=(4, BANDS),
        context=(CONTEXT, BANDS),
        ears=np.dtype((np.int64, (2,))),  # the microphones whose sound the left and the right ear get
    )


@inlined
def interpolate(values: Floats, weights: Floats, first: int) -> Vector:
    """Interpolate `values` at 32 frequencies from `first` on, by `weights` (values, frequencies)."""
    total = broadcast(0.0)
    for k in range(len(values)):
        total += load(weights, (k, first)) * values[k]
    return total


@inlined
def beam_powers(beams: Any, spectrum: Floats, out: Floats, start: int) -> None:
    """Write both beams' power at each point of a `spectrum`, summed over the ears, to `out` (2, n) from `start` on."""
    for f in range(0, POINTS, WIDTH):
        first = second = broadcast(TINY)
        for ear in range(2):
            real, imaginary = first_beam(beams.projection[ear], f, spectrum)
            first += real * real + imaginary * imaginary
            real -= load(spectrum, (beams.ears[ear], 0, f))
            imaginary -= load(spectrum, (beams.ears[ear], 1, f))
            second += real * real + imaginary * imaginary
        store(out, (0, start + f), first)
        store(out, (1, start + f), second)


@subkernel
def log_ratio(above: Vector, below: Vector) -> Vector:
    """Turn a ratio of powers into a feature."""
    return 0.4 * log(minimum(maximum(above / below, 1e-3), 1e4))
