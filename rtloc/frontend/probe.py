"""The fixed input of the networks' test vectors. Changing it makes every stored test vector fail."""

from functools import cache

import numpy as np

from rtloc.frontend.analyser import Analyser
from rtloc.frontend.evidence import Evidence
from rtloc.grid import AZIMUTHS, HOP, MAX_LAG, RATE, Floats

PROBE_HOPS = 24


def probe_audio() -> Floats:
    """Make (frames, 2) at 16 kHz: digital silence, then a noise on the right, and then a voice on the left too."""
    time = np.arange(PROBE_HOPS * HOP) / RATE
    noise, hiss = np.random.RandomState(0).standard_normal((2, len(time)))  # this generator's stream never changes
    voice = ((140 * time + 100 * time**2) % 1 < 0.05) * (time > 0.12) * 8.0
    left = voice + 0.7 * np.roll(noise, 5) + 0.2 * hiss
    right = 0.5 * np.roll(voice, 4) + noise
    return (0.01 * np.column_stack([left, right]) * (time[:, None] >= 0.02)).astype(np.float32)


@cache
def probe_evidence() -> Evidence:
    """Analyse the probe's audio. Simple functions of the cues stand in for the per-band network and for NMF.

    The result is shared: do not write to it.
    """
    evidence = Analyser(check_channels=False).analyse_whole(probe_audio())
    lags = MAX_LAG + np.rint(11.3 * np.sin(np.radians(AZIMUTHS))).astype(int)
    odds = np.exp(4 * np.minimum(evidence.cues[:, :, lags], 2))
    evidence.posterior[:] = odds / odds.sum(axis=2, keepdims=True)
    evidence.hops["target"], evidence.hops["masker"] = evidence.hops["magnitudes"].swapaxes(0, 1)
    return evidence
