"""Which microphones of an array are dead or inverted.

Below a frequency at which the array is a seventh of a wavelength across, all working microphones are nearly in phase,
wherever the sound comes from. So the real part of their coherence is near 1. It is near -1 for an inverted microphone.
For one that is silent or only hisses, the coherence's magnitude is near 0. Any other phase is no fault, since the
microphones' high-pass filters may differ. A verdict changes only while some pair is coherent, so it holds through
pauses.
"""

from typing import Any

import numpy as np

from rtloc.dsp.checks.channels import COPY
from rtloc.dsp.checks.conditions import INVERTED, OK, SILENT
from rtloc.dsp.stft import TINY
from rtloc.grid import FFT_SIZE, HOP, MAX_MICROPHONES, RATE, SPEED_OF_SOUND, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, broadcast, load, reduce_sum, sqrt, store

_LOWEST_HZ = 90.0
_SHORTEST_WAVELENGTH = 7.0  # in distances between the two farthest microphones that are compared
# Behind a high-pass filter, a low bin holds only what the window leaks from higher frequencies, and its phase means
# nothing. So a bin counts for less when its power is under this multiple of the hop's energy.
_WEAK_BIN = 0.4
_ALPHA = 0.025  # per hop, for the running coherence
_WARM_UP_HOPS = 20
_DEAD_POWER = 1e-5  # of the loudest microphone's, in one hop
_CLEAR_COHERENCE = 0.5  # some pair must reach this for any verdict on coherence
# The next three are a microphone's coherence with the others, as a share of that pair's coherence.
_DEAD_SHARE = 0.35  # a magnitude under this means a dead microphone
_INVERTED_SHARE = -0.5  # a real part under this means an inverted one
_RECOVERED_SHARE = 0.6  # a microphone that was left out is judged again once its real part is this far from zero
_JUDGING_HOPS = 4  # between two judgements
_AGREEING_JUDGEMENTS = 3

_EACH = (MAX_MICROPHONES,)
STATE = record(
    bin_weights=(WIDTH,),
    phasors=(MAX_MICROPHONES, 2, WIDTH),  # each microphone's lowest bins at unit magnitude, real and imaginary
    coherence=(MAX_MICROPHONES, MAX_MICROPHONES),  # its real part
    quadrature=(MAX_MICROPHONES, MAX_MICROPHONES),  # its imaginary part, up to a sign: only the magnitude is used
    near=np.dtype((np.uint8, (MAX_MICROPHONES, MAX_MICROPHONES))),  # the pairs that are near enough to compare
    power=_EACH,  # in the latest hop
    verdicts=np.dtype((np.uint8, _EACH)),  # OK, SILENT or INVERTED
    found=np.dtype((np.uint8, _EACH)),  # the same from the latest judgement
    last_found=np.dtype((np.uint8, _EACH)),
    agreeing=np.int64,
    hops=np.int64,
    count=np.int64,
)


def setup(distances: Floats, widest: float) -> dict[str, Any]:
    """Return the state's first values, for microphones at `distances` (n, n). Pairs up to `widest` are compared."""
    near = (distances > 0) & (distances <= widest)
    frequencies = np.arange(1, WIDTH + 1) * RATE / FFT_SIZE
    used = (frequencies > _LOWEST_HZ) & (frequencies < SPEED_OF_SOUND / (_SHORTEST_WAVELENGTH * distances[near].max()))
    return {
        "bin_weights": used / used.sum(),
        "near": np.pad(near, (0, MAX_MICROPHONES - len(near))),
        "count": len(near),
    }


@subkernel
def _product(first: Floats, second: Floats) -> float:
    total = broadcast(0.0)
    for n in range(0, HOP, WIDTH):
        total += load(first, n) * load(second, n)
    return reduce_sum(total) * 1.0


@subkernel
def is_copy(first: Floats, second: Floats) -> bool:
    """Whether two channels' hops are the same but for a gain."""
    return _product(first, second) ** 2 >= (1 - COPY) * _product(first, first) * _product(second, second)


