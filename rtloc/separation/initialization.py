"""Initializing the EM's delays from the localizer's directions, and finding the directions of the EM's masks."""

import numpy as np

from rtloc.dsp.gammatone import power_response
from rtloc.grid import AZIMUTHS, HOPS_PER_SECOND, Floats
from rtloc.localization.directions import best_azimuth
from rtloc.separation.cues import DELAYS, phat
from rtloc.separation.source_detection import Detection
from rtloc.separation.stft import Stft


class Initialization:
    """Maps the per-band posteriors of a detection's sample onto that sample's STFT, of length `frames`."""

    def __init__(self, detection: Detection, stft: Stft, frames: int) -> None:
        self._detection = detection
        self._frequencies = stft.frequencies
        bands = power_response(stft.frequencies)
        self._band_weights = bands / bands.sum(axis=1, keepdims=True)  # (bins, bands)
        distance = np.arange(len(detection.posterior))[:, None] / HOPS_PER_SECOND - stft.times(frames)
        hops = np.maximum(1 - np.abs(distance) * 3 * stft.sample_rate / stft.size, 0).astype(np.float32)
        self._hop_weights = hops / (hops.sum(axis=0) + 1e-9)  # (hops, frames)

    def delays(self, cues: Floats) -> Floats:
        """Find each detected source's delay: the GCC-PHAT peak of the units that the posteriors give to it."""
        near = (np.abs(self._detection.azimuths[:, None] - AZIMUTHS) <= 10).astype(np.float32)
        weights = (near @ self._detection.posterior).transpose(1, 2, 0) @ self._hop_weights
        weights /= weights.mean(axis=(0, 2), keepdims=True) + 1e-9
        weights *= weights / (weights.sum(axis=0) + 1e-9)  # a unit that several sources share counts for less
        correlations = phat(cues, self._frequencies, self._band_weights @ weights)
        return DELAYS[np.maximum(correlations, 0).sum(axis=2).argmax(axis=1)]

    def azimuths(self, masks: Floats) -> Floats:
        """Find where the posteriors place the sound that each of the `masks` (sources, bins, frames) holds."""
        into_bands = (self._band_weights / self._band_weights.sum(axis=0)).T
        weights = np.square(np.square(into_bands @ masks @ self._hop_weights.T))
        votes = np.tensordot(weights, np.log(self._detection.posterior + 1e-3), ((1, 2), (2, 0)))
        return np.nan_to_num([best_azimuth(each) for each in votes])
