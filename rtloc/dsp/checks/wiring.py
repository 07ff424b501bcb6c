"""Whether two channels hear the same sound at the same time, and with the same polarity.

The evidence is the cross-spectrum under the phase transform, summed over the last second or two of sound. From it come
the coherence below 280 Hz, which is positive for any two microphones up to 30 cm apart, and the generalized
cross-correlation (GCC-PHAT, Knapp and Carter 1976), whose peak lies within a millisecond for such microphones.
A condition starts and ends only on evidence, so it holds through pauses. `bench.conditions` measures the thresholds.
"""

from typing import Any

import numpy as np

from rtloc.dsp.checks.conditions import BOTH, INVERTED, OK, UNRELATED
from rtloc.dsp.checks.noise_floor import CHECKED_BINS, accumulate, exceeds
from rtloc.dsp.covariance import outer_product_at
from rtloc.grid import FFT_SIZE, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.fft import fft
from rtloc.jit.simd import WIDTH, broadcast, load, maximum, minimum, reduce_sum, sqrt, store

_ABOVE_FLOOR = 8.0  # a bin counts when its power exceeds the noise floor by this factor
_WIND_SHARE = 0.06  # in wind, the lowest bin holds more than this share of the power
_MEMORY_HOPS = 80.0  # of sound that fills at least a third of the bins
_FIRST_BIN = 2  # 94 Hz
_LOW_END = 9  # the index of the first bin over 280 Hz
_MIDDLE_END = 32  # the index of the first bin over 1 kHz
_POSSIBLE_LAG = 15  # samples: supported microphones have an ITD of up to 0.94 ms
_IMPOSSIBLE_LAG = 20  # samples: from 1.25 ms on, a lag cannot be an ITD
_JUDGEMENTS_TO_START = 3
_JUDGEMENTS_TO_END = 5

STATE = record(
    cross=(2, CHECKED_BINS),  # real and imaginary
    weight=(CHECKED_BINS,),  # how many hops each bin's sum holds
    hop_weight=(CHECKED_BINS,),
    fft_work=np.dtype((np.complex64, (2, FFT_SIZE))),
    signal=np.dtype((np.float64, (2,))),  # how much each channel has stood above its own floor
    condition=np.int64,
    last_found=np.int64,
    agreeing=np.int64,
)


@subkernel
def observe(s: Any, floor: Any, spectrum: Floats, power: Floats) -> None:
    """Add one hop to the sums. Old evidence is forgotten only as fast as new evidence comes."""
    if _is_wind(floor):
        return
    left_signal = right_signal = either_signal = broadcast(0.0)
    for k in range(0, CHECKED_BINS, WIDTH):
        left, right = _above_floor(floor, power, 0, k), _above_floor(floor, power, 1, k)
        store(s.hop_weight, k, maximum(left, right))
        left_signal, right_signal = left_signal + left, right_signal + right
        either_signal += maximum(left, right)
    retention = 1 - min(3 * reduce_sum(either_signal) / CHECKED_BINS, 1.0) / _MEMORY_HOPS
    s.signal[0] = retention * s.signal[0] + reduce_sum(left_signal) + 1e-20
    s.signal[1] = retention * s.signal[1] + reduce_sum(right_signal) + 1e-20
    for k in range(0, CHECKED_BINS, WIDTH):
        _, _, real, imaginary = outer_product_at(spectrum, k)
        scale = load(s.hop_weight, k) / (sqrt(load(power, (0, k))) * sqrt(load(power, (1, k))))
        accumulate(s.cross, (0, k), real * scale, retention)
        accumulate(s.cross, (1, k), imaginary * scale, retention)
        accumulate(s.weight, k, load(s.hop_weight, k), retention)


@subkernel
def _is_wind(floor: Any) -> bool:
    """Wind is unrelated between the channels of any device. Unlike a voice, a gust is strong at 31 Hz."""
    lowest = floor.smoothed[0, 0] + floor.smoothed[1, 0]
    whole = broadcast(0.0)
    for k in range(0, CHECKED_BINS, WIDTH):
        whole += load(floor.smoothed, (0, k)) + load(floor.smoothed, (1, k))
    return lowest > _ABOVE_FLOOR * (floor.floor[0, 0] + floor.floor[1, 0]) and lowest > _WIND_SHARE * reduce_sum(whole)


