"""One EM for all methods: MESSL (Mandel et al. 2010), with or without mixing vectors (Alinaghi et al. 2011).

Every M-step is exact, subject to the floors on the variances, and later iterations only untie parameters. So the
likelihood never falls, except in the one iteration that adds the mixing vectors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtloc.grid import Floats
from rtloc.separation import em
from rtloc.separation.cues import phase_shifts

MODES = ("00", "11", "omega")
BANDS_BY_ITERATION = (1, 1, 1, 1, 2, 4, 8, 16, 32, 64, 128, 256, None, None, None, None)
"""For each M-step in mode omega, the number of bands whose bins share parameters. With None, no bins share them."""
# A source has only these delays around its initial one, in samples. Other delays would get little weight.
_DELAY_OFFSETS = np.arange(-1, 1.5, 0.5)
_LEAST_PHASE_VARIANCE = 1e-3
# The mixing vector repeats the information in the phase and the level. A smaller variance would count it twice.
_LEAST_VECTOR_VARIANCE = 0.25
# In dB squared. With less, one source takes the units whose level is steady and another the rest, whoever talks.
_LEAST_LEVEL_VARIANCE = 25.0
_FIRST_LEVEL_VARIANCE = 100.0
_HALF_IDENTITY = np.array([0.5, 0, 0], np.float32)  # in the layout of `Mixture.projector`
_PSEUDO_COUNT = 1e-6  # added to each count of units, so that a source with none still has parameters


@dataclass(frozen=True)
class Options:
    """Which cues count, and how their parameters are tied."""

    mode: str = "omega"
    vectors: bool = True
    garbage: bool = True
    bands: tuple[int | None, ...] = BANDS_BY_ITERATION


class Sums(NamedTuple):
    """The sufficient statistics from an E-step, as `rtloc.separation.em.expect` describes them."""

    by_source: Floats
    by_delay: Floats


class Expectation(NamedTuple):
    """An E-step's result. The garbage source, if any, comes last."""

    masks: Floats
    sums: Sums
    likelihood: float


def _tied(sums: Floats, bands: int | None) -> Floats:
    """Give each bin of `sums` (bins, ...) the total of its band. Doubling `bands` splits each band in two."""
    if bands is None or bands >= len(sums):
        return sums
    edges = np.arange(bands + 1) * len(sums) // bands
    return np.repeat(np.add.reduceat(sums, edges[:-1]), np.diff(edges), axis=0)


def _gaussian(count: Floats, first: Floats, second: Floats, free: np.ndarray, least: float) -> tuple[Floats, Floats]:
    """Estimate the mean and the variance from the sums of 1, x and x^2. Where the mean is not `free`, it is 0."""
    mean = first / (count + _PSEUDO_COUNT) * free
    return mean, np.maximum((second + _PSEUDO_COUNT) / (count + _PSEUDO_COUNT) - np.square(mean), least)


