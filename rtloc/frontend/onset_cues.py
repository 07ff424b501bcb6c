"""Onset cues: the binaural cues of the sound that has just risen above the steady background.

Under a louder masker, a band's own cues point at the masker. But the correlations and energies of independent sources
add. So the last 50 ms minus the running background leaves those of the new source, even while it is the weaker one.
"""

from typing import Any

import numpy as np

from rtloc.frontend.binaural_cues import TINY
from rtloc.grid import BANDS, LAGS, Floats
from rtloc.jit.compile import record, subkernel
from rtloc.jit.simd import ema_update, load, log, maximum, minimum, sqrt, store

# The smoothing factors of two exponential moving averages, per hop.
RECENT_ALPHA = 0.25
BACKGROUND_ALPHA = 0.008
_CLIP = 6.0  # a hop moves the background as if it were at most this many times stronger
_WARM_UP_HOPS = 10  # before the background is trusted enough to clip against

# Rows 0 to 32 are the covariance at each lag, and the last two each ear's energy.
STATE = record(recent=(LAGS + 2, BANDS), background=(LAGS + 2, BANDS), hops=np.int64)


@subkernel
def compute_onset_cues(s: Any, has_signal: bool, energy: Floats, cues: Floats, out: Floats, strength: Floats) -> None:
    """From a hop's `energy` and `cues`, write the onset cues to `out`, and log(recent / background) to `strength`.

    A weak onset gives a small correlation, so the network that reads these cues can tell how far to trust them.
    """
    s.hops += has_signal
    left, right = load(energy, 0), load(energy, 1)
    recent_alpha = max(RECENT_ALPHA, 1 / max(s.hops, 1))
    background_alpha = max(BACKGROUND_ALPHA, 1 / max(s.hops, 1)) if has_signal else 0.0
    limit = (load(s.background, LAGS) + load(s.background, LAGS + 1)) * _CLIP / (left + right)
    clip = minimum(limit + (s.hops <= _WARM_UP_HOPS), 1.0)

    left_now = ema_update(s.recent, LAGS, left, recent_alpha)
    right_now = ema_update(s.recent, LAGS + 1, right, recent_alpha)
    left_before = ema_update(s.background, LAGS, left * clip, background_alpha) + TINY
    right_before = ema_update(s.background, LAGS + 1, right * clip, background_alpha) + TINY
    left_onset, right_onset = maximum(left_now - left_before, 0.0), maximum(right_now - right_before, 0.0)
    scale = 1.0 / (sqrt(left_onset + 0.5 * left_before) * sqrt(right_onset + 0.5 * right_before))
    norm = sqrt(left) * sqrt(right)
    for lag in range(LAGS):
        covariance = load(cues, lag) * norm + TINY * 1e-6
        onset = ema_update(s.recent, lag, covariance, recent_alpha)
        onset -= ema_update(s.background, lag, covariance * clip, background_alpha)
        store(out, lag, maximum(onset * scale, -2.0))
    store(out, LAGS, log(left_onset + 0.1 * left_before) - log(right_onset + 0.1 * right_before))
    store(strength, 0, log(left_now + right_now) - log(left_before + right_before))
