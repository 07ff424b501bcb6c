"""A look-ahead limiter of true peaks, with one gain for both ears so that their level difference stays.

The gain that each peak needs is held, released, and then smoothed over the look-ahead. The sound is delayed by as much,
so the gain has come down, without a step, by the time that the peak is played.
"""

import math
from typing import Any

import numpy as np

from rtloc.dsp.resample import MAX_RATE, finite
from rtloc.grid import Floats, Records
from rtloc.jit.compile import kernel, new_state, record, subkernel

_ATTACK_SECONDS = 0.00075
_HOLD_SECONDS = 0.02
_RELEASE_PER_SECOND = 37.5  # of the gain's natural logarithm: 326 dB a second
_LOWEST_RELEASED_GAIN = 0.01  # the release starts no lower, so that a bang is not followed by a long hole
_FADE_IN_SECONDS = 0.05

# True peaks are found by interpolating between the samples, as in ITU-R BS.1770, but at eight times the rate.
_HALF_TAPS = 8
_PHASES = 8
_OFFSETS = np.arange(2 * _HALF_TAPS)[:, None] - (_HALF_TAPS - 1) - np.arange(_PHASES) / _PHASES
_INTERPOLATORS = (np.sinc(_OFFSETS) * np.i0(2.5 * np.sqrt(1 - (_OFFSETS / _HALF_TAPS) ** 2)) / np.i0(2.5)).astype("f4")
_MOST_OVERSHOOT = float(np.abs(_INTERPOLATORS).sum(axis=0).max())  # of a true peak over the largest sample near it

_RING = 256  # samples, more than the longest delay. Each is stored twice, so that any stretch lies in one piece
_LONGEST_ATTACK = round(_ATTACK_SECONDS * MAX_RATE)

STATE = record(
    sound=(2, 2 * _RING),
    envelope=np.dtype((np.float64, (2 * _RING,))),  # the gain before smoothing, as its natural logarithm
    window=np.dtype((np.float64, (_LONGEST_ATTACK,))),
    between=(_PHASES,),
    rate=np.int64,
    attack=np.int64,  # samples
    ceiling=np.float64,
    frames=np.int64,
    hold=np.int64,  # samples for which the envelope may not rise
    loud_for=np.int64,  # samples for which a true peak might be over the ceiling
    smoothing_for=np.int64,  # samples for which the envelope's past still lowers the gain
    gain=np.float64,
    lowest_gain=np.float64,
    limited_frames=np.int64,
)


def _attack_at(rate: int) -> int:
    return round(_ATTACK_SECONDS * rate)


def delay_at(rate: int) -> int:
    """The look-ahead in samples."""
    return _HALF_TAPS + _attack_at(rate) - 1


def start(rate: int, ceiling_dbfs: float) -> Records:
    """Make a fresh state."""
    attack = _attack_at(rate)
    window = np.hanning(attack + 2)[1:-1]
    window = np.pad(window / window.sum(), (0, _LONGEST_ATTACK - attack))
    ceiling = 10 ** (ceiling_dbfs / 20) * (1 - 1e-6)  # under it even after rounding to float32
    return new_state(STATE, rate=rate, attack=attack, window=window, ceiling=ceiling, gain=1.0, lowest_gain=1.0)


@subkernel
def _true_peak(s: Any, newest: int) -> float:
    """The largest magnitude from the sample that lies half the interpolators back, up to the next sample."""
    peak = 0.0
    for ear in range(2):
        for phase in range(_PHASES):
            s.between[phase] = 0.0
        for tap in range(2 * _HALF_TAPS):
            sample = s.sound[ear, np.uint64(newest + 1 - 2 * _HALF_TAPS + tap)]
            for phase in range(_PHASES):
                s.between[phase] += _INTERPOLATORS[tap, phase] * sample
        for phase in range(_PHASES):
            peak = max(peak, abs(s.between[phase]))
    return peak


@subkernel
def _next_envelope(s: Any, envelope: float, peak: float) -> float:
    """The envelope falls at once to what `peak` needs, and stays at least so low for the whole attack."""
    step = _RELEASE_PER_SECOND / s.rate
    s.hold = max(s.hold - 1, 0)
    if not s.hold:
        envelope = min(max(envelope + step, np.log(_LOWEST_RELEASED_GAIN)), 0.0)
    if peak > s.ceiling:
        needed = np.log(s.ceiling / peak)
        if needed < max(envelope, np.log(_LOWEST_RELEASED_GAIN)) + step * (s.attack + 1):
            envelope = min(envelope, needed)
            s.hold = int(_HOLD_SECONDS * s.rate)
    return envelope


@kernel
def limit(state: Records, block: Floats, fallback: Floats, out: Floats) -> None:
    """Keep `block` (frames, 2) under the ceiling. A frame that is not finite is replaced by that of `fallback`."""
    s = state[0]
    for n in range(len(block)):
        source = block if math.isfinite(block[n, 0]) and math.isfinite(block[n, 1]) else fallback
        place = s.frames % _RING
        newest = place + _RING
        s.loud_for = max(s.loud_for - 1, 0)
        for ear in range(2):
            sample = finite(source[n, ear])
            s.sound[ear, place] = s.sound[ear, newest] = sample
            if abs(sample) * _MOST_OVERSHOOT > s.ceiling:
                s.loud_for = 2 * _HALF_TAPS

        envelope = _next_envelope(s, s.envelope[newest - 1], _true_peak(s, newest) if s.loud_for else 0.0)
        s.envelope[place] = s.envelope[newest] = envelope
        s.smoothing_for = s.attack if envelope < 0 else max(s.smoothing_for - 1, 0)
        s.gain = 1.0
        if s.smoothing_for:
            smoothed = 0.0
            for k in range(s.attack):
                smoothed += s.window[k] * s.envelope[np.uint64(newest + 1 - s.attack + k)]
            s.gain = np.exp(smoothed)
            s.lowest_gain = min(s.lowest_gain, s.gain)
            s.limited_frames += 1

        s.frames += 1
        gain = s.gain * min(s.frames / (_FADE_IN_SECONDS * s.rate), 1.0)
        for ear in range(2):
            out[n, ear] = gain * s.sound[ear, newest - (_HALF_TAPS + s.attack - 1)]
