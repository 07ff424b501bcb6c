"""Separating a recording of any length: detect the sources, fit the model to a sample, then go block by block."""

from __future__ import annotations  # so that help() shows the types by their short names

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from rtloc.dsp.resample import LOUDEST
from rtloc.dsp.samples import as_float, check_layout, checked_rate
from rtloc.errors import RtlocError
from rtloc.grid import Floats
from rtloc.io.checks import ALL_ZEROS, ChannelCheck, LevelCheck
from rtloc.io.prefetch import prefetch
from rtloc.localization.advice import ConditionLog
from rtloc.localization.tracker import tracker
from rtloc.model.model import Model, ModelLike
from rtloc.separation import refinement
from rtloc.separation.cues import phat_peaks, unit_cues, whitening
from rtloc.separation.initialization import Initialization
from rtloc.separation.mixture import BANDS_BY_ITERATION, MODES, Mixture, Options, Sums
from rtloc.separation.source_detection import detect_sources
from rtloc.separation.stft import Spectra, Stft, Synthesis, power_of

METHODS = ("refined", "binaural+bss", "binaural")
MIN_SOURCES = 2
MAX_SOURCES = 4
SHORTEST_SECONDS = 0.25
_ARRAY_NAME = "the audio"  # what messages call an input that is not a file
_PAPER_SIZE = 1024  # samples of a window at 16 kHz
_BLOCK_FRAMES = 288  # of the STFT
_MARGIN_FRAMES = 16  # of context on each side of a block; the network reads no further
_ADAPTATIONS = 2  # EM iterations on each block
# How much the sample counts in those iterations. It preserves a talker's parameters through that talker's pauses.
_SAMPLE_WEIGHT = 0.5


@dataclass(frozen=True)
class Plan:
    """What to separate, and how. `separate` explains the fields."""

    n_sources: int
    method: str
    mode: str
    garbage: bool
    model: Model
    check_channels: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.n_sources, Integral) or not MIN_SOURCES <= self.n_sources <= MAX_SOURCES:
            raise RtlocError(f"cannot separate {self.n_sources!r} sources. Ask for {MIN_SOURCES} to {MAX_SOURCES}")
        for name, value, known in (("method", self.method, METHODS), ("mode", self.mode, MODES)):
            if value not in known:
                raise RtlocError(f"there is no separation {name} {value!r}. Choose one of: {', '.join(known)}")
        network = refinement.SPEC if self.method == "refined" else tracker.SPEC
        network.require(self.model, f"separation by {self.method}")


def _finite_and_clipped(piece: Floats) -> Floats:
    return np.clip(np.nan_to_num(piece, posinf=0, neginf=0), -LOUDEST, LOUDEST)


