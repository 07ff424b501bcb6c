"""The front end: audio in, per-band evidence out. Every method, training and evaluation start here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtloc.dsp import nmf, resample
from rtloc.dsp.gammatone import CENTRES
from rtloc.dsp.samples import as_float, check_layout, checked_rate
from rtloc.frontend import analysis
from rtloc.grid import (
    AZIMUTHS,
    BANDS,
    CUES,
    DIRECTIONS,
    HOP,
    HOPS_PER_SECOND,
    PLAIN,
    RATE,
    SPEED_OF_SOUND,
    Floats,
    Records,
)
from rtloc.jit.compile import aligned, new_state
from rtloc.model.model import Model
from rtloc.model.onnx_session import BoundGraph, Session, band_posteriors, bind_bands

CHUNK = 32  # hops a pass: enough to share each weight's load, few enough to stay in the cache
_PROBE_DELAYS = (1, 2, 4)  # samples
_PROBE_HOPS = 6
_PROBE_BANDS = (CENTRES > 300) & (CENTRES < 800)  # where the delay decides, and the level difference is small


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the front end found in some hops."""

    frames: Records
    """(hops,) of `analysis.FRAME_RECORD`: spectra, band magnitudes, NMF's target and masker, condition."""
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
        state = new_state(analysis.STATE, rate=self.sample_rate)
        state["channels"]["enabled"] = self._check_channels
        state["channels"]["spacing"]["expected"] = model_spacing(self._model) if self._model else np.nan
        self._nmf = self._model.start_nmf("nmf") if self._model else new_state(nmf.STATE)
        # The kernel alone counts, so an interrupt between two lines of Python cannot leave two counts that disagree.
        self._state, self._progress = state, state["progress"][0]

    @property
    def hops(self) -> int:
        """How many hops have been completed."""
        return int(self._progress[0])

    @property
    def frames(self) -> int:
        """How many frames have been taken."""
        return resample.hop_end(self.hops, self.sample_rate) + int(self._progress[1])

    def push(self, block: ArrayLike) -> Iterator[Evidence]:
        """Take audio of any length, and yield the evidence of the hops that it completes."""
        audio = np.asarray(block)
        check_layout(audio)
        for start in range(0, len(audio), self.capacity):
            if evidence := self.feed(audio[start : start + self.capacity]):
                yield evidence

    def feed(self, audio: NDArray[Any]) -> Evidence | None:
        """Take at most `capacity` frames of a checked layout. The evidence is overwritten by the next call."""
        done, waiting = self._progress.tolist()
        filled, rate = waiting + len(audio), self.sample_rate
        self._block[waiting:filled] = audio if audio.dtype.kind == "f" else as_float(audio)
        # A hop may end within a frame. The first term is what the last hop left of that frame, in hundredths.
        hops = (-done * rate % HOPS_PER_SECOND + filled * HOPS_PER_SECOND) // rate
        if not hops:
            self._progress[1] = filled
            return None
        evidence, bands = self._passes.get(hops) or self._prepare(hops)
        analysis.analyse(self._state, self._nmf, self._filters, self._block, filled, evidence.frames, evidence.cues)
        if bands:
            bands.run()
        return evidence

    def _prepare(self, hops: int) -> tuple[Evidence, BoundGraph | None]:
        evidence = self._room[:hops]
        bands = bind_bands(self._model.band_session, evidence.cues, evidence.posterior) if self._model else None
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


def model_spacing(model: Model) -> float:
    """The apparent spacing, in metres, of the microphones that a model is for. NaN if its network does not tell."""
    return _probe_spacing(model.band_session)


@lru_cache(maxsize=8)
def _probe_spacing(bands: Session) -> float:
    """Ask the per-band network where it puts low sounds with known delays, and solve delay = spacing * sine / c.

    The answer comes from the weights themselves, so it is there for every model, however it was made.
    """
    noise = np.random.default_rng(0).standard_normal(_PROBE_HOPS * HOP + max(_PROBE_DELAYS))
    spacings = []
    for delay in _PROBE_DELAYS:
        audio = np.column_stack([noise[delay:], noise[:-delay]])[: _PROBE_HOPS * HOP]
        cues = gather(None, audio, check_channels=False, views=1).cues[2:, PLAIN]
        posterior = band_posteriors(bands, cues)[..., _PROBE_BANDS].mean(axis=(0, 2))
        sine = float(posterior @ np.sin(np.radians(AZIMUTHS)))
        if 0.1 < sine < 0.8:  # nearer to the side, the network's answers crowd together
            spacings.append(SPEED_OF_SOUND * delay / RATE / sine)
    return float(np.mean(spacings)) if spacings else np.nan
