"""The paper's methods. They differ only in how they estimate the ratio mask: the target's share of a band's power."""

from collections.abc import Iterator

import numpy as np

from rtloc.dsp import nmf
from rtloc.dsp.gammatone import CENTRES
from rtloc.frontend.dictionary import start_nmf
from rtloc.frontend.evidence import Evidence
from rtloc.grid import BANDS, DIRECTIONS, MAX_TALKERS, RATE, Floats, Records
from rtloc.jit.compile import new_state
from rtloc.localization.combiner import Combiner, SpatialState
from rtloc.localization.result import result_layout
from rtloc.localization.weighted import apab, weighting
from rtloc.model.model import Model
from rtloc.timing import StageTimer, untimed

OFFLINE_ROUNDS = 40


def ratio_masks(target: Floats, masker: Floats) -> Floats:
    """Compute the ratio masks (hops, bands) from the target's and the masker's magnitudes (hops, 2, bands)."""
    out = np.empty((len(target), BANDS), np.float32)
    weighting.compute_ratio_masks(target.sum(axis=1), masker.sum(axis=1), out)
    return out


class Weighted(Combiner):
    """The method `unweighted`, and the base of the others. The oracle and the tuning call `combine_masks`."""

    cue_sets = 1

    def __init__(
        self,
        model: Model,
        method: str,
        sample_rate: int = RATE,
        timer: StageTimer = untimed,
        directions: int = DIRECTIONS,
    ) -> None:
        self._directions = directions
        self._result_layout = result_layout(directions)
        self._masks = timer("band weights", self.masks)
        self._combine = timer("combination", weighting.combine)
        self._model = model
        self._method = method
        self._in_range = sample_rate / 2 + 1 > CENTRES
        self.reset()

    def reset(self) -> None:
        settings = self._model.settings[self._method]
        self._state = new_state(
            weighting.state_layout(self._directions),
            in_range=self._in_range,
            azimuth=np.nan,
            beta=settings.beta,
            **settings.decision,
        )

    def masks(self, hops: Records) -> Floats:
        """Estimate the ratio masks (hops, bands). Here every band counts alike."""
        return np.ones((len(hops), BANDS), np.float32)

    def combine(self, evidence: Evidence) -> Records:
        return self.combine_masks(evidence, self._masks(evidence.hops))

    def combine_each(self, evidence: Evidence) -> Iterator[Records]:
        masks = self._masks(evidence.hops)  # the offline methods need all hops at once
        return (self.combine_masks(evidence[t : t + 1], masks[t : t + 1]) for t in range(len(masks)))

    def spatial_state(self) -> SpatialState:
        """These methods keep no tracks and estimate no presence, so arrays of zeros stand in for those."""
        tracks = np.zeros(MAX_TALKERS), np.zeros(MAX_TALKERS, np.int64), np.zeros(self._directions, np.float32)
        return SpatialState([self._state["support"][0]], self._state["azimuth"], *tracks)

    def combine_masks(self, evidence: Evidence, masks: Floats) -> Records:
        """Return the results of the next hops, with the given ratio masks."""
        results = np.empty(len(masks), self._result_layout)
        self._combine(self._state, evidence.hops, evidence.posterior, masks, results)
        return results


class OnlineNmf(Weighted):
    """Takes the ratio masks from the front end's online NMF."""

    def masks(self, hops: Records) -> Floats:
        out = np.empty((len(hops), BANDS), np.float32)
        weighting.online_ratio_masks(hops, out)
        return out


class OfflineNmf(Weighted):
    """Gets the ratio masks by factorising all the hops of one call at once, as the paper does with a sentence."""

    def masks(self, hops: Records) -> Floats:
        has_signal = hops["has_signal"]
        out = np.zeros((len(hops), BANDS), np.float32)
        if has_signal.any():
            magnitudes = hops["magnitudes"][has_signal]
            # The atoms get the same gains, so the gains only weight each band's error, and do not bias the masks.
            gains = magnitudes.mean(axis=(0, 1)) ** -self._model.settings[self._method].equalisation
            state = start_nmf(self._model, self._method, gains)
            both = (magnitudes * gains).reshape(-1, BANDS)  # the ears share atoms
            parts = nmf.factorise(state, both, OFFLINE_ROUNDS)
            out[has_signal] = ratio_masks(*(part.reshape(magnitudes.shape) for part in parts))
        return out


class Apab(Weighted):
    """Takes the gains of a noise reduction as the ratio masks."""

    def reset(self) -> None:
        super().reset()
        self._apab = new_state(apab.STATE)

    def masks(self, hops: Records) -> Floats:
        out = np.empty((len(hops), BANDS), np.float32)
        apab.gains(self._apab, hops, out)
        return out
