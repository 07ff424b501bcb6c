"""The paper's methods. They differ only in how they judge the target's share of each band."""

import numpy as np

from rtloc.dsp import nmf
from rtloc.dsp.gammatone import CENTRES
from rtloc.frontend.frontend import Evidence
from rtloc.grid import BANDS, RATE, Floats, Records
from rtloc.jit.compile import new_state
from rtloc.localization.result import RESULT
from rtloc.localization.weighted import apab, weighting
from rtloc.model.model import Model

OFFLINE_ROUNDS = 40


def shares_of(target: Floats, masker: Floats) -> Floats:
    """The target's share of each band's power (hops, bands), from magnitudes (hops, 2, bands)."""
    out = np.empty((len(target), BANDS), np.float32)
    weighting.target_shares(target.sum(axis=1), masker.sum(axis=1), out)
    return out


class Weighted:
    """Every band counts alike: the method `unweighted`. Oracle weights and tuning enter through `combine_shares`."""

    views = 1

    def __init__(self, model: Model, method: str, sample_rate: int = RATE) -> None:
        self._model, self._method = model, method
        self._in_range = sample_rate / 2 + 1 > CENTRES
        self.reset()

    def reset(self) -> None:
        """Forget all evidence."""
        settings = self._model.settings[self._method]
        self._state = new_state(
            weighting.STATE,
            in_range=self._in_range,
            azimuth=np.nan,
            beta=settings.beta,
            **settings.decision,
        )

    def shares(self, frames: Records) -> Floats:
        """The target's share of each band, (hops, bands)."""
        return np.ones((len(frames), BANDS), np.float32)

    def combine(self, evidence: Evidence) -> Records:
        """The results of the next hops."""
        return self.combine_shares(evidence, self.shares(evidence.frames))

    def combine_shares(self, evidence: Evidence, shares: Floats) -> Records:
        """The same with given shares."""
        results = np.empty(len(shares), RESULT)
        weighting.combine(self._state, evidence.frames, evidence.posterior, shares, results)
        return results


class OnlineNmf(Weighted):
    """Shares from the front end's online NMF."""

    def shares(self, frames: Records) -> Floats:
        out = np.empty((len(frames), BANDS), np.float32)
        weighting.online_shares(frames, out)
        return out


class OfflineNmf(Weighted):
    """Shares from factorising all the hops of one call at once, as the paper does with a sentence."""

    def shares(self, frames: Records) -> Floats:
        heard = frames["heard"]
        out = np.zeros((len(frames), BANDS), np.float32)
        if heard.any():
            magnitudes = frames["magnitudes"][heard]
            # The atoms are scaled alike, so this changes how errors count and not what the shares mean.
            gains = magnitudes.mean(axis=(0, 1)) ** -self._model.settings[self._method].equalisation
            state = self._model.start_nmf(self._method, gains)
            both = (magnitudes * gains).reshape(-1, BANDS)  # the ears share atoms
            parts = nmf.factorise(state, both, OFFLINE_ROUNDS)
            out[heard] = shares_of(*(part.reshape(magnitudes.shape) for part in parts))
        return out


class Apab(Weighted):
    """Shares from noise reduction."""

    def reset(self) -> None:
        super().reset()
        self._apab = new_state(apab.STATE)

    def shares(self, frames: Records) -> Floats:
        out = np.empty((len(frames), BANDS), np.float32)
        apab.gains(self._apab, frames, out)
        return out
