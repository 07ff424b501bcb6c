"""A look-ahead limiter of true peaks, with one gain for both ears so that the ILD is preserved.

The gain that each peak needs is held, released, and then smoothed over the look-ahead. The sound is delayed by the
look-ahead, so the gain has come down, without a step, by the time that the peak is played.
"""

from typing import Any

import numpy as np

from rtloc.dsp.resample import MAX_RATE, finite
from rtloc.grid import Floats, Records
from rtloc.jit.compile import kernel, new_state, record, subkernel

_ATTACK_SECONDS = 0.00075
_HOLD_SECONDS = 0.02
_RELEASE_PER_SECOND = 37.5  # of the gain's natural logarithm: 326 dB a second
_LOWEST_RELEASED_GAIN = 0.01  # the release starts no lower, so that a bang is not followed by a long silence
_FADE_IN_SECONDS = 0.05

# True peaks are found by interpolating between the samples, as in ITU-R BS.1770, but at eight times the rate.
_HALF_TAPS = 8
_PHASES = 8
_OFFSETS = np.arange(2 * _HALF_TAPS)[:, None] - (_HALF_TAPS - 1) - np.arange(_PHASES) / _PHASES
_INTERPOLATORS = (np.sinc(_OFFSETS) * np.i0(2.5 * np.sqrt(1 - (_OFFSETS / _HALF_TAPS) ** 2)) / np.i0(2.5)).astype("f4")
# The largest possible ratio of a true peak to the largest sample near it.
_MAX_OVERSHOOT = float(np.abs(_INTERPOLATORS).sum(axis=0).max())

# The ring buffers are longer than the longest delay. They store each sample twice, so that any stretch is contiguous.
_RING_LENGTH = 256  # samples
_LONGEST_ATTACK = round(_ATTACK_SECONDS * MAX_RATE)

STATE = record(
    sound=(2, 2 * _RING_LENGTH),
    envelope=np.dtype((np.float64, (2 * _RING_LENGTH,))),  # the gain before smoothing, as its natural logarithm
    window=np.dtype((np.float64, (_LONGEST_ATTACK,))),
    interpolated=(_PHASES,),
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
    """Return the largest interpolated magnitude between the two samples at the centre of the interpolation filters."""
    peak = 0.0
    for ear in range(2):
        for phase in range(_PHASES):
            s.interpolated[phase] = 0.0
        for tap in range(2 * _HALF_TAPS):
            sample = s.sound[ear, np.uint64(newest + 1 - 2 * _HALF_TAPS + tap)]
            for phase in range(_PHASES):
                s.interpolated[phase] += _INTERPOLATORS[tap, phase] * sample
        for phase in range(_PHASES):
            peak = max(peak, abs(s.interpolated[phase]))
    return peak


@subkernel
def _next_envelope(s: Any, envelope: float, peak: float) -> float:
    """The envelope falls at once to the gain that `peak` needs, and does not rise above it during the attack."""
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
def limit(state: Records, block: Floats, out: Floats) -> None:
    """Keep `block` (frames, 2) under the ceiling. Samples that are not finite count as zeros."""
    s = state[0]
    for n in range(len(block)):
        place = s.frames % _RING_LENGTH
        newest = place + _RING_LENGTH
        s.loud_for = max(s.loud_for - 1, 0)
        for ear in range(2):
            sample = finite(block[n, ear])
            s.sound[ear, place] = s.sound[ear, newest] = sample
            if abs(sample) * _MAX_OVERSHOOT > s.ceiling:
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