class Mixture:
    """The sources' parameters. Arrays are (bins, sources, ...), and the garbage source, if any, comes last."""

    def __init__(self, frequencies: Floats, delays: Floats, options: Options) -> None:
        self.options = options
        count = len(delays) + options.garbage
        self.delays = np.resize(delays, count)[:, None] + _DELAY_OFFSETS
        self._shifts = phase_shifts(frequencies, self.delays).astype(np.float32)
        self._is_talker = np.arange(count) < len(delays)
        shape = self._shifts.shape
        # The garbage source has no direction, so it needs only one delay.
        self._used = np.where(self._is_talker, len(_DELAY_OFFSETS), 1)
        talker_odds = np.exp(-0.5 * np.square(_DELAY_OFFSETS))
        garbage_odds = np.arange(len(_DELAY_OFFSETS)) == 0
        odds = np.where(self._is_talker[:, None], talker_odds, garbage_odds) + 1e-12
        self.prior = np.broadcast_to(odds / (count * odds.sum(axis=1, keepdims=True)), shape)
        self.phase_mean: Floats = np.zeros(shape)
        self.phase_variance: Floats = np.ones(shape)
        self.level_mean: Floats = np.zeros(shape[:2])
        self.level_variance: Floats = np.full(shape[:2], _FIRST_LEVEL_VARIANCE)
        self.projector: Floats | None = None
        """(bins, sources, 3): the 2 x 2 matrix a a' of the mixing vector a.

        The three values are its entry [0, 0], and the real and imaginary parts of its entry [0, 1].
        """
        self.vector_variance = np.ones(shape[:2])

    def fit(self, cues: Floats) -> Expectation:
        """Run all EM iterations.

        The first iteration uses no mixing vectors. They are initialized from its masks, which keeps the sources in the
        same order in all bins.
        """
        for bands in self.options.bands:
            self.maximise(self.expect(cues).sums, bands)
        return self.expect(cues)

    def expect(self, cues: Floats) -> Expectation:
        """The E-step (Eq. 9) on `cues` (bins, 6, frames)."""
        bins, count, delay_count = self._shifts.shape
        is_talker = self._is_talker[:, None]
        delays = np.empty((bins, count, delay_count, 4), np.float32)
        # The garbage source's phase is uniformly distributed.
        width = np.where(is_talker, np.sqrt(2 * np.pi * self.phase_variance), 2 * np.pi)
        delays[..., em.OFFSET] = np.log(self.prior / width)
        delays[..., em.CURVATURE] = is_talker / (-2 * self.phase_variance)
        delays[..., em.MEAN], delays[..., em.SHIFT] = self.phase_mean, self._shifts

        sources = np.zeros((bins, count, em.UNIT_CUES), np.float32)
        if self.options.mode != "00":
            sources[..., em.OFFSET] = -0.5 * np.log(2 * np.pi * self.level_variance)
            sources[..., em.CURVATURE] = -0.5 / self.level_variance
            sources[..., em.MEAN] = self.level_mean
        if self.projector is not None:
            # Eq. 6's distance, 1 - |a'x|^2, is linear in x x'
            sharpness = 1 / self.vector_variance
            sources[..., em.OFFSET] -= np.log(self.vector_variance) + sharpness * self.projector[..., 0]
            sources[..., em.LEFT :] = sharpness[..., None] * 2 * (self.projector - _HALF_IDENTITY)

        masks = np.empty((count, bins, cues.shape[2]), np.float32)
        sums = Sums(np.empty_like(sources), np.zeros((bins, count, delay_count, 3), np.float32))
        likelihood = em.expect(cues, sources, delays, self._used, masks, *sums, em.new_scratch(count, delay_count))
        return Expectation(masks, sums, likelihood)

    def maximise(self, sums: Sums, bands: int | None) -> None:
        """Take the M-step. In mode omega, the binaural parameters are tied within `bands` bands."""
        mode = self.options.mode
        by_source, by_delay = (_tied(each, bands if mode == "omega" else 1) for each in sums)
        count, first, second = np.moveaxis(by_delay, 3, 0)
        self.prior = (count + _PSEUDO_COUNT) / (count + _PSEUDO_COUNT).sum(axis=(1, 2), keepdims=True)
        free = self._is_talker[:, None] & (mode != "00")
        self.phase_mean, self.phase_variance = _gaussian(count, first, second, free, _LEAST_PHASE_VARIANCE)
        count, first, second = (by_source[..., k] for k in (em.COUNT, em.LEVEL, em.LEVEL_SQUARED))
        self.level_mean, self.level_variance = _gaussian(count, first, second, self._is_talker, _LEAST_LEVEL_VARIANCE)
        if self.options.vectors:
            self._maximise_vectors(sums.by_source)

    def _maximise_vectors(self, by_source: Floats) -> None:
        """Apply Eq. 10 and 11. The mean of x x' has trace 1, so its eigenvalues are 1/2 plus and minus a radius."""
        count = by_source[..., em.COUNT, None] + _PSEUDO_COUNT
        centred = (by_source[..., em.LEFT :] + _PSEUDO_COUNT * _HALF_IDENTITY) / count - _HALF_IDENTITY
        radius = np.sqrt(np.einsum("fsk,fsk->fs", centred, centred))
        self.projector = centred / (2 * radius[..., None] + 1e-12) + _HALF_IDENTITY
        self.vector_variance = np.maximum(0.5 - radius, _LEAST_VECTOR_VARIANCE)