@subkernel
def _above_floor(floor: Any, power: Floats, ear: int, k: int) -> Floats:
    # A single hop of noise can be far above the floor, so the smoothed power must agree.
    level = minimum(load(power, (ear, k)), 2.0 * load(floor.smoothed, (ear, k)))
    return exceeds(level, _ABOVE_FLOOR * load(floor.floor, (ear, k)) + floor.leakage)


@subkernel
def _correlation_peaks(s: Any, end: int) -> tuple[float, float, float, float]:
    """GCC-PHAT of the bins up to `end`, scaled to at most 1.

    Returns its highest peak and its deepest trough at possible lags, its largest magnitude at impossible lags, and
    the mean number of hops in each bin's sum.
    """
    weight = 1e-3
    for k in range(_FIRST_BIN, CHECKED_BINS):
        s.fft_work[0, k + 1] = complex(s.cross[0, k], s.cross[1, k]) if k < end else 0j
        weight += s.weight[k] if k < end else 0.0
    fft(s.fft_work[0], s.fft_work[1], 1 / weight)
    peak = trough = far_peak = 0.0
    for index in range(FFT_SIZE):
        value = s.fft_work[1, index].real
        lag = min(index, FFT_SIZE - index)
        if lag <= _POSSIBLE_LAG:
            peak = max(peak, value)
            trough = max(trough, -value)
        elif lag >= _IMPOSSIBLE_LAG:
            far_peak = max(far_peak, abs(value))
    return peak, trough, far_peak, weight / (end - _FIRST_BIN)


@subkernel
def dead_channel(s: Any) -> int:
    """Return the channel that stays at its noise floor while the other has sound, or BOTH if there is none."""
    weaker = int(s.signal[1] < s.signal[0])
    return weaker if s.signal[weaker] < 0.04 * s.signal[1 - weaker] else BOTH


@subkernel
def _judgement(s: Any) -> int:
    """Return the condition that the sums show. Margins shrink as evidence grows, so clear faults show soonest."""
    low_sum, low_weight = 0.0, 1e-3
    for k in range(_FIRST_BIN, _LOW_END):
        low_sum += s.cross[0, k]
        low_weight += s.weight[k]
    low_coherence = low_sum / low_weight
    low_hops = low_weight / (_LOW_END - _FIRST_BIN)
    middle_peak, middle_trough, _, middle_hops = _correlation_peaks(s, _MIDDLE_END)
    peak, trough, far_peak, hops = _correlation_peaks(s, CHECKED_BINS)
    near_peak = max(peak, trough)
    polarity = middle_peak - middle_trough  # above 1 kHz, a head's delay varies too much to tell a peak from a trough
    uncertainty = 1 / np.sqrt(middle_hops)

    delayed = far_peak > 1.5 * near_peak + 0.16 / np.sqrt(hops) and middle_hops > 1
    dead = dead_channel(s) != BOTH
    if s.condition == OK:
        one_is_dead = dead and min(low_hops, hops) > 3 and near_peak < 0.11
        incoherent = low_hops > 5 and hops > 5 and near_peak < 0.08 and max(middle_peak, middle_trough) < 0.27
        if polarity < -0.11 - 0.32 * uncertainty and low_coherence < -0.12 and trough > far_peak:
            return INVERTED
        return UNRELATED if delayed or ((one_is_dead or incoherent) and low_coherence < 0.43) else OK
    if delayed or dead:
        return UNRELATED
    if abs(polarity) > 0.28 + 0.1 * uncertainty:
        if polarity > 0 and low_coherence > 0.13 and far_peak < (0.7 + 0.4 * (low_coherence > 0.7)) * peak:
            return OK
        if polarity < 0 and low_coherence < -0.13 and far_peak < 0.7 * trough:
            return INVERTED
    return s.condition


@subkernel
def judge(s: Any) -> None:
    """Update `s.condition`, once several judgements in a row agree."""
    found = _judgement(s)
    s.agreeing = s.agreeing + 1 if found == s.last_found else 1
    s.last_found = found
    if s.agreeing >= (_JUDGEMENTS_TO_START if s.condition == OK else _JUDGEMENTS_TO_END):
        s.condition = found
