"""Whether the sound that stands out has a pitch, and whether that pitch moves as a voice's does."""

from typing import Any

import numpy as np

from rtloc.dsp.gammatone import power_response
from rtloc.dsp.stft import bin_power, transform
from rtloc.grid import BINS, FFT_SIZE, FRAME, HOP, RATE, Floats
from rtloc.jit.compile import part, record
from rtloc.jit.simd import WIDTH, Vector, broadcast, ema_update, load, log, maximum, minimum, reduce_sum, store

# A 20 ms frame cannot resolve a low voice's harmonics. These come from 40 ms at half the rate, up to 2 kHz.
_FINE_BINS = 128
_FREQUENCIES = np.arange(1, _FINE_BINS + 1) * RATE / 2 / FFT_SIZE
_PITCHES = np.geomspace(75, 420, 2 * WIDTH)
_SHOWN_BINS, _FIRST_SHOWN = 64, 4  # the tracker sees 78 to 1060 Hz bin by bin
OUTPUTS = _SHOWN_BINS + 5

_HARMONIC = _FREQUENCIES[:, None] / _PITCHES
_RIPPLES = (np.cos(2 * np.pi * _HARMONIC) * (_HARMONIC > 0.25)).astype(np.float32)
_TAPER = np.exp(-_HARMONIC / 12) * (_HARMONIC > 0.25)
_COMBS = (_RIPPLES - (_RIPPLES * _TAPER).sum(axis=0) / _TAPER.sum(axis=0)) * _TAPER
_COMBS = (_COMBS / np.linalg.norm(_COMBS, axis=0)).astype(np.float32)
_TO_BANDS = power_response(_FREQUENCIES) / np.maximum(power_response(_FREQUENCIES).sum(axis=0), 1)

STATE = record(
    frame=(2, FRAME),
    fft_work=np.dtype((np.complex64, (2, FFT_SIZE))),
    spectrum=(2, 2, BINS),
    mean=(_FINE_BINS,),
    contrast=(_FINE_BINS,),
    excess=(_FINE_BINS,),
    scores=(2 * WIDTH,),
    lately=(2, 2 * WIDTH),  # the scores, averaged over a short and a longer time
)


@part
def _likeness(s: Any, span: int, rate: float) -> float:
    """The cosine between the pitch scores and their recent mean, which then takes them in."""
    both = now = before = broadcast(1e-3)
    for k in range(0, 2 * WIDTH, WIDTH):
        scores, lately = load(s.scores, k), load(s.lately, (span, k))
        both, now, before = both + scores * lately, now + scores * scores, before + lately * lately
        ema_update(s.lately, (span, k), scores + 1e-6, rate)
    return reduce_sum(both) / np.sqrt(reduce_sum(now) * reduce_sum(before))


@part
def describe(s: Any, audio: Floats, rate: float, out: Floats) -> Vector:
    """Take a hop of `audio` (2, 160), write 69 values to `out`, and return how harmonic each band is.

    The values: 64 log bins less their running means, which move at `rate`; the best pitch's score and place; how like
    the last hops' the scores are, and how like the last 0.15 s; and the bins' mean excess.
    """
    for ear in range(2):
        for n in range(FRAME - HOP // 2):
            s.frame[ear, n] = s.frame[ear, n + HOP // 2]
        for n in range(HOP // 2):
            s.frame[ear, FRAME - HOP // 2 + n] = audio[ear, 2 * n] + audio[ear, 2 * n + 1]
    transform(s.frame, s.fft_work, s.spectrum)
    excess = broadcast(0.0)
    for k in range(0, _FINE_BINS, WIDTH):
        level = log(bin_power(s.spectrum, 0, k) + bin_power(s.spectrum, 1, k))
        contrast = minimum(maximum(level - ema_update(s.mean, k, level, rate), -8.0), 12.0)
        store(s.contrast, k, contrast * 0.4)
        store(s.excess, k, maximum(contrast + 0.5, 0.0))
        excess += load(s.excess, k)
    for k in range(0, _SHOWN_BINS, WIDTH):
        store(out, k, load(s.contrast, _FIRST_SHOWN + k))

    low = high = broadcast(0.0)
    for k in range(_FINE_BINS):
        low += load(_COMBS, (k, 0)) * s.excess[k]
        high += load(_COMBS, (k, WIDTH)) * s.excess[k]
    store(s.scores, 0, low)
    store(s.scores, WIDTH, high)
    best = 0
    for pitch in range(2 * WIDTH):
        best = pitch if s.scores[pitch] > s.scores[best] else best
    out[_SHOWN_BINS] = 0.5 * s.scores[best] - 1
    out[_SHOWN_BINS + 1] = (best - WIDTH) / 16
    out[_SHOWN_BINS + 2] = 3 * _likeness(s, 0, 0.4) - 1.5
    out[_SHOWN_BINS + 3] = 3 * _likeness(s, 1, 0.07) - 1
    out[_SHOWN_BINS + 4] = reduce_sum(excess) / _FINE_BINS - 1

    harmonic = broadcast(0.0)
    for k in range(_FINE_BINS):
        harmonic += load(_TO_BANDS, k) * (s.excess[k] * _RIPPLES[k, best])
    return harmonic
