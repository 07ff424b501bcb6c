"""Whether the microphones are as far apart as the model's, judged by the coherence of the reverberation.

In a diffuse field, two microphones d apart have the coherence sinc(2 f d / c) (Cook et al. 1955). The d that fits
decaying bins best is their apparent spacing. A head looks 27 to 36 cm wide, since sound must travel round it.

Decaying bins still hold some direct sound, and without a room they hold nothing else, so the fit alone can mislead.
The fit counts only if there is a room, and if the coherence also differs from the model's in the most informative band.
`bench.conditions` measures the thresholds.
"""

from typing import Any, NamedTuple

import numpy as np

from rtloc.dsp.checks.noise_floor import CHECKED_BINS, FREQUENCIES, accumulate, exceeds
from rtloc.dsp.covariance import outer_product_at
from rtloc.grid import SPEED_OF_SOUND, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, broadcast, ema_update, load, maximum, reduce_sum, sqrt, store

_SMOOTHING_PER_HOP = 0.5
_PEAK_DECAY_PER_HOP = 0.95
_UNDER_PEAK = 0.5  # a bin is decaying when its power is below this share of its recent peak
_ABOVE_FLOOR = 2.0
_MEMORY_HOPS = 150.0
_LOWEST_HZ = 150.0
_HIGH_HZ = 1500.0  # from here up, reverberation is incoherent between any supported microphones
_SPACINGS = np.geomspace(0.015, 0.45, 64)
_DIFFUSE = np.sinc(2 * FREQUENCIES * _SPACINGS[:, None] / SPEED_OF_SOUND).astype(np.float32)
_BIN_WEIGHTS = ((FREQUENCIES >= _LOWEST_HZ) * _LOWEST_HZ / FREQUENCIES).astype(np.float32)  # each octave counts alike
# The factors by which the apparent spacing must be off. A solid body makes a pair look up to 45% wider.
_CLOSER = 1.3
_WIDER = 1.6
_GAIN_STEP = 0.7  # 3 dB, as the natural logarithm of a power ratio
_FEWEST_HIGH_HOPS = 3  # in each bin's sums, before a band is trusted
_FEWEST_MIDDLE_HOPS = 12
_WIDEST = 0.3  # metres; no supported microphones are wider
# Each judgement that finds a mismatch adds 1 to a score, and each other one takes a little off.
_MISMATCH_SCORE = 5.0
_HIGHEST_SCORE = 17.0
_SCORE_DECAY = 0.3

STATE = record(
    level=(CHECKED_BINS,),
    peak=(CHECKED_BINS,),
    hop_weight=(CHECKED_BINS,),
    weight=(CHECKED_BINS,),  # how many hops each bin's sums hold
    sums=(4, CHECKED_BINS),  # left power, right power, and the real and imaginary part of the cross-spectrum
    imbalance=(3, CHECKED_BINS),  # sums of (left - right) / (left + right) of the power, of its square, and of 1
    coherence=(2, CHECKED_BINS),  # real part and magnitude
    expected=np.float64,  # the apparent spacing of the model's microphones in metres, or NaN for no check
    apparent=np.float64,
    gain_difference=np.float64,  # of the microphones: the ILD below 400 Hz, where a head casts little shadow
    score=np.float64,
    mismatch=np.bool_,
)


@subkernel
def observe(s: Any, floor: Any, spectrum: Floats, power: Floats) -> None:
    """Add one hop's decaying bins to the sums, each divided by its level so that loud ones do not dominate."""
    decaying = broadcast(0.0)
    for k in range(0, CHECKED_BINS, WIDTH):
        level = ema_update(s.level, k, load(power, (0, k)) + load(power, (1, k)), _SMOOTHING_PER_HOP)
        peak = maximum(load(s.peak, k) * _PEAK_DECAY_PER_HOP, level)
        noise = _ABOVE_FLOOR * (load(floor.floor, (0, k)) + load(floor.floor, (1, k))) + floor.leakage
        weight = exceeds(_UNDER_PEAK * peak, level) * exceeds(level, noise)
        store(s.peak, k, peak)
        store(s.hop_weight, k, weight)
        decaying += weight
    right_gain = np.exp(s.gain_difference)
    retention = 1 - reduce_sum(decaying) / CHECKED_BINS / _MEMORY_HOPS
    for k in range(0, CHECKED_BINS, WIDTH):
        scale = load(s.hop_weight, k) / load(s.level, k)
        _, _, real, imaginary = outer_product_at(spectrum, k)
        accumulate(s.sums, (0, k), load(power, (0, k)) * scale, retention)
        accumulate(s.sums, (1, k), load(power, (1, k)) * scale, retention)
        accumulate(s.sums, (2, k), real * scale, retention)
        accumulate(s.sums, (3, k), imaginary * scale, retention)
        accumulate(s.weight, k, load(s.hop_weight, k), retention)
        left, right = load(power, (0, k)), load(power, (1, k)) * right_gain
        imbalance = (left - right) / (left + right)
        accumulate(s.imbalance, (0, k), imbalance * load(s.hop_weight, k), retention)
        accumulate(s.imbalance, (1, k), imbalance * imbalance * load(s.hop_weight, k), retention)
        accumulate(s.imbalance, (2, k), load(s.hop_weight, k), retention)


