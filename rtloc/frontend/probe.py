"""The fixed input of the networks' test vectors. Changing it makes every stored test vector fail."""

import numpy as np

from rtloc.dsp import nmf, resample
from rtloc.frontend import analysis
from rtloc.frontend.evidence import Evidence
from rtloc.grid import AZIMUTHS, HOP, MAX_LAG, RATE, Floats
from rtloc.jit.compile import new_state

PROBE_HOPS = 24


def probe_audio() -> Floats:
    """Make (frames, 2) at 16 kHz: digital silence, then a noise on the right, and then a voice on the left too."""
    time = np.arange(PROBE_HOPS * HOP) / RATE
    noise, hiss = np.random.RandomState(0).standard_normal((2, len(time)))  # this generator's stream never changes
    voice = ((140 * time + 100 * time**2) % 1 < 0.05) * (time > 0.12) * 8.0
    left = voice + 0.7 * np.roll(noise, 5) + 0.2 * hiss
    right = 0.5 * np.roll(voice, 4) + noise
    return (0.01 * np.column_stack([left, right]) * (time[:, None] >= 0.02)).astype(np.float32)


def analyse_alone(audio: Floats) -> Evidence:
    """Compute the spectra and both cue sets of some whole hops at 16 kHz, with no model and no checks."""
    evidence = Evidence.empty(len(audio) // HOP, 2)
    state = new_state(analysis.STATE, rate=RATE)
    block = np.array(audio, np.float32, order="C")
    state["channels"]["spacing"]["expected"] = np.nan
    analysis.analyse(
        state, new_state(nmf.STATE), resample.design(RATE), block, len(block), evidence.hops, evidence.cues
    )
    return evidence


def probe_evidence() -> Evidence:
    """Analyse `probe_audio`. Simple functions of the cues stand in for the per-band network and for NMF."""
    evidence = analyse_alone(probe_audio())
    lags = MAX_LAG + np.rint(11.3 * np.sin(np.radians(AZIMUTHS))).astype(int)
    odds = np.exp(4 * np.minimum(evidence.cues[:, :, lags], 2))
    evidence.posterior[:] = odds / odds.sum(axis=2, keepdims=True)
    evidence.hops["target"], evidence.hops["masker"] = evidence.hops["magnitudes"].swapaxes(0, 1)
    return evidence