@subkernel
def observe(s: Any, microphone: int, audio: Floats, spectrum: Floats) -> None:
    """Take one microphone's hop (160,) and its spectrum (real or imaginary, bins)."""
    real, imaginary = load(spectrum, (0, 0)), load(spectrum, (1, 0))
    s.power[microphone] = _product(audio, audio)
    scale = 1.0 / sqrt(real * real + imaginary * imaginary + (_WEAK_BIN * s.power[microphone] + TINY))
    store(s.phasors, (microphone, 0), real * scale)
    store(s.phasors, (microphone, 1), imaginary * scale)


@subkernel
def _agreement(s: Any, microphone: int) -> tuple[float, float, float]:
    """Return a microphone's mean coherence with the working ones near it, as real part and as magnitude.

    The third value is the best real part among the others.
    """
    total = magnitude = partners = best = 0.0
    for other in range(s.count):
        if other != microphone and s.found[other] == OK:
            if s.near[microphone, other]:
                total += s.coherence[microphone, other]
                magnitude += np.hypot(s.coherence[microphone, other], s.quadrature[microphone, other])
                partners += 1
            for third in range(other):
                if third != microphone and s.found[third] == OK and s.near[other, third]:
                    best = max(best, s.coherence[other, third])
    return (total / partners, magnitude / partners, best) if partners else (best, best, best)


@subkernel
def _judge(s: Any) -> None:
    """Write `s.found`. Of the incoherent microphones, only the worst is left out at a time: it lowers the others."""
    loudest = 0.0
    for microphone in range(s.count):
        loudest = max(loudest, s.power[microphone])
    for microphone in range(s.count):
        s.found[microphone] = SILENT if s.power[microphone] < _DEAD_POWER * loudest else s.verdicts[microphone]
    worst = -1
    worst_share = _DEAD_SHARE
    for microphone in range(s.count if s.hops >= _WARM_UP_HOPS else 0):
        own, magnitude, best = _agreement(s, microphone)
        if best < _CLEAR_COHERENCE or s.power[microphone] < _DEAD_POWER * loudest:
            continue
        is_faulty = magnitude < _DEAD_SHARE * best or own < _INVERTED_SHARE * best
        if s.found[microphone] == OK and is_faulty and own < worst_share * best:
            worst = microphone
            worst_share = own / best
        elif s.found[microphone] != OK and abs(own) > _RECOVERED_SHARE * best:
            s.found[microphone] = OK if own > 0 else INVERTED
    if worst >= 0:
        s.found[worst] = INVERTED if worst_share < _INVERTED_SHARE else SILENT


@subkernel
def _smooth(means: Floats, first: int, second: int, latest: float, alpha: float) -> None:
    means[first, second] += (latest + 1e-12 - means[first, second]) * alpha  # subnormal numbers are slow
    means[second, first] = means[first, second]


@subkernel
def update(s: Any) -> bool:
    """Add the hop that `observe` has taken from all microphones. Returns whether `s.verdicts` has changed."""
    s.hops += 1
    alpha = max(_ALPHA, 1 / s.hops)
    for first in range(s.count):
        real, imaginary = load(s.phasors, (first, 0)), load(s.phasors, (first, 1))
        for second in range(first):
            other_real, other_imaginary = load(s.phasors, (second, 0)), load(s.phasors, (second, 1))
            in_phase = real * other_real + imaginary * other_imaginary
            crossed = imaginary * other_real - real * other_imaginary
            _smooth(s.coherence, first, second, reduce_sum(in_phase * load(s.bin_weights, 0)), alpha)
            _smooth(s.quadrature, first, second, reduce_sum(crossed * load(s.bin_weights, 0)), alpha)
    if s.hops % _JUDGING_HOPS:
        return False
    _judge(s)
    s.agreeing += 1
    differs = False
    for microphone in range(s.count):
        s.agreeing = s.agreeing if s.found[microphone] == s.last_found[microphone] else 1
        s.last_found[microphone] = s.found[microphone]
        differs |= s.found[microphone] != s.verdicts[microphone]
    if not differs or s.agreeing < _AGREEING_JUDGEMENTS:
        return False
    for microphone in range(s.count):
        s.verdicts[microphone] = s.found[microphone]
    return True
