"""Pitch and harmonicity of the sound that stands out, from a bank of harmonic comb filters on the log spectrum."""

from typing import Any

import numpy as np

from rtloc.dsp.gammatone import power_response
from rtloc.dsp.stft import bin_power, transform
from rtloc.grid import BINS, FFT_SIZE, HOP, RATE, WINDOW_LENGTH, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import WIDTH, Vector, broadcast, ema_update, load, log, maximum, minimum, reduce_sum, store
from rtloc.model.spec import Features

# A 20 ms window cannot resolve a low voice's harmonics, so the fine spectrum uses 40 ms at half the sample rate.
# Its bins reach up to 2 kHz.
_FINE_BINS = 128
_FREQUENCIES = np.arange(1, _FINE_BINS + 1) * RATE / 2 / FFT_SIZE
_PITCHES = np.geomspace(75, 420, 2 * WIDTH)
FINE_SPECTRUM_BINS = 64  # the tracker sees 78 to 1060 Hz bin by bin
_FIRST_SHOWN_BIN = 4

_SUMMARY = Features()
_STRENGTH = _SUMMARY.add("pitch_strength")  # the best comb's score
_PITCH = _SUMMARY.add("pitch")  # the best comb's index
_SHORT_STABILITY = _SUMMARY.add("short_pitch_stability")  # the scores' similarity to those of the last few hops
_LONG_STABILITY = _SUMMARY.add("long_pitch_stability")  # the same for the last 0.15 s
_EXCESS = _SUMMARY.add("spectral_excess")  # how far the bins stand above their running means
SUMMARY_FEATURES = list(_SUMMARY.rows)

_HARMONIC_NUMBER = _FREQUENCIES[:, None] / _PITCHES
_RIPPLES = (np.cos(2 * np.pi * _HARMONIC_NUMBER) * (_HARMONIC_NUMBER > 0.25)).astype(np.float32)
_TAPER = np.exp(-_HARMONIC_NUMBER / 12) * (_HARMONIC_NUMBER > 0.25)
_COMBS = (_RIPPLES - (_RIPPLES * _TAPER).sum(axis=0) / _TAPER.sum(axis=0)) * _TAPER
_COMBS = (_COMBS / np.linalg.norm(_COMBS, axis=0)).astype(np.float32)
_TO_BANDS = power_response(_FREQUENCIES) / np.maximum(power_response(_FREQUENCIES).sum(axis=0), 1)

STATE = record(
    window=(2, WINDOW_LENGTH),
    fft_work=np.dtype((np.complex64, (2, FFT_SIZE))),
    spectrum=(2, 2, BINS),
    mean=(_FINE_BINS,),
    contrast=(_FINE_BINS,),
    excess=(_FINE_BINS,),
    scores=(2 * WIDTH,),
    recent_scores=(2, 2 * WIDTH),  # the scores, averaged over a short and a longer time
)


@subkernel
def _similarity(s: Any, span: int, alpha: float) -> float:
    """Return the cosine similarity of the pitch scores with their running mean, and then update that mean."""
    dot = energy = recent_energy = broadcast(1e-3)
    for k in range(0, 2 * WIDTH, WIDTH):
        scores = load(s.scores, k)
        recent_scores = load(s.recent_scores, (span, k))
        dot = dot + scores * recent_scores
        energy = energy + scores * scores
        recent_energy = recent_energy + recent_scores * recent_scores
        ema_update(s.recent_scores, (span, k), scores + 1e-6, alpha)
    return reduce_sum(dot) / np.sqrt(reduce_sum(energy) * reduce_sum(recent_energy))


@subkernel
def compute_features(s: Any, audio: Floats, alpha: float, out: Floats) -> Vector:
    """Take a hop of `audio` (2, 160), write the hop's features to `out`, and return each band's harmonicity.

    `out` gets the fine spectrum, as log power minus its running mean, and then the `SUMMARY_FEATURES`.
    """
    for ear in range(2):
        for n in range(WINDOW_LENGTH - HOP // 2):
            s.window[ear, n] = s.window[ear, n + HOP // 2]
        for n in range(HOP // 2):
            s.window[ear, WINDOW_LENGTH - HOP // 2 + n] = audio[ear, 2 * n] + audio[ear, 2 * n + 1]
    transform(s.window, s.fft_work, s.spectrum)
    excess = broadcast(0.0)
    for k in range(0, _FINE_BINS, WIDTH):
        level = log(bin_power(s.spectrum, 0, k) + bin_power(s.spectrum, 1, k))
        contrast = minimum(maximum(level - ema_update(s.mean, k, level, alpha), -8.0), 12.0)
        store(s.contrast, k, contrast * 0.4)
        store(s.excess, k, maximum(contrast + 0.5, 0.0))
        excess += load(s.excess, k)
    for k in range(0, FINE_SPECTRUM_BINS, WIDTH):
        store(out, k, load(s.contrast, _FIRST_SHOWN_BIN + k))

    low = high = broadcast(0.0)
    for k in range(_FINE_BINS):
        low += load(_COMBS, (k, 0)) * s.excess[k]
        high += load(_COMBS, (k, WIDTH)) * s.excess[k]
    store(s.scores, 0, low)
    store(s.scores, WIDTH, high)
    best = 0
    for pitch in range(2 * WIDTH):
        best = pitch if s.scores[pitch] > s.scores[best] else best
    summary = out[FINE_SPECTRUM_BINS:]
    summary[_STRENGTH] = 0.5 * s.scores[best] - 1
    summary[_PITCH] = (best - WIDTH) / 16
    summary[_SHORT_STABILITY] = 3 * _similarity(s, 0, 0.4) - 1.5
    summary[_LONG_STABILITY] = 3 * _similarity(s, 1, 0.07) - 1
    summary[_EXCESS] = reduce_sum(excess) / _FINE_BINS - 1

    harmonic = broadcast(0.0)
    for k in range(_FINE_BINS):
        harmonic += load(_TO_BANDS, k) * (s.excess[k] * _RIPPLES[k, best])
    return harmonic
