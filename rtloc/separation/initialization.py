"""Between the localizer's directions and separation's delays and masks."""

import numpy as np

from rtloc.dsp.gammatone import power_response
from rtloc.grid import AZIMUTHS, HOPS_PER_SECOND, Floats
from rtloc.localization.result import best_azimuth
from rtloc.separation.cues import DELAYS, phat
from rtloc.separation.source_detection import Survey
from rtloc.separation.stft import Stft


def _bridge(found: Survey, stft: Stft, frames: int) -> tuple[Floats, Floats]:
    """How much each band counts for each bin (bins, bands), and each hop for each frame (hops, frames)."""
    bands = power_response(stft.frequencies)
    distance = np.arange(len(found.posterior))[:, None] / HOPS_PER_SECOND - stft.times(frames)
    hops = np.maximum(1 - np.abs(distance) * 3 * stft.sample_rate / stft.size, 0).astype(np.float32)
    return bands / bands.sum(axis=1, keepdims=True), hops / (hops.sum(axis=0) + 1e-9)


def delays_at(found: Survey, stft: Stft, cues: Floats) -> Floats:
    """Each direction's delay: the PHAT peak of the units that the per-band posteriors give to that direction."""
    bands, hops = _bridge(found, stft, cues.shape[2])
    near = (np.abs(found.azimuths[:, None] - AZIMUTHS) <= 10).astype(np.float32)
    weights = (near @ found.posterior).transpose(1, 2, 0) @ hops
    weights /= weights.mean(axis=(0, 2), keepdims=True) + 1e-9
    weights *= weights / (weights.sum(axis=0) + 1e-9)  # what several share counts for less
    return DELAYS[np.maximum(phat(cues, stft.frequencies, bands @ weights), 0).sum(axis=2).argmax(axis=1)]


def azimuths_of(found: Survey, stft: Stft, masks: Floats) -> Floats:
    """Where the per-band posteriors place what each of the sample's `masks` (sources, bins, frames) holds."""
    bands, hops = _bridge(found, stft, masks.shape[2])
    weights = np.square(np.square((bands / bands.sum(axis=0)).T @ masks @ hops.T))
    votes = np.tensordot(weights, np.log(found.posterior + 1e-3), ((1, 2), (2, 0)))
    return np.nan_to_num([best_azimuth(each) for each in votes])
