"""The front end: audio in, per-band evidence out. Every method, training and evaluation start here."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp import analysis, nmf, resample
from rtloc.dsp.jit import aligned, new_state
from rtloc.errors import RtlocError
from rtloc.grid import BANDS, CUES, DIRECTIONS, HOPS_PER_SECOND, RATE, Floats, Records
from rtloc.model import Model
from rtloc.network import BoundGraph, bind_bands

CHUNK = 32  # hops a pass: enough to share each weight's load, few enough to stay in the cache


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the front end found in some hops."""

    frames: Records
    """(hops,) of `rtloc.dsp.analysis.FRAME_RECORD`: spectra, band magnitudes, NMF's target and masker, condition."""
    cues: Floats
    """(hops, views, 34, bands): the cross-correlation and the level difference. The views are PLAIN and maybe RISE."""
    posterior: Floats
    """(hops, views, 37, bands): P(azimuth | band)."""

    @classmethod
    def empty(cls, hops: int, views: int) -> "Evidence":
        """Room for `hops` hops."""
        cues, posterior = (aligned((hops, views, rows, BANDS), np.float32) for rows in (CUES, DIRECTIONS))
        return cls(aligned(hops, analysis.FRAME_RECORD), cues, posterior)

    def __getitem__(self, hops: slice) -> "Evidence":
        return Evidence(self.frames[hops], self.cues[hops], self.posterior[hops])


def checked_rate(sample_rate: object) -> int:
    """The sample rate as a whole number of Hz, if the engine can take it."""
    if isinstance(sample_rate, Real):
        rate = float(sample_rate)
        if resample.MIN_RATE <= rate <= resample.MAX_RATE and rate.is_integer():
            return int(rate)
    raise RtlocError(f"a sample rate of {sample_rate} Hz is not supported. Use a whole number from 8000 to 192000")


def check_layout(audio: NDArray[Any]) -> None:
    """Refuse audio that is not (frames, 2) of floats or integer PCM."""
    if audio.shape[1:] != (2,):
        raise RtlocError(f"audio has shape {audio.shape}. Pass (frames, 2), with the left ear in the first column")
    if audio.dtype.kind != "f" and (audio.dtype.kind not in "iu" or audio.itemsize > 4):
        raise RtlocError(f"audio has type {audio.dtype}. Pass floats at full scale 1, or 8, 16 or 32-bit integer PCM")


def as_float(audio: NDArray[Any]) -> Floats:
    """Audio of a checked layout as contiguous float32 at full scale 1."""
    if audio.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(audio, np.float32)
    return np.multiply(audio, 2.0 ** (1 - 8 * audio.itemsize), dtype=np.float32, order="C") - (audio.dtype.kind == "u")


class FrontEnd:
    """One stream's analysis. Without a model it gives cues and spectra only, which is what training starts from."""

    def __init__(
        self, model: Model | None, sample_rate: int, check_channels: bool = True, views: int = 2, chunk: int = CHUNK
    ) -> None:
        self.sample_rate = checked_rate(sample_rate)
        self._model, self._check_channels = model, check_channels
        self._filters = resample.design(self.sample_rate)
        self.capacity = chunk * self.sample_rate // HOPS_PER_SECOND
        """Frames that complete at most `chunk` hops."""
        self._block = np.zeros((self.capacity + resample.MAX_HOP, 2), np.float32)
        self._room = Evidence.empty(chunk, views)
        self._passes: dict[int, tuple[Evidence, BoundGraph | None]] = {}
        self.reset()

    def reset(self) -> None:
        """Forget all input."""
        self._state = new_state(analysis.STATE, rate=self.sample_rate, check_channels=self._check_channels)
        self._nmf = self._model.start_nmf("nmf") if self._model else new_state(nmf.STATE)
        self._filled = self._frames = self._hops = 0

    def push(self, block: ArrayLike) -> Iterator[Evidence]:
        """Take audio of any length, and yield the evidence of the hops that it completes."""
        audio = np.asarray(block)
        check_layout(audio)
        for start in range(0, len(audio), self.capacity):
            if evidence := self.feed(audio[start : start + self.capacity]):
                yield evidence

    def feed(self, audio: NDArray[Any]) -> Evidence | None:
        """Take at most `capacity` frames of a checked layout. The evidence is overwritten by the next call."""
        filled = self._filled + len(audio)
        self._block[self._filled : filled] = audio if audio.dtype.kind == "f" else as_float(audio)
        self._frames += len(audio)
        hops = self._frames * HOPS_PER_SECOND // self.sample_rate - self._hops
        if not hops:
            self._filled = filled
            return None
        self._hops += hops
        evidence, bands = self._passes.get(hops) or self._prepare(hops)
        self._filled = analysis.analyse(
            self._state, self._nmf, self._filters, self._block, filled, evidence.frames, evidence.cues
        )
        if bands:
            bands.run()
        return evidence

    def _prepare(self, hops: int) -> tuple[Evidence, BoundGraph | None]:
        evidence = self._room[:hops]
        bands = bind_bands(self._model.session("bands"), evidence.cues, evidence.posterior) if self._model else None
        self._passes[hops] = evidence, bands
        return evidence, bands


def gather(model: Model | None, audio: Floats, check_channels: bool = True, views: int = 2) -> Evidence:
    """The evidence of a whole 16 kHz recording, to keep or to share between combiners."""
    whole = Evidence.empty(len(audio) * HOPS_PER_SECOND // RATE, views)
    done = 0
    for evidence in FrontEnd(model, RATE, check_channels, views).push(audio):
        place = whole[done : done + len(evidence.frames)]
        place.frames.view(np.uint8)[:] = evidence.frames.view(np.uint8)  # far quicker than field by field
        place.cues[:], place.posterior[:] = evidence.cues, evidence.posterior
        done += len(evidence.frames)
    return whole