class Separator:
    """Separates one recording. The constructor reads it in pieces (frames, 2) of a second; `blocks` reads it again."""

    def __init__(
        self,
        plan: Plan,
        pieces: Iterable[Floats],
        sample_rate: int,
        name: str = _ARRAY_NAME,
        channels: tuple[int, ...] = (1, 2),
    ) -> None:
        self._plan = plan
        refined = plan.method == "refined"
        conditions = ConditionLog(channels)
        detection = detect_sources(
            map(_finite_and_clipped, pieces), sample_rate, plan.model, plan.n_sources, plan.check_channels, conditions
        )
        if detection.frames < SHORTEST_SECONDS * sample_rate:
            raise RtlocError(
                f"{name} lasts {detection.frames / sample_rate:.2f} s. Separation needs at least {SHORTEST_SECONDS} s"
            )
        if not len(detection.azimuths):
            raise RtlocError(f"{name} is silent, so there is nothing to separate: {ALL_ZEROS}")
        if conditions.miswiring:
            raise RtlocError(f"{name} cannot be separated: {conditions.miswiring}")
        conditions.warn(name)
        self.frames = detection.frames
        self.stft = Stft(refinement.SIZE if refined else _PAPER_SIZE, sample_rate)
        frequencies = self.stft.frequencies
        spectra = self.stft.analyse(detection.sample - detection.offset)
        self._whiten = whitening(spectra[:, : len(frequencies)])
        cues = unit_cues(spectra[:, : len(frequencies)], self._whiten)
        initialization = Initialization(detection, self.stft, cues.shape[2])
        # The localizer gives the least number of sources. GCC-PHAT needs no model of the head, and may find more.
        azimuth_by_delay = dict(zip(initialization.delays(cues), detection.azimuths, strict=True)) if refined else {}
        delays = phat_peaks(cues, frequencies, len(detection.azimuths), plan.n_sources, azimuth_by_delay)
        bands = refinement.BANDS_BY_ITERATION if refined else BANDS_BY_ITERATION
        self._mixture = Mixture(frequencies, delays, Options(plan.mode, plan.method != "binaural", plan.garbage, bands))
        masks, self._sample_sums, _ = self._mixture.fit(cues)
        other_azimuths = initialization.azimuths(masks[len(azimuth_by_delay) : len(delays)])
        azimuths = np.array([*azimuth_by_delay.values(), *other_azimuths])
        if len(delays) < plan.n_sources:
            logging.getLogger("rtloc").warning(
                "%s: found %d of the %d directions that were asked for", name, len(delays), plan.n_sources
            )
        self._order = np.argsort(-azimuths, kind="stable")
        self.azimuths: Floats = azimuths[self._order]
        """The azimuths of the sources that were found, from left to right."""
        self._offset = detection.offset
        # A recording of one block is its own sample, so its spectra and masks need not be computed again.
        self._only_block = (
            (spectra, masks) if self.frames < self.stft.samples_for_two_blocks(_BLOCK_FRAMES, _MARGIN_FRAMES) else None
        )

    def blocks(self, pieces: Iterable[Floats], workers: int = 1) -> Iterator[tuple[Floats, Floats]]:
        """Yield each block's sounds (sources, frames, 2) and masks (sources, bins up to 8 kHz, STFT frames).

        Blocks do not depend on each other, so the result is the same with any number of `workers`.
        """

        def work(block: tuple[Spectra, slice]) -> Generator[tuple[Spectra, Floats]]:
            spectra, new = block
            yield self._split(spectra, self._adapted_masks(spectra), new)

        synthesis = Synthesis(self.stft, self.frames)
        if self._only_block:
            deque(pieces, maxlen=0)  # the pieces are not needed, but reading them reports a file's faults
            separated, masks = self._split(*self._only_block, slice(None))
            yield synthesis.add(separated), masks
            return
        without_offset = (_finite_and_clipped(piece) - self._offset for piece in pieces)
        blocks = self.stft.blocks(without_offset, _BLOCK_FRAMES, _MARGIN_FRAMES)
        for ((separated, masks),) in prefetch(work, blocks, workers):
            yield synthesis.add(separated), masks

    def _adapted_masks(self, spectra: Spectra) -> Floats:
        """Compute a block's masks. Each block starts from the sample's parameters, so talkers keep their order."""
        mixture = copy(self._mixture)
        cues = unit_cues(spectra[:, : len(self.stft.frequencies)], self._whiten)
        for _ in range(_ADAPTATIONS):
            sums = zip(mixture.expect(cues).sums, self._sample_sums, strict=True)
            mixture.maximise(Sums(*(new + _SAMPLE_WEIGHT * old for new, old in sums)), mixture.options.bands[-1])
        return mixture.expect(cues).masks

    def _split(self, spectra: Spectra, masks: Floats, new: slice) -> tuple[Spectra, Floats]:
        """Return the sources' spectra and masks in the `new` frames of a block, from left to right."""
        frequencies = self.stft.frequencies
        talkers = len(self.azimuths)
        low, high = np.split(spectra, [len(frequencies)], axis=1)
        masks = masks[..., : spectra.shape[2]]
        if talkers == 1:
            masks = np.ones_like(masks[:1])
            separated = low[None]
        elif self._plan.method == "refined":
            separated, masks = refinement.refine(self._plan.model, low, frequencies, masks, talkers)
        else:
            masks = np.minimum(masks[:talkers], 1)
            separated = masks[:, None] * low
        if high.size:
            # There is little speech above 8 kHz. Each frame's sound there is shared out like its power at 5 to 8 kHz.
            top = frequencies > 5000
            power = power_of(low[:, top]) + np.float32(1e-20)
            shares = (masks[:, top] * power).sum(axis=1) / power.sum(axis=0)
            separated = np.concatenate([separated, shares[:, None, None] * high], axis=2)
        return separated[self._order, ..., new], masks[self._order, :, new]