@subkernel
def _best_spacing(s: Any) -> float:
    """Write the coherence, and return the spacing whose diffuse coherence is nearest to its real part."""
    for k in range(0, CHECKED_BINS, WIDTH):
        scale = 1.0 / sqrt(load(s.sums, (0, k)) * load(s.sums, (1, k)) + 1e-12)
        real, imaginary = load(s.sums, (2, k)) * scale, load(s.sums, (3, k)) * scale
        store(s.coherence, (0, k), real)
        store(s.coherence, (1, k), sqrt(real * real + imaginary * imaginary + 1e-12))
    best = 0
    least_error = np.inf
    for candidate in range(len(_SPACINGS)):
        error = broadcast(0.0)
        for k in range(0, CHECKED_BINS, WIDTH):
            difference = load(s.coherence, (0, k)) - load(_DIFFUSE, (candidate, k))
            error += difference * difference * load(s.weight, k) * load(_BIN_WEIGHTS, k)
        if reduce_sum(error) < least_error:
            best = candidate
            least_error = reduce_sum(error)
    return _SPACINGS[best]


class _Band(NamedTuple):
    """The means over some bins. A loss is 1 minus the coherence."""

    real_loss: float
    magnitude_loss: float
    ild: float  # as the natural logarithm of the power ratio
    imbalance_variance: float
    hops: float  # in each bin's sums


@subkernel
def _band(s: Any, lowest_hz: float, highest_hz: float) -> _Band:
    real = magnitude = variance = 0.0
    left = right = weight = variance_weight = count = 1e-9
    for k in range(CHECKED_BINS):
        if max(lowest_hz, _LOWEST_HZ) <= FREQUENCIES[k] <= highest_hz:
            real += s.weight[k] * s.coherence[0, k]
            magnitude += s.weight[k] * s.coherence[1, k]
            variance += s.imbalance[1, k] - s.imbalance[0, k] ** 2 / (s.imbalance[2, k] + 1e-9)
            variance_weight += s.imbalance[2, k]
            left += s.sums[0, k]
            right += s.sums[1, k]
            weight += s.weight[k]
            count += 1
    variance /= variance_weight
    return _Band(1 - real / weight, 1 - magnitude / weight, np.log(left / right), variance, weight / count)


@subkernel
def _is_in_a_room(high: _Band) -> bool:
    """Reverberation makes the louder channel change from hop to hop.

    Two sources without a room also lower the coherence. But they mostly take turns in a bin, and so vary its balance
    far less.
    """
    return high.imbalance_variance > max(0.155, 0.3 * high.magnitude_loss)


@subkernel
def _seems_closer(middle: _Band, upper: _Band, high: _Band) -> bool:
    """Whether the middle band keeps the coherence that the model's microphones would lose, while higher bands lose it.

    With much direct sound left, a head may look the same. But it would cast a shadow, which makes the ILD grow with
    frequency. Each of the four cases below is enough. Their thresholds were chosen together, on validation scenes.
    """
    if not _is_in_a_room(high) or high.hops < _FEWEST_HIGH_HOPS or middle.hops < _FEWEST_MIDDLE_HOPS:
        return False
    shadow = abs(high.ild - middle.ild)
    magnitude_ratio = middle.magnitude_loss / high.magnitude_loss
    real_ratio = middle.real_loss / high.real_loss

    mostly_reverberant = high.magnitude_loss > 0.55 and high.imbalance_variance > 0.23
    magnitude_stays = magnitude_ratio < 0.42 and real_ratio < 0.7 and (mostly_reverberant or shadow < 0.14)
    phase_stays = magnitude_ratio < 0.6 and real_ratio < 0.4 and middle.imbalance_variance > 0.13 and shadow < 0.28
    dry_talker_aside = high.imbalance_variance > 0.8 * high.magnitude_loss and high.real_loss > 0.9
    phase_stays_when_dry = dry_talker_aside and magnitude_ratio < 0.75 and real_ratio < 0.35 and shadow < 0.16
    # Microphones about half as far apart as the model's lose their coherence in the band just above the middle one.
    upper_is_diffuse = upper.imbalance_variance > 0.25 and abs(upper.ild - middle.ild) < 0.1
    falls_an_octave_higher = upper_is_diffuse and middle.real_loss < 0.5 * upper.real_loss
    return magnitude_stays or phase_stays or phase_stays_when_dry or falls_an_octave_higher


@subkernel
def judge(s: Any) -> None:
    """Update `s.apparent` and `s.mismatch`. A true mismatch shows in most judgements, and a false one only in a few."""
    s.apparent = _best_spacing(s)
    gain_difference = _band(s, _LOWEST_HZ, 400.0).ild
    if abs(gain_difference - s.gain_difference) > _GAIN_STEP:
        s.imbalance[:] = 0.0  # the sums were made with another gain, and the step would look like a room's variance
    s.gain_difference = gain_difference
    full_wave_hz = SPEED_OF_SOUND / s.expected  # its wavelength is the spacing of the model's microphones
    low = _band(s, 0.06 * full_wave_hz, 0.16 * full_wave_hz)  # here they are coherent in any sound field
    middle = _band(s, 0.24 * full_wave_hz, 0.6 * full_wave_hz)
    upper = _band(s, 0.6 * full_wave_hz, min(full_wave_hz, _HIGH_HZ))  # empty for a model of close microphones
    high = _band(s, _HIGH_HZ, 4000.0)

    closer = s.apparent < s.expected / _CLOSER and _seems_closer(middle, upper, high)
    wider = s.expected * _WIDER < min(s.apparent, _WIDEST) and low.real_loss > 0.52 and low.hops > 8
    s.score = min(max(s.score + (1.0 if closer or wider else -_SCORE_DECAY), 0.0), _HIGHEST_SCORE)
    s.mismatch = s.score >= _MISMATCH_SCORE or (s.mismatch and s.score > 0)