@dataclass(frozen=True, eq=False)
class Separation:
    """The result of `separate`.

    Sources are in order from left to right. Any that were asked for and not found come last, and are silent.
    """

    sources: Floats
    """(sources, frames, 2) float32, at the input's rate and level."""
    azimuths: Floats
    """(sources,) in degrees; NaN for one that was not found."""
    masks: Floats
    """(sources, bins, STFT frames): each source's share of each time-frequency unit, up to 8 kHz."""
    frequencies: Floats
    """(bins,) in Hz."""
    times: Floats
    """(STFT frames,) in seconds."""

    def __repr__(self) -> str:
        azimuths = ", ".join(f"{azimuth:.0f}" for azimuth in self.azimuths)
        return f"<rtloc.Separation: {len(self.sources)} sources of {self.sources.shape[1]} frames, azimuths {azimuths}>"


def separate(
    audio: ArrayLike,
    sample_rate: int,
    n_sources: int = 2,
    method: str = "refined",
    mode: str = "omega",
    garbage: bool = True,
    model: ModelLike = None,
    *,
    check_channels: bool = True,
) -> Separation:
    """Separate two to four talkers who stay in their places, in a two-ear recording (frames, 2).

    Args:
        method: "refined", "binaural+bss" (Alinaghi et al. 2011) or "binaural" (MESSL).
        mode: how the EM models the ILD. "00" ignores it, "11" fits one ILD for all frequencies, and "omega" fits one
            for each bin.
        garbage: add a source with no direction, which absorbs reverberation.
        model, check_channels: as for `locate`.
    """
    rate = checked_rate(sample_rate)
    samples = np.asarray(audio)
    check_layout(samples)
    plan = Plan(n_sources, method, mode, bool(garbage), Model.load(model), check_channels)

    def pieces() -> Iterator[Floats]:
        return (as_float(samples[start : start + rate]) for start in range(0, len(samples), rate))

    if check_channels and len(samples) >= SHORTEST_SECONDS * rate:
        ChannelCheck().refuse_if_faulty(pieces(), _ARRAY_NAME, (1, 2))
    separator = Separator(plan, pieces(), rate)
    levels = LevelCheck(rate, (1, 2))
    for piece in pieces():
        levels.add(piece)
    levels.warn(_ARRAY_NAME)
    stft = separator.stft
    count = len(separator.azimuths)
    sources = np.zeros((n_sources, len(samples), 2), np.float32)
    masks = np.zeros((n_sources, len(stft.frequencies), stft.count(len(samples))), np.float32)
    stft_frame = frame = 0
    for sound, block_masks in separator.blocks(pieces()):
        masks[:count, :, stft_frame : stft_frame + block_masks.shape[2]] = block_masks
        sources[:count, frame : frame + sound.shape[1]] = sound
        stft_frame += block_masks.shape[2]
        frame += sound.shape[1]
    azimuths = np.pad(separator.azimuths, (0, n_sources - count), constant_values=np.nan)
    return Separation(sources, azimuths, masks, stft.frequencies, stft.times(stft_frame))
